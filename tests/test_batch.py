"""The batch functions against Arb (sampled) and BoTorch, and their rules for arguments."""

import math

import numba
import numpy as np
import pytest
from flint import arb
from support import DTYPES, require, same_bits

from certified_logei import reference
from certified_logei.batch import q_log_ei, q_log_ei_grad, q_log_nei, q_log_nei_grad
from certified_logei.certify import smoothing
from certified_logei.reference.batch import log_feasibility, log_improvement
from certified_logei.reference.measure import ulp_error
from certified_logei.reference.precision import exact, working_precision

BOTH_FORMS = pytest.mark.parametrize("fat", [True, False])
BOTH_TYPES = pytest.mark.parametrize("dtype", DTYPES)


def hard_batches(dtype, seed):
    """(samples, best, options), in each regime of the smoothing and at the format's ends."""
    rng = np.random.default_rng(seed)
    info, shape = np.finfo(dtype), (6, 4)
    decades = math.log10(info.max) - 1

    def normal():
        return rng.standard_normal(shape)

    def wide():
        return normal() * 10 ** rng.uniform(-decades, decades, shape)

    close = np.repeat(rng.uniform(0.5, 2, (6, 1)), 4, 1).astype(dtype)
    close[:, 1] = np.nextafter(close[:, 0], dtype(3))
    close[:, 2] *= dtype(0.986)  # near the largest kink of the fat maximum
    huge = 10 ** rng.uniform(decades / 2, decades) * (1 + normal() / 100)
    cases = [
        (normal(), 0.3, {}),
        (normal(), rng.standard_normal(6), {"maximize": False}),
        (normal() - 50, 0.0, {}),
        (1000.1 + normal() / 1000, 1000.1, {}),
        (normal() * 2e-6, 0.0, {}),
        (rng.uniform(-100, -5, shape) * 1e-6, 0.0, {}),
        (1 + normal() / 100, 0.0, {}),
        (close, 0.0, {}),
        (close, 7.0, {}),
        (np.zeros(shape), 0.0, {}),
        (wide(), 0.0, {}),
        (-abs(wide()), 1e-3, {}),
        (-huge, 0.0, {}),
        (np.full(shape, info.max), -np.finfo(float).max, {}),
        (np.full(shape, info.min), np.finfo(float).max, {}),
        (normal(), 0.0, {"tau_relu": 1.0, "tau_max": 1.0}),
        (wide(), 0.0, {"tau_relu": 1e-20, "tau_max": 1e-20}),
        (normal(), 0.0, {"constraints": [normal(), normal() / 500], "eta": [1e-3, 2e-3]}),
        (normal(), 0.0, {"constraints": [abs(normal())], "maximize": False}),
        (wide(), 0.0, {"constraints": [wide(), wide()]}),
        (huge, 0.0, {"constraints": [np.log(huge) * 1e-3 + normal() * 1e-5]}),  # cancel if plain
        (huge, 0.0, {"constraints": [np.sqrt(huge) * 1e-3 * (1 + normal() / 100)]}),  # and if fat
    ]
    return [(np.asarray(samples).astype(dtype), best, options) for samples, best, options in cases]


def leading_levels(samples, best, fat, options):
    """For each draw, max(1, |l|) of its own leader and of the leader of all draws.

    Then the points (i, j) on the fat maximum's kink: constrained, and within rounding of a tie.
    """
    sign = 1 if options.get("maximize", True) else -1
    limits = options.get("constraints", [])
    etas = np.broadcast_to(options.get("eta", 1e-3), len(limits))
    relu, best = exact(options.get("tau_relu", 1e-6)), np.broadcast_to(best, len(samples))

    def level(i, j):
        total = log_improvement(sign * (exact(samples[i, j]) - exact(best[i])), relu, fat)[0]
        for c, eta in zip(limits, etas, strict=True):
            total += log_feasibility(exact(c[i, j]), exact(eta), fat)[0]
        return total.mid()

    with working_precision(2400):
        levels = [[level(i, j) for j in range(samples.shape[1])] for i in range(len(samples))]
        tops, kinks = list(map(max, levels)), set()
        for i, (row, top) in enumerate(zip(levels, tops, strict=True)):
            rounding = 4 * float(np.finfo(samples.dtype).eps) * abs(top).max(arb(1))
            near = {(i, j) for j, x in enumerate(row) if top - x < rounding}
            if fat and len(limits) and len(near) > 1:
                kinks |= near
    return [abs(top).max(abs(max(tops))).max(arb(1)) for top in tops], kinks


