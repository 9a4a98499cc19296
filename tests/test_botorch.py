"""The BoTorch drop-ins, against BoTorch itself and against Arb."""

import copy
import inspect
import math

import pytest
from support import require

from certified_logei import reference

torch = require("torch")
botorch = require("botorch")

from botorch.acquisition import analytic, logei  # noqa: E402
from botorch.acquisition.input_constructors import get_acqf_input_constructor  # noqa: E402
from botorch.acquisition.objective import GenericMCObjective  # noqa: E402
from botorch.acquisition.prior_guided import PriorGuidedAcquisitionFunction  # noqa: E402
from botorch.exceptions import UnsupportedError  # noqa: E402
from botorch.models import SingleTaskGP, transforms  # noqa: E402
from botorch.optim import optimize_acqf  # noqa: E402
from botorch.sampling import SobolQMCNormalSampler  # noqa: E402
from botorch.utils.datasets import SupervisedDataset  # noqa: E402
from botorch.utils.testing import MockModel, MockPosterior  # noqa: E402

from certified_logei import botorch as ours  # noqa: E402

LogEI, LogPI, LogCEI, QLogEI, QLogNEI = NAMES = (
    "LogExpectedImprovement",
    "LogProbabilityOfImprovement",
    "LogConstrainedExpectedImprovement",
    "qLogExpectedImprovement",
    "qLogNoisyExpectedImprovement",
)


def theirs(name):
    return getattr(logei if name.startswith("q") else analytic, name)


def double(value):
    return torch.tensor(value, dtype=torch.float64)


def uniform(*shape, seed=0):
    return torch.rand(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))


def outcomes(x):
    """An objective whose maximum is 0, at (0.3, 0.3), and two constrained outputs."""
    return torch.stack([-(x - 0.3).square().sum(-1), x[..., 0] - 0.6, x[..., 1] - 0.7], -1)


def sampler(*shape):
    return SobolQMCNormalSampler(torch.Size(shape or [32]), seed=0)


TRAIN = uniform(8, 2)
FIRST = GenericMCObjective(lambda samples, X=None: samples[..., 0])
CONSTRAINED = {"objective": FIRST, "constraints": [lambda y: y[..., 1], lambda y: y[..., 2]]}
LIMITS = {"objective_index": 0, "constraints": {1: (None, 0.125), 2: (-0.5, 0.25)}}


def gp(outputs=1, x=TRAIN):
    return SingleTaskGP(x, outcomes(x)[..., :outputs]).eval()


def ensemble():
    model = gp(x=uniform(3, 8, 2))
    posterior = model.posterior
    model.posterior = lambda X, **options: posterior(X.unsqueeze(-3), **options)
    model._is_ensemble = True
    return model


def fixed(mean, std, dtype=torch.float64):
    mean, std = (torch.tensor([[row]], dtype=dtype) for row in (mean, std))
    return MockModel(MockPosterior(mean=mean, variance=std**2, samples=mean))


def value_and_gradient(acquisition, x):
    x = x.clone().requires_grad_()
    value = acquisition(x)
    return value, torch.autograd.grad(value.sum(), x)[0]


