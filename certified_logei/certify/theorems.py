"""Every theorem that `certify` proves, with the bounds that it claims."""

from functools import partial

from certified_logei.certify import core_theorems as core
from certified_logei.certify import deviations, interval_theorems, lognormal_theorems, steps
from certified_logei.certify.theorem import Theorem, require_same
from certified_logei_kernels import catalog
from certified_logei_kernels.graph import Program


def _covers_family(family: str, proved: Program) -> None:
    """The function and its _grad, in both directions if there are two."""
    for name in (family, family + "_grad"):
        require_same(proved, catalog.program(name, proved.format.bits))
        if catalog.has_direction(name):
            require_same(proved, catalog.program(name, proved.format.bits, False), mirrored=True)


def _covers_gradient(maximize: bool, proved: Program) -> None:
    """The value that comes with the gradient."""
    require_same(proved, catalog.program(proved.name + "_grad", proved.format.bits, maximize))


def _core(
    family: str, regions: core.Regions, wide: tuple[float, ...], narrow: tuple[float, ...]
) -> Theorem:
    program = partial(catalog.program, family + "_grad")
    return Theorem(
        family, program, regions, {64: wide, 32: narrow}, partial(_covers_family, family), 6
    )


# Claims are for the value, then each derivative: float64 first, then float32.
THEOREMS = [
    _core("log_h", core.log_h_regions, (3.3, 11), (0.7, 1)),
    _core("log_ei", core.log_ei_regions, (3.3, 14, 11), (0.7, 1, 1)),
    _core("ei", core.ei_regions, (13, 11, 4), (1, 1, 1)),
    _core("log_pi", core.log_pi_regions, (14, 13, 16), (1.2, 1.2, 1.2)),
    Theorem(
        "deviations",
        steps.deviations_program,
        steps.deviations_regions,
        deviations.CLAIMS,
        outputs=("relative high word", "relative sum"),
    ),
    Theorem(
        "exp",
        steps.exp_program,
        steps.exp_regions,
        {64: (4.2,), 32: (0.2,)},
        steps.exp_covers,
        outputs=("relative value",),
    ),
    Theorem("log_mean", partial(catalog.program, "log_mean"), steps.log_mean_regions, {64: (1.2,)}),
    Theorem(
        "log_prob_between",
        partial(catalog.program, "log_prob_between"),
        interval_theorems.regions,
        {64: (28, 56), 32: (2, 2)},
        partial(_covers_gradient, True),
        outputs=("value", "relative value"),
    ),
    *(
        Theorem(
            "log_ei_lognormal",
            partial(catalog.program, "log_ei_lognormal", maximize=maximize),
            partial(lognormal_theorems.regions, maximize),
            {64: (29.8,), 32: (1.5,)},
            partial(_covers_gradient, maximize),
        )
        for maximize in (True, False)
    ),
]
