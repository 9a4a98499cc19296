"""Draws docs/plots/error-against-z.png: `python benchmarks/error_plot.py`."""

from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from peers import log_ei_peers
from timing import BEST

import certified_logei as cl
from certified_logei import reference
from certified_logei.reference.measure import ulp_error

PLOT = Path(__file__).parent.parent / "docs/plots/error-against-z.png"
EDGES = np.sinh(np.linspace(np.arcsinh(-1e10), np.arcsinh(100), 121))
PER_BIN, CEILING = 100, 1e5
OURS = "certified_logei"
COLOURS = {OURS: "black", "BoTorch": "#D55E00", "Optuna": "#0072B2", "JAX": "#009E73"}
LABELS = {"JAX": "three-branch formula, JAX"}


def worst_errors(dtype: Any) -> dict[str, np.ndarray]:
    """Each implementation's largest error in each bin. A NaN or an infinity counts as inf."""
    rng = np.random.default_rng(0)
    z = rng.uniform(EDGES[:-1].repeat(PER_BIN), EDGES[1:].repeat(PER_BIN))
    std = rng.lognormal(0, 2, z.size).astype(dtype)
    best = float(np.float32(BEST))  # so that no peer is blamed for rounding it
    mean = (best + z * std).astype(dtype)
    exact = [reference.log_ei(m, s, best) for m, s in zip(mean, std, strict=True)]
    calls = log_ei_peers(mean, std, best) | {OURS: lambda: cl.log_ei(mean, std, best)}
    worst = {}
    for name in COLOURS:
        values = np.asarray(calls[name]())
        errors = [ulp_error(x, e, dtype, floor=1.0) for x, e in zip(values, exact, strict=True)]
        worst[name] = np.where(np.isfinite(values), errors, np.inf).reshape(-1, PER_BIN).max(1)
    return worst


def draw(axes: Any, dtype: Any) -> None:
    centres = (EDGES[:-1] + EDGES[1:]) / 2
    for row, (name, errors) in enumerate(worst_errors(dtype).items()):
        print(f"{dtype.__name__} {name}: worst error sampled {errors.max():.3g} ulp")
        style = {"color": COLOURS[name], "zorder": 5 - row}
        beyond = errors > CEILING
        shown = np.where(beyond, np.nan, errors)
        axes.plot(centres, shown, lw=1.2, label=LABELS.get(name, name), **style)
        axes.plot(centres[beyond], np.full(beyond.sum(), CEILING * 1.4**row), "x", ms=4, **style)
    bound = cl.error_bound("log_ei", dtype)
    axes.axhline(bound, color="black", ls="--", lw=1, label="our proved bound")
    axes.set_xscale("asinh")
    axes.set_xticks([-1e10, -1e8, -1e6, -1e4, -100, -10, -1, 1, 10, 100])
    axes.set(yscale="log", ylim=(0.2, 4 * CEILING), xlim=(EDGES[0], EDGES[-1]))
    axes.set_ylabel("ulp of max(1, |exact|)")
    axes.set_title(f"{dtype.__name__}: proved bound {bound:g} ulp", loc="left", fontsize=10)
    axes.minorticks_off()
    axes.spines[["top", "right"]].set_visible(False)


if __name__ == "__main__":
    figure, panels = plt.subplots(2, sharex=True, figsize=(9, 6.5), layout="constrained")
    for panel, dtype in zip(panels, (np.float64, np.float32), strict=True):
        draw(panel, dtype)
    figure.suptitle(f"Error of log EI: worst of {PER_BIN} samples in each bin")
    panels[1].set_xlabel("z = (mean − best)/std.   ×: above the scale, infinite or NaN")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
    figure.savefig(PLOT, dpi=120)
