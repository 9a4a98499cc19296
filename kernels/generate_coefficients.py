"""Write certified_logei_kernels/coefficients.py: `python kernels/generate_coefficients.py`.

Nothing here is trusted. The fits are heuristic, and `certify` bounds the rounded results.
"""

from collections.abc import Callable, Sequence
from pathlib import Path

from flint import arb, arb_mat, arb_poly, ctx

TARGET = Path(__file__).parent / "certified_logei_kernels" / "coefficients.py"
NODES = 240
# An error in v' matters this much less than one in v: only divided differences feel it.
SLOPE_WEIGHT = 0.3
GRID = 2**38  # high words are multiples of 1 / GRID, so that sums of their multiples are exact

Row = tuple[list[arb], arb]


def chebyshev(lower: arb, upper: arb) -> list[arb]:
    cosines = [(arb(2 * i + 1) / (2 * NODES)).cos_pi() for i in range(NODES)]
    return [(lower + (upper - lower) * (1 - c) / 2).mid() for c in cosines]


def minimax(rows_for: Callable[[list[arb] | None], list[Row]]) -> list[float]:
    """Lawson's reweighted least squares; then round one unknown at a time and refit the rest."""
    rows = rows_for(None)
    count = len(rows[0][0])
    weights = [arb(1)] * len(rows)
    fixed: list[arb] = []
    for step in range(40 + count):
        done = len(fixed)
        scaled = [(w.sqrt(), row, y) for w, (row, y) in zip(weights, rows, strict=True)]
        matrix = arb_mat([[w * x for x in row[done:]] for w, row, _ in scaled])
        target = arb_mat([[w * (y - dot(row[:done], fixed))] for w, row, y in scaled])
        free = (matrix.transpose() * matrix).solve(matrix.transpose() * target, algorithm="approx")
        solution = fixed + [x.mid() for x in free.entries()]
        rows = rows_for(solution)
        if step >= 40:
            fixed.append(arb(float(solution[done])))
        elif step >= 5:
            errors = [abs(dot(row, solution) - y) for row, y in rows]
            weights = [w * e for w, e in zip(weights, errors, strict=True)]
            total = sum(weights)
            weights = [(w / total + 1e-9).mid() for w in weights]
    return [float(x) for x in fixed]


def dot(a: Sequence[arb], b: Sequence[arb]) -> arb:
    return sum((x * y for x, y in zip(a, b, strict=True)), arb(0))


def fit_expm1(terms: int) -> list[float]:
    """p with expm1(r) = r + r**2 p(r), in relative error."""
    edge = arb(2).log() / 2 + 2e-4
    rows = [
        ([r ** (k + 2) / r.expm1() for k in range(terms)], 1 - r / r.expm1())
        for r in chebyshev(-edge, edge)
    ]
    return minimax(lambda _: rows)


def fit_atanh(terms: int) -> list[float]:
    """p with atanh(t) = t + t**3 p(t**2), in relative error."""
    rows = [
        ([s ** (k + 1) for k in range(terms)], s.sqrt().atanh() / s.sqrt() - 1)
        for s in chebyshev(arb(0), arb(0.2001) ** 2)
    ]
    return minimax(lambda _: rows)


def fit_tail(degree: int) -> tuple[list[float], list[float]]:
    """P / Q for v and v' on the half-line, against g1. Q has `degree` and Q(0) = 1."""
    points = []
    for u in chebyshev(arb(0), arb(1)):
        a = (4 * u / (1 - u)).mid()
        half_square = a * a / 2
        v = arb(2).sqrt() * half_square.hypgeom_u(1.5, 0.5) / half_square.hypgeom_u(1, 0.5)
        points.append((a, v.mid(), ((a + v) * v - 2).mid()))

    def rows_for(solution: list[arb] | None) -> list[Row]:
        # Unknowns alternate p0, q1, p1, q2, ...: the most sensitive are rounded first.
        last = arb_poly([1, 0.25]) ** degree if solution is None else arb_poly([1, *solution[1::2]])
        rows = []
        for a, v, slope in points:
            weight = 1 / (last(a) * (a + v))
            growth = last.derivative()(a) / last(a)
            values, slopes = [], []
            for k in range(degree):
                values += [a**k, -v * a ** (k + 1)]
                slopes += [k * a ** (k - 1), -(slope * a + v * (k + 1)) * a**k]
            slopes = [s - growth * x for s, x in zip(slopes, values, strict=True)]
            rows.append(([weight * x for x in values], weight * v))
            weight *= SLOPE_WEIGHT
            rows.append(([weight * x for x in slopes], weight * (slope - growth * v)))
        return rows

    solution = minimax(rows_for)
    return solution[0::2], [1.0, *solution[1::2]]


def two_words(x: arb, bits: int) -> list[float]:
    if bits == 32:
        return [float(x), 0.0]
    high = round(float(x) * GRID) / GRID
    return [high, float(x - high)]


def format_source(bits: int, expm1_terms: int, atanh_terms: int, tail_degree: int) -> str:
    numerator, denominator = fit_tail(tail_degree)
    # With bits to spare, float32 takes all of this constant with the low words.
    constant = two_words((2 * arb.pi()).log() / 2, bits)
    tuples = {
        "ln2": two_words(arb(2).log(), bits),
        "log_root_two_pi": constant if bits == 64 else constant[::-1],
        "expm1": fit_expm1(expm1_terms),
        "atanh": fit_atanh(atanh_terms),
        "tail_numerator": numerator,
        "tail_denominator": denominator,
    }
    lines = [f"FLOAT{bits} = Format(", f"    bits={bits},"]
    lines.append(f'    inverse_ln2=float.fromhex("{float(1 / arb(2).log()).hex()}"),')
    for name, values in tuples.items():
        lines += [
            f"    {name}=(",
            *(f'        float.fromhex("{x.hex()}"),' for x in values),
            "    ),",
        ]
    return "\n".join([*lines, ")"])


def source() -> str:
    with ctx.workprec(640):
        formats = [format_source(64, 10, 7, 10), format_source(32, 5, 3, 5)]
    header = '"""Written by kernels/generate_coefficients.py. Do not edit."""'
    imports = "from certified_logei_kernels.formats import Format"
    return "\n\n".join([header, imports, *formats, "FORMATS = (FLOAT64, FLOAT32)\n"])


if __name__ == "__main__":
    TARGET.write_text(source())
