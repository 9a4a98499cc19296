"""Reading the caller's arrays a part at a time."""

import math
from typing import Any

import numpy as np

from certified_logei import _arguments
from certified_logei._arguments import FLOAT32, FLOAT64, Array


class Columns:
    """mean, std and best as flat columns, read a part at a time so that none is copied whole."""

    def __init__(self, **named: Any) -> None:
        arrays = {name: np.asarray(np.ma.getdata(value)) for name, value in named.items()}
        shape = _arguments.broadcast_shape(arrays)
        self.size, self.one_best = math.prod(shape), arrays["best"].size == 1

        def flat(array: Array) -> Array:
            spread = array if array.shape == shape else np.broadcast_to(array, shape)
            return spread.reshape(-1) if spread.flags.c_contiguous else np.squeeze(spread)

        if self.one_best:
            self._best = _arguments.as_floats("best", named["best"]).astype(FLOAT64).item()
            del arrays["best"]
        self._arrays = {name: flat(array) for name, array in arrays.items()}
        masks: Any = map(np.ma.getmask, named.values())
        self.masks = [flat(mask) for mask in masks if mask is not np.ma.nomask]
        self.direct = all(
            x.flags.c_contiguous and x.flags.aligned and x.dtype in (FLOAT32, FLOAT64)
            for x in self._arrays.values()
        )

    def read(self, which: slice) -> list[Any]:
        """Contiguous floats. A single `best` is a Python float."""
        block = [
            np.require(_as_floats(name, _part(x, which)), requirements=["C", "A"])
            for name, x in self._arrays.items()
        ]
        return [*block, self._best] if self.one_best else block

    def hidden(self, which: slice) -> Array:
        """Which rows are masked; empty if none can be."""
        hidden = np.zeros(which.stop - which.start if self.masks else 0, bool)
        for mask in self.masks:
            hidden |= _part(mask, which)
        return hidden


def _part(array: Array, which: Any) -> Any:
    return array[which] if array.ndim == 1 else array.flat[which]


def _as_floats(name: str, part: Array) -> Array:
    try:
        return _arguments.as_floats(name, part)
    except _arguments.InvalidElement as error:  # its index would count from the part's start
        raise ValueError(f"An element of {name} is {str(error).partition(' is ')[2]}") from None