BEST, BATCHED = {"best_f": -0.0625}, uniform(3, 8, 2)
BASELINE = {"X_baseline": TRAIN, "prune_baseline": False}
CASES = {
    "ei": (LogEI, gp, (5, 1), BEST),
    "ei minimising": (LogEI, gp, (5, 1), BEST | {"maximize": False}),
    "ei without a batch": (LogEI, gp, (1,), BEST),
    "ei of an ensemble": (LogEI, ensemble, (5, 1), BEST),
    "ei of batched models": (LogEI, lambda: gp(x=BATCHED), (5, 3, 1), {"best_f": -uniform(3, 1)}),
    "pi": (LogPI, gp, (5, 1), BEST),
    "pi minimising": (LogPI, gp, (5, 1), BEST | {"maximize": False}),
    "cei": (LogCEI, lambda: gp(3), (5, 1), BEST | LIMITS),
    "cei minimising, lower limit": (
        LogCEI,
        lambda: gp(3),
        (5, 1),
        BEST | {"objective_index": 1, "constraints": {2: (-0.25, None)}, "maximize": False},
    ),
    "q": (QLogEI, gp, (5, 3), BEST),
    "q plain": (QLogEI, gp, (5, 3), BEST | {"fat": False, "tau_relu": 0.01, "tau_max": 0.1}),
    "q pending": (QLogEI, gp, (2, 4, 2), BEST | {"X_pending": uniform(1, 2, seed=5)}),
    "q with two sample axes": (QLogEI, gp, (5, 2), BEST | {"sampler": sampler(4, 8)}),
    "q of an ensemble": (QLogEI, ensemble, (5, 2), BEST),
    "q of batched models": (QLogEI, lambda: gp(x=BATCHED), (5, 3, 2), {"best_f": -uniform(3)}),
    "q constrained": (QLogEI, lambda: gp(3), (5, 2), BEST | CONSTRAINED | {"eta": 0.125}),
    "q with an unused eta": (QLogEI, gp, (5, 2), BEST | {"eta": double([0.1, 0.2])}),
    "noisy": (QLogNEI, gp, (5, 2), BASELINE),
    "noisy uncached": (QLogNEI, gp, (5, 2), BASELINE | {"cache_root": False}),
    "noisy pending": (QLogNEI, gp, (5, 2), BASELINE | {"X_pending": uniform(1, 2, seed=5)}),
    "noisy constrained": (
        QLogNEI,
        lambda: gp(3),
        (5, 2),
        BASELINE | CONSTRAINED | {"eta": double([0.1, 0.01])},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_values_and_gradients_match_botorch(case):
    name, model, shape, options = CASES[case]
    if name.startswith("q"):
        options = {"sampler": sampler()} | options
    actual, expected = (
        value_and_gradient(cls(model(), **copy.deepcopy(options)), uniform(*shape, 2, seed=1))
        for cls in (getattr(ours, name), theirs(name))
    )
    torch.testing.assert_close(actual, expected, rtol=1e-8, atol=1e-9)


@pytest.mark.parametrize("name", NAMES)
def test_signatures_are_botorchs(name):
    def parameters(cls):
        return [(p.name, p.kind, p.default) for p in inspect.signature(cls).parameters.values()]

    assert issubclass(getattr(ours, name), theirs(name))
    assert parameters(getattr(ours, name)) == parameters(theirs(name))


@pytest.mark.parametrize("name", [LogEI, LogPI, LogCEI, QLogEI])
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
def test_incumbent_and_limits_are_never_rounded(name, dtype):
    mean, std, best = torch.tensor(1000.1, dtype=dtype).item(), 2.0**-16, 1000.1
    model, options = fixed([mean], [std], dtype), {}
    if name == LogCEI:
        model = fixed([mean, mean], [std, std], dtype)
        options = {"objective_index": 0, "constraints": {1: (best, None)}}
        exact = reference.log_constrained_ei(mean, std, best, [(mean, std, best, math.inf)])
    elif name == QLogEI:
        options = {"sampler": botorch.sampling.StochasticSampler(torch.Size([1]))}
        exact = reference.q_log_ei([[mean]], best)
    else:
        exact = (reference.log_ei if name == LogEI else reference.log_pi)(mean, std, best)
    x = torch.zeros(1, 1, 1, dtype=dtype)
    value = getattr(ours, name)(model, best, **options).to(dtype)(x)
    assert value.dtype == dtype
    assert value.item() == pytest.approx(float(exact), rel=8 * torch.finfo(dtype).eps)


def test_far_tail_gradient_is_exact():
    mean = double([[[-9e5]]]).requires_grad_()
    model = MockModel(MockPosterior(mean=mean, variance=torch.ones_like(mean)))
    ours.LogExpectedImprovement(model, 0.0)(uniform(1, 1, 1)).backward()
    exact = float(reference.log_ei_grad(-9e5, 1.0, 0.0)[1])
    assert mean.grad.item() == pytest.approx(exact, rel=2e-15)


@pytest.mark.parametrize(("name", "options"), [(QLogEI, BEST), (QLogNEI, BASELINE)])
def test_batch_forms_do_not_use_botorchs_reduction(name, options):
    acquisition = getattr(ours, name)(gp(), sampler=sampler(), **options)
    acquisition._q_reduction = acquisition._sample_reduction = None
    assert acquisition(uniform(4, 2, 2, seed=1)).isfinite().all()


def test_a_subclass_and_a_wrapper_keep_their_own_formulas():
    class Doubled(ours.qLogExpectedImprovement):
        def _sample_forward(self, obj):
            return super()._sample_forward(obj) + math.log(2)

    x = uniform(4, 2, 2, seed=1)
    plain = ours.qLogExpectedImprovement(gp(), -0.1, sampler())
    guided = PriorGuidedAcquisitionFunction(plain, lambda x: 0 * x[..., 0] + math.log(2), log=True)
    torch.testing.assert_close(Doubled(gp(), -0.1, sampler())(x), plain(x) + math.log(2))
    torch.testing.assert_close(guided(x), plain(x) + math.log(2))


@pytest.mark.parametrize("maximize", [True, False])
def test_lognormal_form_with_either_kind_of_model(maximize):
    y, x = outcomes(TRAIN)[:, :1].exp(), uniform(3, 1, 2, seed=1)
    of_log = SingleTaskGP(TRAIN, y.log())
    chain = transforms.ChainedOutcomeTransform(log=transforms.Log(), unit=transforms.Standardize(1))
    posterior = of_log.posterior(x)
    mean, variance = (m.detach().flatten().numpy() for m in (posterior.mean, posterior.variance))
    exact = reference.rounded("log_ei_lognormal", mean, variance**0.5, best=0.9, maximize=maximize)
    for model in (of_log, SingleTaskGP(TRAIN, y, outcome_transform=chain)):
        acquisition = ours.LogExpectedImprovementLognormal(model, 0.9, maximize=maximize)
        assert acquisition(x).tolist() == pytest.approx(exact, rel=1e-13)
    assert torch.autograd.gradcheck(acquisition, x.requires_grad_())


def test_lognormal_form_refuses_what_it_cannot_score():
    with pytest.raises(ValueError, match="not its logarithm"):
        ours.LogExpectedImprovementLognormal(gp(), -0.1, maximize=False)
    with pytest.warns(botorch.exceptions.InputDataWarning):
        model = SingleTaskGP(TRAIN, TRAIN[:, :1], outcome_transform=transforms.Power(2))
    with pytest.raises(UnsupportedError, match="not normal"):
        ours.LogExpectedImprovementLognormal(model, 1.0, maximize=True)(uniform(1, 1, 2))


@pytest.mark.parametrize("name", [*NAMES, "LogExpectedImprovementLognormal"])
def test_optimisation_loop_through_the_input_constructor(name):
    torch.manual_seed(0)
    cls, x = getattr(ours, name), TRAIN
    for _ in range(3):
        y = outcomes(x)[:, :1]
        options = {"sampler": sampler()} if name.startswith("q") else {}
        if name == LogCEI:
            limit = (double([[0.0, 1.0]]), double([[0.0]]))  # the second output is at most 0
            options = {"objective_index": 0, "constraints_tuple": limit, "best_f": y.max()}
        elif name not in NAMES:
            options = {"best_f": y.max().exp(), "maximize": True}
        data = SupervisedDataset(x, y, feature_names=["a", "b"], outcome_names=["y"])
        model = gp(2 if name == LogCEI else 1, x)
        inputs = get_acqf_input_constructor(cls)(model=model, training_data=data, **options)
        candidates, _ = optimize_acqf(
            cls(**inputs),
            double([[0, 0], [1, 1]]),
            q=2 if name.startswith("q") else 1,
            num_restarts=2,
            raw_samples=32,
            options={"maxiter": 10},
        )
        x = torch.cat([x, candidates])
    assert outcomes(x)[:, 0].max() > outcomes(TRAIN)[:, 0].max()
