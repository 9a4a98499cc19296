"""From the Python objects of a call to a job. Anything unusual is declined."""

from collections.abc import Callable

from certified_logei._front import capi
from certified_logei._front.capi import ArrayField, Table, field, type_of
from certified_logei._front.jobs import Axes, operand, set_shape, set_strides
from certified_logei._front.layout import SCATTERED, Job, Kind, Operand
from certified_logei._front.words import Code, Word
from certified_logei_kernels.llvm import DOUBLE, FLOATS, INT64


class Reader:
    """Fills `job`, and `shape` with the `rank` lengths of the result."""

    def __init__(
        self, table: Table, job: Word, shape: Word, rank: Word, decline_if: Callable[[Word], None]
    ) -> None:
        self.code: Code = job.code
        self.table, self.job, self.shape, self.rank = table, job, shape, rank
        self.decline_if = decline_if

    def broadcast(self, args: Word, vetted: Word) -> None:
        code, shape, mixed = self.code, self.shape, self.code.variable()
        for axis in code.range(self.rank):
            shape[axis] = 1
        for i in code.range(code.select(self.rank, self.table["inputs"], 0)):
            rank = rank_of(self.table, args[i])
            mixed.set(mixed | ((rank != 0) & (rank != self.rank)))
            last_axes = shape.at(self.rank - rank)
            for axis in code.range(rank):
                length, common = field(args[i], ArrayField.LENGTHS)[axis], last_axes[axis]
                self.decline_if((length != common) & (length != 1) & (common != 1))
                last_axes[axis] = code.select(length == 1, common, length)
        set_shape(self.job, shape, self.rank)
        self.decline_if(self.job[Job.SIZE] <= 0)
        with code.when(mixed & (vetted == 0)):
            self._decline_outer_product(args)

    def _decline_outer_product(self, args: Word) -> None:
        """A forgotten squeeze takes two arrays of different rank, both smaller than the result."""
        code, seen = self.code, self.code.variable()
        for i in code.range(self.table["inputs"]):
            rank, size = rank_of(self.table, args[i]), code.variable(1)
            for axis in code.range(rank):
                size.set(size * field(args[i], ArrayField.LENGTHS)[axis])
            with code.when((size != 1) & (size != self.job[Job.SIZE])):
                self.decline_if((seen != 0) & (seen != rank))
                seen.set(rank)

    def array(self, value: Word, place: Word, any_order: Word) -> None:
        """The job runs in C order, which must suit the array's memory."""
        place[Operand.WIDTH] = capi.float_width(value)
        self.decline_if(place[Operand.WIDTH] == 0)
        place[Operand.ADDRESS] = field(value, ArrayField.DATA)
        axes = Axes(*(field(value, ArrayField[name.upper()]) for name in Axes._fields))
        in_order = set_strides(self.job, place, self.shape, self.rank, axes)
        self.decline_if((in_order | any_order) == 0)

    def _scalar(self, value: Word, cell: Word) -> Word:
        """Put the number in `cell`, and give its `Kind`."""
        code, table, builder = self.code, self.table, self.code.builder
        kind, given = code.variable(-1), type_of(value)

        def read(address: Word, width: Word) -> None:
            for bits, scalar in (64, Kind.SCALAR64), (32, Kind.SCALAR32):
                with code.when(width == bits // 8):
                    cell.store(builder.fpext(address.load(FLOATS[bits]), DOUBLE))
                    kind.set(scalar)

        with code.when(given == table["float"]):
            number = table["PyFloat_AsDouble"].call(value, returns=DOUBLE)
            cell.store(number)
            size = Word(code, builder.bitcast(number, INT64)) & (2**63 - 1)
            tiny, huge, infinite = ((1023 + power) << 52 for power in (-149, 128, 1024))
            beyond = ((size > 0) & (size < tiny)) | ((size >= huge) & (size < infinite))
            kind.set(code.select(beyond, Kind.SCALAR64, Kind.NUMBER))  # as `_arguments.adapts`
        read(value + capi.HEADER, (given == table["float64"]) * 8 + (given == table["float32"]) * 4)
        with code.when(given == table["int"]):
            integer, exact = table.integer(value)
            cell.store(builder.sitofp(integer.value, DOUBLE))
            kind.set(code.select(exact, Kind.NUMBER, -1))
        with code.when(given == table["ndarray"]):
            read(field(value, ArrayField.DATA), capi.float_width(value))
        self.decline_if(kind < 0)
        return kind

    def inputs(self, args: Word, kinds: Word, any_order: Word) -> None:
        code = self.code
        for i in code.range(self.table["inputs"]):
            value, place = args[i], operand(self.job, i)
            with code.either(rank_of(self.table, value)) as (then, otherwise):
                with then:
                    self.array(value, place, any_order)
                    kinds[i] = code.select(place[Operand.WIDTH] == 4, Kind.ARRAY32, Kind.ARRAY64)
                with otherwise:
                    place[Operand.ADDRESS], place[Operand.STRIDE] = 0, 0
                    kinds[i] = self._scalar(value, place.at(Operand.VALUE))

    def decline_repeated_part(self) -> None:
        """A part of the inputs that has arrays, none of which moves along some axis."""
        code, parts = self.code, self.table["parts"]
        for part in code.range(parts[0]):
            for axis in code.range(self.job[Job.RANK]):
                has_array, moves = code.variable(), code.variable()
                for i in code.range(parts[part * 2 + 2], parts[part * 2 + 1]):
                    place = operand(self.job, i)
                    with code.when(place[Operand.ADDRESS]):
                        has_array.set(1)
                        moves.set(moves | place[axis + Operand.STRIDES])
                self.decline_if(has_array & (moves == 0))

    def outputs(self, out: Word, vetted: Word) -> None:
        code, table = self.code, self.table
        with code.when(table["outputs"] > 1):
            self.decline_if(type_of(out) != table["tuple"])
            self.decline_if(table["PyTuple_Size"].call(out) != table["outputs"])
        for i in code.range(table["outputs"]):
            value = code.variable(out)
            with code.when(table["outputs"] > 1):
                value.set(table["PyTuple_GetItem"].call(out, i))
            self.decline_if(type_of(value) != table["ndarray"])
            self.decline_if(field(value, ArrayField.RANK) != self.rank)
            for axis in code.range(self.rank):
                self.decline_if(field(value, ArrayField.LENGTHS)[axis] != self.shape[axis])
            flags = field(value, ArrayField.FLAGS) & (capi.WRITEABLE | capi.WARN_ON_WRITE)
            self.decline_if((flags != capi.WRITEABLE) & (vetted == 0))
            self.array(value, operand(self.job, table["inputs"] + i), vetted)

    def _extent(self, array: Word) -> tuple[Word, Word]:
        low = self.code.variable(array[Operand.ADDRESS])
        high = self.code.variable(low + array[Operand.WIDTH])
        for axis in self.code.range(self.job[Job.RANK]):
            reach = array[axis + Operand.STRIDES] * (self.job[axis + Job.LENGTHS] - 1)
            low.set(low + reach * (reach < 0))
            high.set(high + reach * (reach > 0))
        return low, high

    def decline_overlap(self, in_place: Word) -> None:
        """An output must be clear of all else, or be an input element for element."""
        code, inputs = self.code, self.table["inputs"]
        for i in code.range(inputs + self.table["outputs"], inputs):
            output = operand(self.job, i)
            low, high = self._extent(output)
            for k in code.range(i):
                other = operand(self.job, k)
                with code.when(other[Operand.ADDRESS]):
                    same = in_place & (k < inputs) & (output[Operand.STRIDE] != 0)
                    for name in Operand.ADDRESS, Operand.WIDTH, Operand.STRIDE:
                        same &= output[name] == other[name]
                    same &= output[Operand.STRIDE] != SCATTERED
                    other_low, other_high = self._extent(other)
                    self.decline_if((low < other_high) & (other_low < high) & (same == 0))


def rank_of(table: Table, value: Word) -> Word:
    """0 for anything but an exact ndarray."""
    rank = value.code.variable()
    with value.code.when(type_of(value) == table["ndarray"]):
        rank.set(field(value, ArrayField.RANK))
    return rank
