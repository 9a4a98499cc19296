"""The exact quantities that the lognormal and interval theorems share, and their inputs.

Where a kernel has two ways to a quantity, each is listed if the cell can reach it.
"""

from flint import arb

from certified_logei.certify.algebra import Algebra
from certified_logei.certify.core_theorems import STD_RANGE
from certified_logei.certify.execution import Execution
from certified_logei.certify.forms import Form
from certified_logei.certify.interval import Interval, power
from certified_logei.certify.normal import far_slope
from certified_logei.certify.special import EXPM1_RATIO, MILLS_SLOPE
from certified_logei.certify.values import FINEST, LARGEST, Value
from certified_logei_kernels.mills import SMALL_DECAY
from certified_logei_kernels.tail import TAIL_CAP


def slopes(algebra: Algebra, x: Form, y: Form) -> list[Form]:
    """T(x, y) = (M(x) - M(y)) / (y - x), for the Mills ratio M."""
    y = algebra.named(y)
    far = far_slope(algebra, x, y) if y.range().upper > TAIL_CAP / 4 else None
    if far and y.range().lower > TAIL_CAP:
        return [far]
    return [algebra.apply(MILLS_SLOPE, [x, y]), *([far] if far else [])]


def losses(algebra: Algebra, d: Form) -> list[Form]:
    """1 - exp(-d), for d >= 0."""
    d = algebra.named(d)
    lower, upper = d.range()
    found = []
    if lower < SMALL_DECAY * 1.01:
        found.append(d * algebra.apply(EXPM1_RATIO, [-d]))
    if upper > SMALL_DECAY * 0.99:
        found.append(algebra.named(1 - algebra.exp(-d)))
    return found


def largest_of(bits: int) -> arb:
    return LARGEST if bits == 64 else power(128)


def std_value(bits: int, std: Form) -> Value:
    return Value(std, Interval(power(int(STD_RANGE[bits][0])), largest_of(bits)))


def mean_value(bits: int, mean: Form) -> Value:
    return Value(mean, Interval(-largest_of(bits), largest_of(bits)))


def difference(run: Execution, bits: int, gap: Form) -> Form:
    """State that `gap` is 0 or the positive difference of two inputs. Returns it as a product."""
    gap = run.algebra.named(gap)
    if gap.terms:
        run.algebra.restrict(gap, Interval.of(power(FINEST), LARGEST + largest_of(bits)))
    return gap
