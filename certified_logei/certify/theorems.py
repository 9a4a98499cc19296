"""Every theorem that `certify` proves, with the bounds that it claims."""

from functools import partial

from certified_logei.certify import core_theorems as core
from certified_logei.certify.theorem import Theorem, require_same
from certified_logei_kernels import catalog
from certified_logei_kernels.graph import Program


def _covers_family(family: str, proved: Program) -> None:
    """The function and its _grad, in both directions if there are two."""
    for name in (family, family + "_grad"):
        require_same(proved, catalog.program(name, proved.format.bits))
        if catalog.has_direction(name):
            require_same(proved, catalog.program(name, proved.format.bits, False), mirrored=True)


def _core(
    family: str, regions: core.Regions, wide: tuple[float, ...], narrow: tuple[float, ...]
) -> Theorem:
    program = partial(catalog.program, family + "_grad")
    return Theorem(
        family, program, regions, {64: wide, 32: narrow}, partial(_covers_family, family), 6
    )


# Claims are for the value, then each derivative: float64 first, then float32.
THEOREMS = [
    _core("log_h", core.log_h_regions, (3.4, 11), (0.7, 1)),
    _core("log_ei", core.log_ei_regions, (3.5, 13, 11), (0.7, 1, 1)),
    _core("ei", core.ei_regions, (13, 11, 4), (1, 1, 1)),
    _core("log_pi", core.log_pi_regions, (14, 13, 16), (1.2, 1.2, 1.2)),
]
