"""The gradient of an interval's log probability. See proofs/interval-kernel.md."""

import math

from certified_logei_kernels.between import parts
from certified_logei_kernels.formats import Format
from certified_logei_kernels.graph import Real
from certified_logei_kernels.mills import PEAK_DENSITY, loss
from certified_logei_kernels.primitives import ONE, nan_unless, scale, select
from certified_logei_kernels.scaled import Scaled, select_scaled
from certified_logei_kernels.tail import TAIL_CAP
from certified_logei_kernels.wide import add, distance, widen_std


def log_prob_between_grad(
    fmt: Format, mean: Real, std: Real, lower: Real, upper: Real
) -> tuple[Real, ...]:
    """The derivatives are E[Z] / std and E[Z**2 - 1] / std, given that Z is in the interval."""
    p = parts(fmt, mean, std, lower, upper)
    wide_std = widen_std(fmt, std)
    # The mass is in effect at one point: a narrow interval's centre, or a remote end.
    at_point = p.narrow | (~p.inside & ~(p.near < TAIL_CAP))
    half = scale(fmt, select(p.narrow, upper - lower, 0.0), -p.first.exponent - 1.0)
    gap = select(p.first.improves & ~p.inside, -half, half) - p.first.gap.high
    a = distance(fmt, gap, p.first.exponent, wide_std)
    b = distance(fmt, p.second.gap.high, p.second.exponent, wide_std)
    weight = Scaled(select(p.inside, -PEAK_DENSITY, p.denominator) / p.numerator)

    # Inside, the densities at the two ends may cancel.
    finite = (p.near < TAIL_CAP) & (p.step < TAIL_CAP)
    offset = (p.step - p.near) + select(finite, p.second.z.low - p.first.z.low, 0.0)
    lost = loss(fmt, 0.5 * abs(offset) * (p.near + p.step))
    drop = select_scaled(offset < 0.0, p.across.wide, p.back.wide) * Scaled(lost)
    size = select_scaled(at_point, a, select_scaled(p.inside, drop, Scaled(p.across.lost)) * weight)
    rises = (at_point & (gap >= 0.0)) | (
        ~at_point & ((p.inside & (offset < 0.0)) | (~p.inside & ~p.first.improves))
    )
    first_moment = size * Scaled(select(rises, 1.0, -1.0))

    # E[Z**2 - 1] has a term for each end, and none for an end that the density never reaches.
    capped_a = select_scaled(at_point | (p.near < TAIL_CAP), a, Scaled(ONE))
    capped_b = select_scaled(p.step < TAIL_CAP, b, Scaled(ONE))
    near_end = capped_a * select_scaled(p.inside & ~at_point, p.back.wide * weight, size)
    far_end = capped_b * p.across.wide * Scaled(-abs(weight.mantissa))
    second_moment = add(near_end, select_scaled(at_point, Scaled(-ONE), far_end))
    d_mean, d_std = ((each / wide_std).rounded(fmt) for each in (first_moment, second_moment))

    # The limits for a point mass, which also hold for an interval at infinity.
    below, above = mean <= lower, mean >= upper
    limit_mean = select(below, select(above, 0.0, math.inf), select(above, -math.inf, 0.0))
    limit_std = select(p.inside, select(below & above, -math.inf, 0.0), math.inf)
    regular = (std > 0.0) & (lower < math.inf) & (upper > -math.inf)
    return nan_unless(
        p.valid, p.value, select(regular, d_mean, limit_mean), select(regular, d_std, limit_std)
    )
