"""Settings for the tests and the doctests."""

import importlib
import os
from pathlib import Path

ROOT = Path(__file__).parent
# Before NumPy loads. Tests of our own threads clear these variables or pass `workers=`.
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ.setdefault(variable, "1")


def pytest_ignore_collect(collection_path: Path) -> bool | None:
    """Leave out the doctests of a module whose optional dependency is missing, except in CI."""
    ours = collection_path.is_relative_to(ROOT / "certified_logei")
    is_module = collection_path.suffix == ".py" or (collection_path / "__init__.py").exists()
    if os.environ.get("CI") or not (ours and is_module):
        return None
    if collection_path.name == "__main__.py":
        return True
    name = ".".join(collection_path.relative_to(ROOT).with_suffix("").parts)
    try:
        importlib.import_module(name.removesuffix(".__init__"))
    except ImportError as error:
        cause = error.__cause__ or error  # some modules reword it
        if isinstance(cause, ModuleNotFoundError) and "certified_logei" not in str(cause.name):
            return True
    return None
