"""What several test files share."""

import importlib
import json
import os
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parent.parent
DTYPES = (np.float64, np.float32)


def require(module):
    """Import an optional framework. Its absence skips the test, except in CI."""
    return importlib.import_module(module) if os.environ.get("CI") else pytest.importorskip(module)


def cases(*functions):
    """The rows of data/cases.json for these functions."""
    rows = json.loads((ROOT / "tests/data/cases.json").read_text())
    return [row for row in rows if row["function"].split(".")[0] in functions]


def same_bits(a, b):
    a, b = np.asarray(a), np.asarray(b)
    return a.dtype == b.dtype and a.shape == b.shape and a.tobytes() == b.tobytes()
