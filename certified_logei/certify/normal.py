"""The exact quantities of the normal tail, as forms. See proofs/expected-improvement.md."""

from flint import arb

from certified_logei.certify.algebra import Algebra
from certified_logei.certify.forms import Form
from certified_logei.certify.interval import power, within
from certified_logei.certify.special import TAIL_EXCESS


def log_density(a: Form) -> Form:
    return a * a * -0.5 - a.symbols.constant((2 * arb.pi()).log() / 2)


class Normal:
    """g1, g2 and the density at a >= 0."""

    def __init__(self, algebra: Algebra, a: Form) -> None:
        self.g1 = algebra.named(a + algebra.apply(TAIL_EXCESS, [a]))
        self.g2 = algebra.named(1 + a * self.g1)
        self.log_density = log_density(a)
        self.density = algebra.exp(self.log_density)
        self.h = self.density * algebra.inverse(self.g2)  # h(-a)
        self.cdf = self.h * self.g1  # Phi(-a)


def far_slope(algebra: Algebra, x: Form, y: Form) -> Form | None:
    """T(x, y) as M(x) / y, if y is far beyond x. Their ratio is within 2 (x + 1) / y of 1."""
    if not y.range().lower > 0:
        return None
    inverse = algebra.inverse(y)
    share = ((x + 1) * inverse).size()
    if not share < power(-8):
        return None
    normal = Normal(algebra, x)
    return (
        normal.g1 * algebra.inverse(normal.g2) * inverse * algebra.constant(1 + within(2 * share))
    )