def errors(samples, best, fat, options):
    """The value's error in ulp, and the gradients' in eps max(1, |l|) / tau of a draw's largest."""
    dtype, info = samples.dtype, np.finfo(samples.dtype)
    value, d_samples, _, d_limits = q_log_ei_grad(samples, best, fat=fat, full=True, **options)
    truth = reference.q_log_ei_grad(samples, best, fat=fat, full=True, **options)
    assert same_bits(value, q_log_ei(samples, best, fat=fat, **options))
    (sizes, kinks), worst = leading_levels(samples, best, fat, options), 0.0
    unit = float(info.eps) / options.get("tau_max", 1e-2)
    underflow = float(info.smallest_subnormal) / options.get("tau_relu", 1e-6)
    for found, wanted in zip([d_samples, *d_limits], [truth[1], *truth[3]], strict=True):
        assert np.isfinite(found).all()
        for i, (row, true_row, size) in enumerate(zip(found, wanted, sizes, strict=True)):
            allowed = unit * size * max(x.abs_upper() for x in true_row) + underflow
            for j, (d, true) in enumerate(zip(row, true_row, strict=True)):
                # Levels beyond the range cannot rank the draws.
                if value > -np.inf and (i, j) not in kinks:
                    worst = max(worst, float((abs(exact(d) - true) / allowed).upper()))
    return ulp_error(value, truth[0], dtype, floor=1.0), worst


@BOTH_FORMS
@BOTH_TYPES
def test_sampled_error_against_arb(dtype, fat):
    for seed in range(8):
        for number, (samples, best, options) in enumerate(hard_batches(dtype, seed)):
            with np.errstate(all="raise"):
                q_log_ei_grad(samples, best, fat=fat, full=True, **options)
            value_error, gradient_error = errors(samples, best, fat, options)
            assert value_error <= 32 and gradient_error <= 32, (seed, number)


def test_gradient_on_a_constrained_kink_lies_between_its_two_sides():
    def sides(shift):
        samples = np.array([[1.0, 1.0 + shift, 0.986]])
        return samples, 0.0, {"constraints": [np.array([[-1e9, -2e9, -1e9]])]}

    found, *exact_sides = (
        np.array(function(*args[:2], **args[2])[1], object).astype(float)
        for function, args in [
            (q_log_ei_grad, sides(0.0)),
            (reference.q_log_ei_grad, sides(2.0**-50)),
            (reference.q_log_ei_grad, sides(-(2.0**-50))),
        ]
    )
    assert abs(exact_sides[0] - exact_sides[1]).max() > 0.01  # the exact gradient jumps here
    assert (np.minimum(*exact_sides) - 1e-12 <= found).all()
    assert (found <= np.maximum(*exact_sides) + 1e-12).all()


@BOTH_FORMS
def test_reference_gradient_is_the_derivative_of_its_value(fat):
    rng = np.random.default_rng(0)
    arrays = {"samples": rng.normal(size=(3, 3)), "baseline": rng.normal(size=(3, 2))}
    arrays["limit"] = rng.normal(size=(3, 3))
    known = [np.array([[-1.0, -1.0], [1.0, -1.0], [1.0, 1.0]])]
    options = {"fat": fat, "tau_relu": 0.5, "tau_max": 0.7, "eta": 0.3, "maximize": False}

    def call(samples, baseline, limit):
        return reference.q_log_nei_grad(
            samples, baseline, constraints=[limit], baseline_constraints=known, fallback=2.0,
            full=True, bits=200, **options,
        )  # fmt: skip

    value, d_samples, d_baseline, (d_limit,) = call(**arrays)
    with working_precision(300):
        step = arb(2) ** -80
        for (name, array), wanted in zip(
            arrays.items(), (d_samples, d_baseline, d_limit), strict=True
        ):
            for i, j in np.ndindex(array.shape):
                moved = array.astype(object)
                moved[i, j] = exact(array[i, j]) + step
                slope = (call(**arrays | {name: moved})[0] - value) / step
                assert abs(slope - wanted[i][j]) < 1e-20


@BOTH_TYPES
def test_error_does_not_grow_with_the_draws(dtype):
    samples = np.full((100_000, 1), 0.1, dtype)
    samples[0] = 1
    with working_precision(200):
        low, high = (reference.q_log_ei(x[None], 0.0).exp() for x in samples[1::-1])
        truth = ((high + 99_999 * low) / 100_000).log()
    assert ulp_error(q_log_ei(samples, 0.0), truth, dtype, floor=1.0) <= 4


