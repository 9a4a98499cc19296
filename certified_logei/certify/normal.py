"""The exact quantities of the normal tail, as forms. proofs/expected-improvement.md derives them."""

from flint import arb

from certified_logei.certify.algebra import Algebra
from certified_logei.certify.forms import Form
from certified_logei.certify.special import TAIL_EXCESS


class Normal:
    """g1, g2 and the density at a >= 0."""

    def __init__(self, algebra: Algebra, a: Form) -> None:
        self.g1 = algebra.named(a + algebra.apply(TAIL_EXCESS, [a], [a.range()]))
        self.g2 = algebra.named(1 + a * self.g1)
        self.log_density = a * a * -0.5 - (2 * arb.pi()).log() / 2
        self.density = algebra.exp(self.log_density)
        self.h = self.density * algebra.inverse(self.g2)  # h(-a)
        self.cdf = self.h * self.g1  # Phi(-a)
