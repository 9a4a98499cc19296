"""Results of the composite functions, in the form that the elementwise ones give."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from certified_logei._arguments import FLOAT64, Array


def handed_over(results: Sequence[Array], dtype: np.dtype[Any], out: Sequence[Array] | None) -> Any:
    """In `out` if given, scalars if they have no axes, and alone if there is one."""
    outputs: Sequence[Any]
    if out is None:
        arrays = [result.astype(dtype, copy=False) for result in results]
        outputs = [y if y.ndim else y.item() if dtype == FLOAT64 else y[()] for y in arrays]
    else:
        outputs = out
        for target, result in zip(out, results, strict=True):
            target[...] = result
    return outputs[0] if len(outputs) == 1 else tuple(outputs)
