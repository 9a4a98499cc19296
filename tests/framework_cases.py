"""Calls that the PyTorch and JAX tests share: every function, with all its arrays as arguments."""

import numpy as np

_rng = np.random.default_rng(0)
MEAN, OTHER, BEST = _rng.normal(size=(3, 2, 3))
STD = _rng.uniform(0.5, 2, (2, 3))
LOWER = np.array([[-1.0, 2.0, -6.0], [-np.inf, 0.5, -0.1]]) + MEAN
UPPER = np.array([[1.5, 2.5, -3.0], [-1.0, np.inf, 0.1]]) + MEAN
SAMPLES, LIMIT = _rng.normal(size=(2, 4, 2, 3))
BASELINE = _rng.normal(size=(4, 2))
KNOWN = np.array([[1.0, 1.0], [-1.0, 1.0], [-1.0, -1.0], [1.0, -1.0]])
WARM = {"tau_relu": 0.3, "tau_max": 0.2, "eta": 0.4}

# name: (a call on the module `m`, its arguments)
CASES = {
    "log_h": (lambda m, z: m.log_h(z), [MEAN]),
    "log_ei": (lambda m, *x: m.log_ei(*x), [MEAN, STD, np.array(0.2)]),
    "ei": (lambda m, *x: m.ei(*x, maximize=False), [MEAN, STD[0], BEST]),
    "log_pi": (lambda m, *x: m.log_pi(*x, 0.1), [MEAN[:, :1], STD[:1]]),
    "log_prob_between": (lambda m, *x: m.log_prob_between(*x), [MEAN, STD, LOWER, UPPER]),
    "log_constrained_ei": (
        lambda m, *x: m.log_constrained_ei(*x[:3], [x[3:], (x[0], 1.0, -np.inf, 0.0)]),
        [OTHER, STD, BEST, MEAN[0], np.array(0.7), LOWER, UPPER],
    ),
    "log_nei": (lambda m, *x: m.log_nei(*x, maximize=False), [MEAN, STD[:1], BEST[:, :1]]),
    "log_ei_lognormal": (
        lambda m, *x: m.log_ei_lognormal(*x[:2], best=x[2], maximize=True),
        [MEAN, STD, np.exp(BEST)],
    ),
    "log_ei_lognormal, minimising": (
        lambda m, *x: m.log_ei_lognormal(*x[:2], log_best=x[2], maximize=False),
        [MEAN, STD, BEST],
    ),
    "ei_lognormal": (
        lambda m, *x: m.ei_lognormal(*x[:2], log_best=x[2], maximize=True),
        [MEAN, STD, BEST],
    ),
    "ei_lognormal, minimising": (
        lambda m, *x: m.ei_lognormal(*x[:2], best=x[2], maximize=False),
        [MEAN, STD, np.exp(BEST)],
    ),
    "q_log_ei": (
        lambda m, *x: m.q_log_ei(*x[:2], constraints=x[2:], **WARM),
        [SAMPLES, BEST[:1, :2], LIMIT, LIMIT[:, :1, :1]],
    ),
    "q_log_ei, one batch": (lambda m, *x: m.q_log_ei(*x, **WARM), [SAMPLES[:, 0], np.array(0.2)]),
    "q_log_nei": (
        lambda m, *x: m.q_log_nei(
            *x[:2], constraints=[x[2]], baseline_constraints=[KNOWN], fallback=x[3], fat=False,
            maximize=False, **WARM,
        ),
        [SAMPLES, BASELINE, LIMIT, np.array(1.5)],
    ),
}  # fmt: skip


def weights(shape):
    """An upstream gradient that tells the elements apart."""
    return np.cos(1.0 + np.arange(np.prod(shape, dtype=int))).reshape(shape)


def differences(call, module, arrays, step=1e-6):
    """Central differences of the weighted sum of a NumPy function, in every element."""

    def total(number, index, shift):
        moved = [x.copy() for x in arrays]
        moved[number][index] += shift
        value = call(module, *moved)
        return np.sum(value * weights(np.shape(value)))

    return [
        np.reshape([total(n, i, step) - total(n, i, -step) for i in np.ndindex(x.shape)], x.shape)
        / (2 * step)
        for n, x in enumerate(arrays)
    ]


def stacked(arrays, mapped):
    """Two nearby sets of arguments, and both as one with a last axis on those in `mapped`."""
    second = [np.asarray(x + 0.01 * (n in mapped)) for n, x in enumerate(arrays)]
    pairs = enumerate(zip(arrays, second, strict=True))
    return (arrays, second), [np.stack(pair, -1) if n in mapped else pair[0] for n, pair in pairs]