@BOTH_FORMS
@BOTH_TYPES
def test_noisy_form_against_arb(dtype, fat):
    rng = np.random.default_rng(1)
    samples, limit = rng.normal(size=(2, 8, 3)).astype(dtype)
    baseline, known = rng.normal(size=(2, 8, 4))
    known[0], known[1], known[2], baseline[2] = 1.0, 0.0, -1.0, -3.0  # none, on the edge, all tied
    options = {"constraints": [limit], "baseline_constraints": [known], "fallback": -4.0}
    for maximize in (True, False):
        options |= {"fat": fat, "maximize": maximize, "eta": 0.5}
        value, *found = q_log_nei_grad(samples, baseline, full=True, **options)
        truth, *wanted = reference.q_log_nei_grad(samples, baseline, full=True, **options)
        assert ulp_error(value, truth, dtype, floor=1.0) <= 32
        assert same_bits(value, q_log_nei(samples, baseline, **options))
        for array, balls in zip(found, wanted, strict=True):
            balls = np.array(balls, object).astype(float)
            assert array.dtype == dtype
            np.testing.assert_allclose(
                array, balls, atol=3200 * np.finfo(dtype).eps * abs(balls).max(), rtol=0
            )


@BOTH_FORMS
def test_matches_botorch(fat):
    torch, logei = require("torch"), require("botorch.acquisition.logei")
    safe, objective = require("botorch.utils.safe_math"), require("botorch.utils.objective")
    rng = np.random.default_rng(2)
    arrays = [rng.normal(size=shape) for shape in [(300, 5, 4), (300, 5), (2, 300, 5, 4)]]
    arrays[0][:, 0] -= 10
    arrays[0][:, 1] = 5 + arrays[0][:, 1] / 20
    samples, best, limits = (torch.tensor(x, requires_grad=True) for x in arrays)
    eta = np.array([1e-3, 0.1])
    levels = logei._log_improvement(samples, best, 1e-6, fat)
    levels = levels + objective.compute_smoothed_feasibility_indicator(
        [lambda x: x[..., 0], lambda x: x[..., 1]],
        limits.movedim(0, -1),
        torch.tensor(eta),
        True,
        fat,
    )
    theirs = safe.logmeanexp((safe.fatmax if fat else safe.smooth_amax)(levels, -1, tau=1e-2), 0)
    theirs.sum().backward()
    ours = q_log_ei_grad(*arrays[:2], constraints=arrays[2], eta=eta, fat=fat, full=True)
    np.testing.assert_allclose(ours[0], theirs.detach(), rtol=1e-13, atol=1e-13)
    for found, tensor in zip(ours[1:], (samples, best, limits), strict=True):
        np.testing.assert_allclose(found, tensor.grad, rtol=1e-6, atol=1e-10)


@BOTH_TYPES
def test_same_bits_in_any_batch_and_layout(dtype):
    rng = np.random.default_rng(3)
    samples, limit = rng.normal(size=(2, 37, 3, 5, 3)).astype(dtype)
    best, kept = rng.normal(size=(37, 1, 5)), samples.copy()
    samples.flags.writeable = False
    value, d_samples = q_log_ei_grad(samples, best, constraints=[limit])
    assert value.shape == (3, 5) and same_bits(samples, kept)
    assert same_bits(value, q_log_ei(np.asfortranarray(samples), best, constraints=[limit]))
    for a, b in np.ndindex(3, 5):
        alone = q_log_ei_grad(samples[:, a, b], best[:, 0, b], constraints=[limit[:, a, b]])
        assert same_bits(alone[0], value[a, b]) and same_bits(alone[1], d_samples[:, a, b])
    baseline = rng.normal(size=(37, 6))
    assert same_bits(
        q_log_nei(samples, baseline), q_log_ei(samples, baseline.max(1)[:, None, None])
    )
    assert (
        q_log_ei(samples[:, :0], 0.0).shape == q_log_nei(samples[:, :0], baseline).shape == (0, 5)
    )


@pytest.mark.parametrize("q", [1, 4])
@pytest.mark.parametrize("batches", [1, 3, 10, 40, 300])
def test_same_bits_for_any_number_of_batches_and_form_of_best(batches, q):
    rng = np.random.default_rng(4)
    samples, best = rng.normal(size=(77, batches, q)), rng.normal(size=(77, 1))
    samples[5, 0, 0] = best[5, 0] + 1e-6  # in the bend of the softplus
    value, slopes = q_log_ei_grad(samples, best)
    for found in (
        q_log_ei_grad(samples, best.repeat(batches, 1)),
        q_log_ei_grad(samples[:, -1:], best),
    ):
        np.testing.assert_array_equal(found[0], value[-len(found[0]) :])
        np.testing.assert_array_equal(found[1], slopes[:, -len(found[0]) :])


