"""What each threshold of the kernels drops, stated alone. The theorems cover these too."""

from collections.abc import Iterator

from flint import arb

from certified_logei.certify.interval import PRECISION, Interval, float_above, power
from certified_logei.certify.search import ProofFailure
from certified_logei.certify.special import TAIL_EXCESS
from certified_logei.certify.values import LARGEST
from certified_logei.reference.precision import working_precision
from certified_logei_kernels import density, log, log_ei, log_pi, standardise, tail


def _log_density(z: float) -> arb:
    return -(arb(z) ** 2) / 2 - (2 * arb.pi()).log() / 2


def _g1_and_g2(a: float) -> tuple[arb, arb]:
    g1 = a + TAIL_EXCESS.range(Interval.of(a)).ball
    return g1, 1 + a * g1


def _quantities() -> Iterator[tuple[str, arb, arb]]:
    """(what, its greatest value beyond the threshold, the limit). Each falls as |z| grows."""
    z = log_ei.CERTAIN
    dropped = _log_density(z).exp() / (_g1_and_g2(z)[1] * z)
    yield f"float64, z >= {z:g}: EI / (mean - best) - 1", dropped, power(-69)
    dropped = power(128) / standardise.HUGE
    yield "float32, mean - best >= 2^500: EI / (mean - best) - 1", dropped, power(-300)

    for bits, least in ((64, -1074), (32, -149)):
        z = density.DENSITY_VANISHES[bits]
        # The density is multiplied by at most |z| / std, 1 / (mean - best) or std.
        share = _log_density(z).exp() * z * power(-2 * least)
        yield (
            f"float{bits}, |z| >= {z:g}: a density's term over the least subnormal",
            share,
            power(-8),
        )

    a = tail.TAIL_CAP
    g1, g2 = _g1_and_g2(a)
    yield "z <= -2^70: g1 / |z| - 1", g1 / a - 1, power(-138)
    yield "z <= -2^70: log g2 over z^2 / 2", g2.log() / (arb(a) ** 2 / 2), power(-132)

    # log EI is below log(std) - z**2 / 2. The margin allows for the rounding of z.
    for bits, z, edge in ((64, density.LOG_OVERFLOWS, LARGEST), (32, a, power(128))):
        size = (z * (1 - power(-50))) ** 2 / 2 - LARGEST.log()
        yield (
            f"float{bits}, where the result is -inf: the format's edge over |log EI|",
            edge / size,
            arb(1),
        )

    z = log_pi.LIKELY
    g1, g2 = _g1_and_g2(z)
    yield f"z > {z:g}: 1 - Phi(z)", _log_density(z).exp() * g1 / g2, arb(log.LOG1P_RANGE)


def checks() -> list[tuple[str, float]]:
    """A description and an upper bound for each threshold. Raises if one is over its limit."""
    results = []
    with working_precision(2 * PRECISION):
        for what, value, limit in _quantities():
            if not value < limit:
                raise ProofFailure(f"{what} is {value.str(3)}, which is not below {limit.str(3)}")
            results.append((f"proved: {what}", float_above(value)))
    return results
