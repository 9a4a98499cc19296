"""Expected Improvement itself, and its gradient."""

from typing import NamedTuple

from certified_logei_kernels.density import bare_density
from certified_logei_kernels.formats import Format
from certified_logei_kernels.graph import Real
from certified_logei_kernels.primitives import ZERO, Pair, nan_unless, select, select_pair
from certified_logei_kernels.scaled import Scaled
from certified_logei_kernels.standardise import TINY, Standard, standardise, toward_mean
from certified_logei_kernels.tail import tail


class Parts(NamedTuple):
    x: Standard
    value: Real
    smaller_side: Scaled  # Phi(-|z|)
    density: Scaled


def parts(fmt: Format, mean: Real, std: Real, best: Real, maximize: bool) -> Parts:
    """From EI = max(gap, 0) + std * phi(z) / g2."""
    mean, best = (mean, best) if maximize else (best, mean)
    x = standardise(fmt, mean, std, best, True, TINY)
    # With std = 0 a tie is 0 / 0, and its limit is z = 0.
    z = select_pair((std > 0.0) | (mean < best) | (mean > best), x.z, Pair(ZERO))
    phi = bare_density(fmt, z)
    _, g1, g2 = tail(fmt, abs(z.high))
    h_of_tail = phi / Scaled(g2)
    spread = (h_of_tail * Scaled(x.std, x.exponent)).rounded(fmt)
    value = select(x.improves, abs(mean - best), 0.0) + spread
    return Parts(x, value, h_of_tail * Scaled(g1), phi)


def ei_grad(fmt: Format, mean: Real, std: Real, best: Real, *, maximize: bool) -> tuple[Real, ...]:
    """(EI, Phi(z), phi(z))."""
    p = parts(fmt, mean, std, best, maximize)
    smaller_side = p.smaller_side.rounded(fmt)
    cdf = select(p.x.improves, 1.0 - smaller_side, smaller_side)
    return nan_unless(p.x.valid, p.value, toward_mean(cdf, maximize), p.density.rounded(fmt))


def ei(fmt: Format, mean: Real, std: Real, best: Real, *, maximize: bool) -> Real:
    return ei_grad(fmt, mean, std, best, maximize=maximize)[0]
