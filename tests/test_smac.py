"""The SMAC acquisition functions, against SMAC itself and against Arb."""

import inspect

import numpy as np
import pytest
from support import require

from certified_logei import reference

smac = require("smac")

from ConfigSpace import Configuration, ConfigurationSpace, Float, Normal  # noqa: E402
from smac.acquisition.function import (  # noqa: E402
    EI,
    IntegratedAcquisitionFunction,
    PriorAcquisitionFunction,
)
from smac.acquisition.maximizer import LocalAndSortedRandomSearch  # noqa: E402

from certified_logei.smac import (  # noqa: E402
    LogEI,
    LogIntegratedAcquisitionFunction,
    LogPriorAcquisitionFunction,
)


def space():
    result = ConfigurationSpace(seed=0)
    result.add(Float("x", (0, 1), distribution=Normal(0.4, 0.3)))
    return result


GRID = np.linspace(0.1, 0.9, 9)
CONFIGURATIONS = [Configuration(space(), {"x": x}) for x in GRID]


class Line:
    """A model whose mean is `slope` times x, and the two members of an ensemble."""

    def __init__(self, slope, std=0.5, members=(1, 2)):
        self.slope, self.std, self._configspace = slope, std, space()
        self.models = [Line(slope * factor, std, ()) for factor in members]

    def predict_marginalized(self, X):
        return self.slope * X, np.full_like(X, self.std**2)


def scores(function, model):
    for count in (5, 7):  # the prior decays with the number of trials
        function.update(model, eta=0.375, num_data=count)
    return function(CONFIGURATIONS)


WRAPPINGS = {
    "prior": lambda ei, prior, mean: prior(ei, 4.0),
    "integrated": lambda ei, prior, mean: mean(ei),
    "both": lambda ei, prior, mean: prior(mean(ei), 4.0, discretize=True),
}
SMACS = PriorAcquisitionFunction, IntegratedAcquisitionFunction
OURS = LogPriorAcquisitionFunction, LogIntegratedAcquisitionFunction


@pytest.mark.parametrize("log", [False, True])
def test_scores_are_the_log_of_smacs(log):
    expected = np.log(scores(EI(0.1, log), Line(1.0)))
    np.testing.assert_allclose(scores(LogEI(0.1, log), Line(1.0)), expected, 1e-12, strict=True)


@pytest.mark.parametrize("log", [False, True])
def test_scores_are_exact_where_smacs_are_zero(log):
    mean = 1000 * np.array([c.get_array() for c in CONFIGURATIONS])
    if log:
        exact = reference.rounded("log_ei_lognormal", mean, 0.5, log_best=0.375, maximize=False)
    else:
        exact = reference.rounded("log_ei", mean, 0.5, 0.375, maximize=False)
    assert not scores(EI(), Line(1000.0)).any()
    np.testing.assert_allclose(scores(LogEI(log=log), Line(1000.0)), exact, 4e-15)


@pytest.mark.parametrize("log", [False, True])
@pytest.mark.parametrize("wrap", WRAPPINGS.values(), ids=WRAPPINGS)
def test_wrappers_combine_ei_and_not_its_log(wrap, log):
    expected = scores(wrap(EI(log=log), *SMACS), Line(1.0))
    in_smacs = scores(wrap(LogEI(log=log), *SMACS), Line(1.0))
    in_ours = scores(wrap(LogEI(log=log), *OURS), Line(1.0))
    np.testing.assert_allclose(in_smacs, expected, 1e-11, strict=True)
    np.testing.assert_allclose(np.exp(in_ours), expected, 1e-11, strict=True)


@pytest.mark.parametrize("wrap", WRAPPINGS.values(), ids=WRAPPINGS)
def test_log_wrappers_rank_the_far_tail(wrap):
    assert (np.diff(scores(wrap(LogEI(), *OURS), Line(1000.0))[:, 0]) < 0).all()


@pytest.mark.parametrize("wrap", WRAPPINGS.values(), ids=WRAPPINGS)
def test_log_wrappers_refuse_plain_scores(wrap):
    with pytest.raises(TypeError, match="EI does not score in logarithms"):
        wrap(EI(), *OURS)


def test_misuse_is_refused():
    for function in (LogEI(), LogIntegratedAcquisitionFunction(LogEI())):
        with pytest.raises(ValueError, match="Call update"):
            function(CONFIGURATIONS)
    with pytest.raises(TypeError, match="Override _compute_log"):
        type("Scaled", (LogEI,), {"_compute": lambda self, X: X})


def test_nan_ranks_last_as_in_smac():
    np.testing.assert_array_equal(scores(LogEI(), Line(np.nan)), scores(EI(), Line(np.nan)))


@pytest.mark.parametrize(("ours", "theirs"), [(LogEI, EI), *zip(OURS, SMACS, strict=True)])
def test_signatures_are_smacs(ours, theirs):
    def parameters(cls):
        return [(p.name, p.default) for p in inspect.signature(cls).parameters.values()]

    assert parameters(ours) == parameters(theirs)


@pytest.mark.parametrize(
    ("facade", "function"),
    [
        (smac.BlackBoxFacade, LogEI()),
        (smac.HyperparameterOptimizationFacade, LogEI(log=True)),
        (smac.BlackBoxFacade, LogPriorAcquisitionFunction(LogEI(), decay_beta=1.0)),
    ],
    ids=["gp", "forest on log cost", "prior"],
)
def test_optimisation_loop(facade, function, tmp_path):
    scenario = smac.Scenario(space(), deterministic=True, n_trials=8, output_directory=tmp_path)
    optimiser = facade(
        scenario,
        lambda config, seed=0: (config["x"] - 0.3) ** 2,
        acquisition_function=function,
        acquisition_maximizer=LocalAndSortedRandomSearch(
            scenario.configspace, challengers=50, local_search_iterations=1, max_steps=3
        ),
        initial_design=facade.get_initial_design(scenario, n_configs=4, max_ratio=1),
        config_selector=facade.get_config_selector(scenario, retrain_after=1),
        logging_level=False,
    )
    optimiser.optimize()
    history = optimiser.runhistory
    costs = [history.get_cost(config) for config in history.get_configs()]
    assert any("Acquisition Function" in config.origin for config in history.get_configs())
    assert min(costs[4:]) < min(costs[:4])
