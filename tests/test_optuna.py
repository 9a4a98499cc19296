"""The Optuna sampler, in real studies."""

import inspect
import pickle
import runpy
from types import SimpleNamespace

import numpy as np
import pytest
from support import require

from certified_logei import reference

torch = require("torch")
optuna = require("optuna")

from optuna._gp import acqf, optim_mixed  # noqa: E402

from certified_logei import optuna as ours  # noqa: E402


def bowl(trial):
    return (trial.suggest_float("x", -1, 1) - 0.3) ** 2


def constrained(limit, objective=bowl):
    def with_constraint(trial):
        value = objective(trial)
        trial.set_constraint("limit", trial.params["x"] - limit)
        return value

    return with_constraint


def two_bowls(trial):
    return bowl(trial), trial.params["x"] ** 2


def run(cls, objective=bowl, trials=5, directions=("minimize",)):
    study = optuna.create_study(sampler=cls(seed=0, n_startup_trials=4), directions=directions)
    study.optimize(objective, n_trials=trials)
    return study


@pytest.fixture
def optimised(monkeypatch):
    """The acquisition functions that reach Optuna's optimiser."""
    seen, optimise = [], optim_mixed.optimize_acqf_mixed

    def record(function, **options):
        seen.append(function)
        return optimise(function, **options)

    monkeypatch.setattr("optuna.samplers._gp.sampler.optim_mixed.optimize_acqf_mixed", record)
    return seen


def forbid_optunas_formulas(patch):
    patch.setattr(acqf, "standard_logei", None)
    patch.setattr(acqf.LogPI, "eval_acqf", None)


def test_study_finds_the_minimum_and_survives_pickling(monkeypatch):
    forbid_optunas_formulas(monkeypatch)
    study = pickle.loads(pickle.dumps(run(ours.GPSampler)))
    study.optimize(bowl, n_trials=4)
    assert study.best_params["x"] == pytest.approx(0.3, abs=0.01)


@pytest.mark.parametrize(
    ("objective", "directions"),
    [
        (bowl, ["minimize"]),
        (bowl, ["maximize"]),
        (constrained(0.2), ["minimize"]),
        (constrained(-0.9), ["minimize"]),
        (constrained(0.2, two_bowls), ["minimize"] * 2),
        (constrained(-0.9, two_bowls), ["minimize"] * 2),
    ],
    ids=["minimise", "maximise", "constrained", "infeasible", "two", "two infeasible"],
)
def test_acquisition_is_optunas_formula(objective, directions, optimised, monkeypatch):
    x = np.linspace(0, 1, 21)[:, None]
    run(optuna.samplers.GPSampler, objective, directions=directions)
    expected = optimised.pop().eval_acqf_no_grad(x)
    forbid_optunas_formulas(monkeypatch)
    run(ours.GPSampler, objective, directions=directions)
    np.testing.assert_allclose(optimised.pop().eval_acqf_no_grad(x), expected, 1e-9, 1e-9)


def test_far_tail_is_exact():
    model = SimpleNamespace(posterior=lambda x: (x[0], torch.ones(())), length_scales=np.ones(1))
    function = ours._certified(acqf.LogEI(model, None, threshold=0.0, stabilizing_noise=0.0))
    value, (slope,) = function.eval_acqf_with_grad(np.array([-1e9]))
    exact = reference.rounded("log_ei_grad", -1e9, 1.0, 0.0)
    assert (value, slope) == pytest.approx(exact[:2], rel=2e-15)


def test_running_trials_keep_optunas_sampled_form():
    def next_two(cls):
        study = run(cls, trials=4)
        study.enqueue_trial({"x": 0.25})
        return [study.ask().suggest_float("x", -1, 1) for _ in range(2)]

    assert next_two(ours.GPSampler) == pytest.approx(next_two(optuna.samplers.GPSampler))


def test_signature_is_optunas():
    assert inspect.signature(ours.GPSampler) == inspect.signature(optuna.samplers.GPSampler)


@pytest.mark.parametrize("version", ["3.6.1", "5.10.0", "6.0.0"])
def test_untested_release_is_refused(version, monkeypatch):
    monkeypatch.setattr(optuna, "__version__", version)
    with pytest.raises(ImportError, match=f"this is Optuna {version}"):
        runpy.run_path(ours.__file__)


def test_changed_internals_are_refused(monkeypatch):
    changed = acqf.LogEI(SimpleNamespace(length_scales=np.ones(1)), None, threshold=0.0)
    changed._margin = 0.1
    sampler = ours.GPSampler()
    with pytest.raises(RuntimeError, match="LogEI has changed"):
        sampler._optimize_acqf(changed, None)
    with pytest.raises(RuntimeError, match="SimpleNamespace is new"):
        sampler._optimize_acqf(SimpleNamespace(), None)
    monkeypatch.delattr(optuna.samplers.GPSampler, "_optimize_acqf")
    with pytest.raises(RuntimeError, match="has no _optimize_acqf"):
        ours.GPSampler()
