"""One compiled call from a public function's raw arguments to its results.

`entry` reads the arguments into a job, finds the plan for their kinds and allocates the results.
`walk` runs the plan, whose steps are the kernels' loops. Neither knows any kernel, so each is
compiled once, and so is each loop.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from certified_logei import _threads
from certified_logei._front import capi
from certified_logei._front.entry import entry
from certified_logei._front.layout import Job, Mode, Plan
from certified_logei._front.recipes import Recipe, Step, lay_out
from certified_logei._front.walk import walker
from certified_logei._front.words import address_of
from certified_logei_kernels.float_mode import default_float_mode


def _split(job: bytes, *objects: Any) -> int:
    """Run a large job in pieces. The last of the objects is `workers`."""
    words, walk = np.frombuffer(job, np.int64), walker().entry_point

    def piece(start: int, stop: int, owners: Any = (words, objects)) -> int:
        return int(walk(address, start, stop))

    address = words.ctypes.data
    return max(_threads.in_pieces(piece, int(words[Job.SIZE]), objects[-1]))


class Front:
    """`call(*inputs, maximize, out, nan_policy, workers)`, all by position.

    Arguments that are unusual or invalid go on to `general`, in the same form. A front lasts as
    long as the process.
    """

    def __init__(
        self,
        counts: tuple[int, int],
        recipe: Callable[[Sequence[int], bool], Recipe],
        checks: Callable[[], Sequence[Step]],
        general: Callable[..., Any],
        numpy_scalars: bool = False,
        parts: Sequence[range] = (),
    ) -> None:
        """`counts` are of inputs and outputs, and `recipe` takes the inputs' kinds and `maximize`.

        The steps of `checks` give NaN for invalid input. With `numpy_scalars`, a float64 result
        without axes is a NumPy scalar. Each of `parts` is all that some step reads: a large call
        that would repeat that step along an axis goes to `general`.
        """
        self.input_count, self.output_count = counts
        self.recipe, self._checks, self._general = recipe, checks, general
        self._numpy_scalars, self.parts = numpy_scalars, parts
        ends = [end for part in parts for end in (part.start, part.stop)]
        self._part_table = np.array([len(parts), *ends], np.int64)
        self._plans: list[Any] = []
        self._table = np.zeros(len(capi.NAMES), np.int64)
        self.call: Callable[..., Any] = self._first_call

    def _first_call(self, *args: Any) -> Any:
        with default_float_mode():
            compiled, walk = entry(), walker()
        callbacks = {"general": self._general, "prepare": self._prepare, "split": _split}
        words = capi.addresses() | {name: id(each) for name, each in callbacks.items()}
        words |= {
            "plans": 0,
            "inputs": self.input_count,
            "outputs": self.output_count,
            "numpy_scalars": self._numpy_scalars,
            "split_from": _threads.SPLIT_FROM,
            "parts": self._part_table.ctypes.data,
            "walk": address_of(walk),
        }
        self._table[:] = [words[name] for name in capi.NAMES]
        self.call = capi.builtin(address_of(compiled), self._table, callbacks, compiled, walk)
        return self.call(*args)

    def _prepare(self, key_bytes: bytes) -> int:
        """Make the plan for a key and put it first in the list. A race only repeats the work."""
        key = np.frombuffer(key_bytes, np.int64).tolist()
        if key[0] == Mode.CHECK:
            words = lay_out(Recipe(64, self._checks()), key, 0)
        else:
            words = lay_out(self.recipe(key[1:], key[0] == Mode.MAXIMIZE), key, self.output_count)
        plan = np.array([x if isinstance(x, int) else address_of(x) for x in words], np.int64)
        self._plans.append((plan, words))
        first = capi.NAMES.index("plans")
        plan[Plan.NEXT] = self._table[first]
        self._table[first] = plan.ctypes.data
        return plan.ctypes.data
