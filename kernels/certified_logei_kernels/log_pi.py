"""The log probability of improvement, log Phi(z), and its gradient."""

from certified_logei_kernels.density import bare_density, log_with_density
from certified_logei_kernels.formats import Format
from certified_logei_kernels.graph import Real
from certified_logei_kernels.log import log1p_small
from certified_logei_kernels.primitives import ONE, ZERO, fma, nan_unless, select
from certified_logei_kernels.scaled import Scaled, select_scaled, split
from certified_logei_kernels.standardise import size_of_z, standardise, toward_mean
from certified_logei_kernels.tail import TAIL_CAP, tail

# Past this z, 1 - Phi(z) is within the range of log1p_small.
LIKELY = 0.45


def log_pi_grad(
    fmt: Format, mean: Real, std: Real, best: Real, *, maximize: bool
) -> tuple[Real, ...]:
    mean, best = (mean, best) if maximize else (best, mean)
    x = standardise(fmt, mean, std, best, True)
    # Without an improvement it cancels in the hazard, and its subnormals would slow the processor.
    phi = select_scaled(x.improves, bare_density(fmt, x.z), Scaled(ONE))
    _, g1, g2 = tail(fmt, abs(x.z.high))
    miss = phi.rounded(fmt) * (g1 / g2)  # Phi(-|z|)
    bottom = select(x.improves, fma(-phi.rounded(fmt), g1, g2), g1)
    general = log_with_density(fmt, bottom, g2, ZERO, x.z, x.improves)
    value = select(x.improves & (x.z.high > LIKELY), log1p_small(fmt, -miss), general)

    # d_mean = hazard / std and d_std = -z d_mean, with hazard = phi(z) / Phi(z).
    divisor = split(fmt, x.std)
    a = size_of_z(fmt, x, divisor)
    near = x.improves | (abs(x.z.high) < TAIL_CAP)
    below = Scaled(select(near, bottom, 1.0) * divisor.mantissa, divisor.exponent + x.exponent)
    d_gap = select_scaled(near, phi * Scaled(g2), a) / below
    size = (d_gap * a).rounded(fmt)
    d_std = select(x.improves, -size, select((mean < best) | (mean > best), size, 0.0))
    return nan_unless(x.valid, value, toward_mean(d_gap.rounded(fmt), maximize), d_std)


def log_pi(fmt: Format, mean: Real, std: Real, best: Real, *, maximize: bool) -> Real:
    return log_pi_grad(fmt, mean, std, best, maximize=maximize)[0]
