"""The tables of 64-bit words that Python and the compiled code share."""

from enum import IntEnum

BLOCK = 2048  # elements that go through all the steps of a recipe together
STAGED_FROM = 1 << 14  # elements; on fewer, repeating a step costs less than the way round
LONGEST_STEP = 16  # operands
SCATTERED = -(2**63)  # in place of a stride, where no single one reaches every element


class Kind(IntEnum):
    """What an argument is. Scalars and 0-d arrays are handed on as float64."""

    NUMBER = 0  # a Python number that leaves the result's type to the other argument
    SCALAR64 = 1
    SCALAR32 = 2
    ARRAY64 = 3
    ARRAY32 = 4


class Mode(IntEnum):
    MINIMIZE = 0
    MAXIMIZE = 1
    CHECK = 2


class Plan(IntEnum):
    """A recipe for one key, which is a `Mode` and then each argument's `Kind`.

    After the key come the temporaries' strides. A step is a function's address, the number of its
    operands, and their slots: inputs are numbered first, then outputs, then temporaries.
    """

    NEXT = 0
    WIDTH = 1  # of a result, in bytes
    IN_PLACE = 2  # whether an output may be an input
    SPREADS = 3  # whether a NaN in the first output must be copied to the others
    INPUTS = 4
    OUTPUTS = 5
    TEMPORARIES = 6
    STEPS = 7
    DIRECT = 8  # whether it is one step, on the job's own operands in their order
    KEY = 9


class Job(IntEnum):
    """One call. After the lengths of the axes comes an `Operand` for each input and output."""

    PLAN = 0
    SIZE = 1
    RANK = 2
    LENGTHS = 3


class Operand(IntEnum):
    ADDRESS = 0  # or 0 for a scalar, which is in VALUE
    VALUE = 1
    WIDTH = 2
    STRIDE = 3
    STRIDES = 4  # one for each axis, 0 where it is broadcast


class Status(IntEnum):
    VALID = 0
    SAW_NAN = 1
    FAILED = 2  # no memory or, in the entry, an exception
