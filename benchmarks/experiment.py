"""Does better arithmetic change what Bayesian optimisation finds? See docs/experiment.md.

python benchmarks/experiment.py [frozen | loop]
"""

import argparse
import os
from pathlib import Path

# Before NumPy and torch size their thread pools. The workers inherit these.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")

import experiment_frozen
import experiment_loop

from certified_logei._jobs import process_pool


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not at least 1")
    return number


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__.splitlines()[0], formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("layer", nargs="?", choices=["frozen", "loop", "both"], default="both", help="what to run")
    add("--starts", type=positive, default=2000, help="frozen: random points of each posterior")
    add("--seeds", type=positive, default=8, help="loop: runs of each method on each problem")
    add("--steps", type=positive, default=80, help="loop: evaluations after the initial data")
    add("--jobs", type=positive, default=2, help="worker processes")
    add("--plots", type=Path, default=Path(__file__).parent.parent / "docs/plots", help="folder")
    options = parser.parse_args()
    options.plots.mkdir(parents=True, exist_ok=True)
    with process_pool(options.jobs) as pool:
        if options.layer != "loop":
            experiment_frozen.run(options.starts, pool, options.plots / "frozen-posterior.png")
        if options.layer != "frozen":
            experiment_loop.run(
                options.seeds, options.steps, pool, options.plots / "closed-loop.png"
            )


if __name__ == "__main__":
    main()
