"""The standard normal density and its tails, on balls of any size (infinities included)."""

from flint import arb

from certified_logei.reference.split import HALF, INFINITY, MINUS_INFINITY, ONE, ZERO, Split

# Arb's erfc has no accuracy on a large inexact ball, at any precision; Tricomi's U does.
FAR = 15


def standardise(gap: arb, std: arb) -> arb:
    """gap / std, or its limit as std falls to 0."""
    if gap.is_zero() or is_infinite(gap):
        return gap
    if std.is_zero():
        return INFINITY if gap > 0 else MINUS_INFINITY
    return gap / std


def is_infinite(x: arb) -> bool:
    return bool(x.is_exact() and not x.is_finite())


def density(z: arb) -> arb:
    if is_infinite(z):
        return ZERO
    return (-z * z * HALF).exp() * (2 * arb.pi()).rsqrt()


def log_density(z: arb) -> arb:
    return -(z * z + (2 * arb.pi()).log()) * HALF


def mills_ratio(a: arb) -> arb:
    """M(a) = Phi(-a) / phi(a), for finite a."""
    if a > FAR:
        return (a * a * HALF).hypgeom_u(HALF, HALF) * HALF.sqrt()
    return _near_tail(a) / density(a)


def h_over_density(a: arb) -> arb:
    """r(a) = h(-a) / phi(a) = 1 - a M(a), for finite a."""
    if a > FAR:
        return (a * a * HALF).hypgeom_u(ONE, HALF) * HALF
    return 1 - a * mills_ratio(a)


def cdf(z: arb) -> Split:
    """Phi(z), with a head of 0, 1/2 or 1."""
    if z.is_zero():
        return Split(HALF, ZERO)
    if z > 0:
        return Split(ONE, -_tail(z))
    return Split(ZERO, _tail(-z))


def _tail(a: arb) -> arb:
    if is_infinite(a):
        return ZERO
    if a > FAR:
        return density(a) * mills_ratio(a)
    # A ball too wide to place is left to the next precision.
    return _near_tail(a) if abs(a) < 2 * FAR else arb(HALF, HALF)


def _near_tail(a: arb) -> arb:
    return (a * HALF.sqrt()).erfc() * HALF
