"""A term that is repeated along an axis is computed once, and has the bits that it would have."""

import numpy as np
import pytest
from support import DTYPES, same_bits
from test_front import flat, problem, python_calls

import certified_logei as cl
from certified_logei import lognormal
from certified_logei._front import stages

SHAPE = (40, 500)


def in_full(x):
    return np.broadcast_to(x, SHAPE).copy() if np.ndim(x) else x


def results(objective, constraints, **options):
    value = cl.log_constrained_ei(*objective, constraints, **options)
    return [value, *flat(cl.log_constrained_ei_grad(*objective, constraints, **options))]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("small", [(40, 1), (1, 500), (500,), (1, 1)])
def test_bits_are_those_of_full_arrays(dtype, small):
    little, large = problem(small, dtype, 1), problem(SHAPE, dtype, 2)
    little[1].flat[-1:] = large[1].flat[7] = -1 if small[-1] > 1 else 0
    wide = (*problem(small, np.float64, 3), -np.inf, 2.0)
    for objective, constraints in [
        ((*large, 0.5), [(*little, -1, 1e300)]),
        ((*little, 0.5), [(*large, -1.0, 1.0), wide, (dtype(1), 2.0, 0.0, 3.0)]),
    ]:
        options = {"nan_policy": "propagate", "maximize": False}
        full = list(map(in_full, objective)), [tuple(map(in_full, each)) for each in constraints]
        pairs = results(objective, constraints, **options), results(*full, **options)
        for found, expected in zip(*pairs, strict=True):
            np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize("spread", [np.asarray, lambda x: np.broadcast_to(x, SHAPE)])
def test_a_repeated_constraint_runs_at_its_own_size(monkeypatch, spread):
    sizes, run = {}, stages.run_program

    def counting(program, inputs, outputs, workers):
        sizes[program.name] = outputs[0].size
        run(program, inputs, outputs, workers)

    monkeypatch.setattr(stages, "run_program", counting)
    cl.log_constrained_ei(*problem(SHAPE), 0.0, [(*map(spread, problem((1, 500))), 0.0, 1.0)])
    assert sizes == {"log_ei": 20000, "log_prob_between": 500, "add_first": 20000}


def test_a_term_that_is_not_repeated_stays_in_compiled_code():
    (mean, std), (row, _) = problem(SHAPE), problem((1, 500))
    constraints = [(mean, std, row, np.inf), (0.0, 1.0, 0.0, 1.0)]
    calls = python_calls(lambda: cl.log_constrained_ei(mean, std, row, constraints))
    assert calls == ["log_constrained_ei", "_flattened"]


def test_out_may_be_an_input_and_a_refusal_leaves_it_alone():
    (mean, std), constraint = problem(SHAPE), (*problem((40, 1)), 0.0, 1.0)
    expected = cl.log_constrained_ei(mean, std, 0.0, [constraint])
    assert cl.log_constrained_ei(mean, std, 0.0, [constraint], out=mean) is mean
    constraint[1][3] = -1
    for out in mean, None:
        with pytest.raises(ValueError, match=r"constraints\[0\].std\[3, 0\]"):
            cl.log_constrained_ei(mean, std, 0.0, [constraint], out=out)
    assert same_bits(mean, expected)


def test_the_log_of_a_repeated_best_is_taken_at_its_own_size(monkeypatch):
    (mean, std), (_, best) = problem(SHAPE), problem((40, 1))
    expected = cl.log_ei_lognormal(mean, std, best=in_full(best), maximize=True)
    sizes, log = [], lognormal.rounded_log
    monkeypatch.setattr(lognormal, "rounded_log", lambda x, *_: sizes.append(x.size) or log(x))
    assert same_bits(cl.log_ei_lognormal(mean, std, best=best, maximize=True), expected)
    assert sizes == [40]
