"""`certified-logei table`: where plain EI fails, and what its logarithm is there."""

import argparse
import math

from certified_logei import log_ei_bounds, log_ei_grad
from certified_logei.cli import HOLDS
from certified_logei.cli.text import print_table

DEFAULT_Z = (1.0, 0.0, -1.0, -5.0, -10.0, -20.0, -40.0, -100.0)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "z", nargs="*", type=float, default=DEFAULT_Z, metavar="Z", help="(mean - best) / std"
    )


def _plain_ei(z: float) -> float:
    """The textbook formula in float64."""
    return math.exp(-z * z / 2) / math.sqrt(math.tau) + z * math.erfc(-z / math.sqrt(2)) / 2


def run(arguments: argparse.Namespace) -> int:
    rows = []
    for z in arguments.z:
        if not math.isfinite(z):
            raise ValueError(f"Z is {z}; it must be finite.")
        value, d_mean, _ = log_ei_grad(z, 1.0, 0.0)
        lower, upper = map(float, log_ei_bounds(z, 1.0, 0.0))
        rows.append(
            (repr(z), f"{_plain_ei(z):.6g}", repr(value), f"[{lower!r}, {upper!r}]", repr(d_mean))
        )
    print_table(("z", "plain EI", "log EI", "proved enclosure", "d log EI / d mean"), rows)
    return HOLDS