def test_out_may_replace_the_samples():
    samples = np.random.default_rng(4).normal(size=(9, 2, 3))
    wanted, out = q_log_ei_grad(samples, 0.0), (np.empty(2), samples)
    assert q_log_ei_grad(samples, 0.0, out=out) == out
    assert all(map(same_bits, out, wanted))


@BOTH_FORMS
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("name", ["samples", "best", "constraints"])
def test_invalid_value_spoils_only_its_batch(name, bad, fat):
    arguments = {"samples": np.ones((3, 2, 4)), "best": np.zeros((3, 2))}
    arguments |= {"constraints": np.zeros((1, 3, 2, 4)), "fat": fat}
    clean = q_log_ei_grad(**arguments)
    arguments[name].reshape(3, 2, -1)[2, 1, 0] = bad
    with pytest.raises(ValueError, match=rf"{name}(\[0\])?\[2, 1(, 0)?\] is {bad}"):
        q_log_ei(**arguments)
    value, d_samples = q_log_ei_grad(**arguments, nan_policy="propagate")
    assert np.isnan(value[1]) and np.isnan(d_samples[:, 1]).all()
    assert value[0] == clean[0][0] and same_bits(d_samples[:, 0], clean[1][:, 0])


SQUARE = np.zeros((3, 3, 2))
INFEASIBLE = {"constraints": [SQUARE], "baseline_constraints": [np.ones((3, 4))]}


@pytest.mark.parametrize(
    ("function", "args", "options", "message"),
    [
        (q_log_ei, (np.zeros(3), 0.0), {}, r"samples has shape \(3,\)"),
        (q_log_ei, (np.zeros((0, 2)), 0.0), {}, "at least one draw"),
        (q_log_ei, (np.ma.masked_equal(SQUARE, 0), 0.0), {}, r"samples\[0, 0, 0\].*masked"),
        (q_log_ei, (SQUARE, np.zeros(3)), {}, "pair with the wrong"),
        (q_log_ei, (SQUARE, 0.0), {"constraints": SQUARE}, "single constraint in a list"),
        (q_log_ei, (SQUARE, 0.0), {"tau_max": 0.0}, "tau_max is 0.0"),
        (q_log_ei, (SQUARE, 0.0), {"tau_relu": math.nan}, "tau_relu is nan"),
        (q_log_ei, (SQUARE, 0.0), {"constraints": [SQUARE], "eta": [1, 2]}, "one for each"),
        (q_log_nei, (SQUARE, np.zeros((4, 3))), {}, "same draws"),
        (q_log_nei, (SQUARE, np.full((3, 4), -np.inf)), {}, r"baseline\[0, 0\] is -inf"),
        (q_log_nei, (SQUARE, np.zeros((3, 4))), {"constraints": [SQUARE]}, "baseline_constraints"),
        (q_log_nei, (SQUARE, np.zeros((3, 4))), INFEASIBLE, "Draw 0 has no feasible"),
    ],
)
def test_refusals(function, args, options, message):
    with pytest.raises(ValueError, match=message):
        function(*args, **options)


def test_inside_compiled_code():
    @numba.njit(fastmath=True)
    def compiled(samples, baseline, limit, known, out):
        q_log_nei_grad(
            samples, baseline, constraints=(limit,), baseline_constraints=(known,), fallback=3.0,
            maximize=False, full=True, out=out,
        )  # fmt: skip
        return q_log_ei(samples[:, 0], 0.1, tau_max=0.1)

    rng = np.random.default_rng(5)
    samples, limit = rng.normal(size=(2, 40, 3, 2)).astype(np.float32)
    baseline, known = rng.normal(size=(2, 40, 4))
    shapes = [(3,), (40, 3, 2), (40, 3, 4), (1, 40, 3, 2)]
    found, wanted = (tuple(np.empty(shape, np.float32) for shape in shapes) for _ in range(2))
    value = compiled(samples, baseline, limit, known, found)
    assert value == compiled.py_func(samples, baseline, limit, known, wanted)
    assert all(map(same_bits, found, wanted))
    with pytest.raises(ValueError, match="wrong shape"):
        compiled(samples, baseline[:5].copy(), limit, known, found)
    samples[0, 0, 0] = np.nan
    assert np.isnan(compiled(samples, baseline, limit, known, found))


def test_smoothing_gap_holds_and_its_check_can_fail(monkeypatch):
    assert all(bound <= 1 + 1e-15 for label, bound in smoothing.checks() if "sampled" in label)
    monkeypatch.setattr(smoothing, "_excess", lambda fat: arb(2).log())
    with working_precision(256), pytest.raises(ArithmeticError, match="a batch fails"):
        smoothing._check_draws("fat", 0)
