"""Other implementations as targets for `certified-logei audit`. Each imports its own framework."""

import math

import numpy as np
from scipy.special import ndtr


def optuna_log_h(z):
    from optuna._gp.acqf import standard_logei

    return standard_logei(z)


def optuna_log_ei(mean, var, best):
    from optuna._gp.acqf import logei

    return logei(mean, var, best)


def botorch_log_h(z):
    from botorch.acquisition.analytic import _log_ei_helper

    return _log_ei_helper(z)


def jax_log_h(z):
    """The three-branch formula of Ament et al. 2023 on JAX's erfcx; JAX has no log h itself."""
    import jax.numpy as jnp
    from jax.scipy.special import erfc, erfcx

    def log_density(x):
        return -0.5 * x * x - math.log(2 * math.pi) / 2

    asymptote = -1e6 if z.dtype == np.float64 else -1e3
    # Each branch sees only its own inputs, so that the others put no NaN into the gradient.
    upper = jnp.where(z > -1, z, 0.0)
    middle = jnp.where((z <= -1) & (z > asymptote), z, -2.0)
    lower = jnp.where(z <= asymptote, z, asymptote)
    direct = jnp.log(jnp.exp(log_density(upper)) + 0.5 * upper * erfc(-upper * math.sqrt(0.5)))
    exponent = jnp.log(-middle * erfcx(-middle * math.sqrt(0.5))) + math.log(math.pi / 2) / 2
    through_erfcx = log_density(middle) + jnp.log(-jnp.expm1(exponent))
    far = log_density(lower) - 2 * jnp.log(-lower)
    return jnp.where(z > -1, direct, jnp.where(z > asymptote, through_erfcx, far))


def textbook_ei_lognormal(mean, std, log_best):
    """Minimising, as in Hutter et al. 2009 and in SMAC's EI(log=True)."""
    z = (log_best - mean) / std
    return np.exp(log_best) * ndtr(z) - np.exp(mean + std**2 / 2) * ndtr(z - std)


def textbook_log_ei_lognormal(mean, std, log_best):
    return np.log(textbook_ei_lognormal(mean, std, log_best))
