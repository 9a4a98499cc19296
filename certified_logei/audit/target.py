"""The function under audit, called so that nothing it does can stop the audit."""

import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from certified_logei.audit import frameworks, loading
from certified_logei.audit.claims import Array, groups, map_arrays
from certified_logei.audit.settings import Case
from certified_logei_kernels.float_mode import exchange_mode

# How a function may want its arguments. The first that it accepts is kept.
ARRAYS, FULL_ARRAYS, SCALARS = "arrays", "arrays, the incumbent too", "scalars"
JAX_BATCH = 4096  # JAX compiles for every shape, so batches are padded to one
_PIECES = 16
_LONGEST_MESSAGE = 300


class WrongShapeError(Exception):
    """The result is not what the claimed function returns."""


@dataclass(frozen=True)
class Failure:
    kind: str  # "raises" or "shape"
    message: str


@dataclass
class Target:
    """`source` is a callable or its name. A name also travels to other processes."""

    source: loading.Function | str
    framework: str
    case: Case
    float_mode: int = 0  # the caller's flush-to-zero and rounding, which only the target sees
    style: str = ARRAYS
    changed: tuple[str, Array] | None = None  # an argument that it wrote into, and the probe
    batch_failure: tuple[Failure, Array] | None = None  # probes that fail only together
    narrowed: bool = False  # it answered float64 input in a narrower type
    keywords: dict[str, Any] = field(init=False)

    def __post_init__(self) -> None:
        frameworks.require(self.framework)
        self.function = loading.load(self.source) if isinstance(self.source, str) else self.source
        signature, claim = loading.signature_of(self.function), self.case.claim
        names = signature.parameters if signature else {}
        directed = claim.directed and "maximize" in names
        self.keywords = {"maximize": self.case.settings.maximize} if directed else {}
        self._by_name = "log_best" in names and "log_best" in claim.parameters
        if signature:
            try:
                self._apply(signature.bind, *claim.parameters)
            except TypeError as error:
                raise ValueError(
                    f"{claim.name} is called with ({', '.join(self.case.parameters)}), but the "
                    f"target takes {tuple(names)}: {error}. Name the function that it computes, "
                    "or wrap it."
                ) from None
        explicit = self.case.settings.function.endswith("_grad")
        autograd = self.case.settings.grad and self.framework in frameworks.AUTOGRAD
        self.differentiate = len(claim.derivatives) if autograd and not explicit else 0

    def __reduce__(self) -> tuple[Any, ...]:
        return Target, (self.source, self.framework, self.case, self.float_mode, self.style)

    def _apply(self, function: Any, *arguments: Any) -> Any:
        if self._by_name:
            return function(*arguments[:2], log_best=arguments[2], **self.keywords)
        return function(*arguments, **self.keywords)

    def choose_style(self, points: Array) -> None:
        """Keep the first style in which some of these ordinary probes raise nothing."""
        styles = [ARRAYS, FULL_ARRAYS] if self.framework != "scalar" else []
        if self.framework not in frameworks.AUTOGRAD:
            styles.append(SCALARS)
        for self.style in styles:
            for batch in np.array_split(points, max(1, len(points) // 4)):
                outcome = self.attempt(batch[:1] if self.style == SCALARS else batch)
                if not isinstance(outcome, Failure) or outcome.kind == "shape":
                    return
                if self.framework == "numba" or hasattr(self.function, "py_func"):
                    break  # a failed compilation is slow, and would fail again
        self.style = styles[0]

    def arguments(self, points: Array) -> list[Any]:
        """What the target is given for probes of one group."""
        case = self.case
        arguments = case.arguments(points, as_variance=case.settings.variance)
        if self.style == FULL_ARRAYS:
            like = arguments[0]
            return [np.full_like(like, x) if type(x) is float else x for x in arguments]
        if self.style == SCALARS:
            return [float(x) if type(x) is np.float64 else x for x in case.one_of(arguments, 0)]
        return arguments

    def invoke(self, arguments: list[Any]) -> Any:
        """The bare result of one call. The target's exceptions pass through."""
        ours = exchange_mode(self.float_mode)
        try:
            with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
                return frameworks.call(
                    self.framework,
                    lambda *values: self._apply(self.function, *values),
                    arguments,
                    self.differentiate,
                )
        finally:
            self.float_mode = exchange_mode(ours)

    def attempt(self, points: Array) -> Array | Failure:
        """One call, on probes of one group: a row of outputs for each."""
        count = len(points)
        if self.framework == "jax" and 1 < count < JAX_BATCH:
            points = np.resize(points, (JAX_BATCH, 4))
        arguments = self.arguments(points)
        before = map_arrays(np.copy, arguments)
        try:
            table = self._table(self.invoke(arguments), before)
        except WrongShapeError as error:
            return Failure("shape", str(error))
        except (Exception, SystemExit) as error:
            return Failure("raises", f"{type(error).__name__}: {error}"[:_LONGEST_MESSAGE])
        for name, old, new in zip(self.case.parameters, before, arguments, strict=True):
            if not self.changed and isinstance(old, np.ndarray) and not np.array_equal(old, new):
                rows = np.moveaxis(old != new, self.case.claim.axis, 0).reshape(len(points), -1)
                self.changed = name, points[rows.any(axis=1).argmax()]
        return table[:count]

    def _table(self, result: Any, arguments: list[Any]) -> Array:
        claim, scalar = self.case.claim, self.style == SCALARS
        count = 1 if scalar else arguments[0].shape[claim.axis]
        shapes: list[tuple[int, ...]] = [() if scalar else (count,)]
        parts = [result]
        if self.case.settings.grad:
            shapes += [np.shape(arguments[0])] * len(claim.derivatives)
            if not isinstance(result, tuple | list) or len(result) < len(shapes):
                raise WrongShapeError(
                    f"returns no tuple (value, {', '.join(claim.derivatives)}); only torch and "
                    "JAX supply a gradient by themselves"
                )
            parts = list(result)
        columns = []
        for part, shape in zip(parts, shapes, strict=False):
            array = np.asarray(part)
            if array.dtype.kind not in "fiu":
                raise WrongShapeError(f"returns {type(part).__name__} of {array.dtype}, not reals")
            if array.shape != shape and not (count == 1 and array.size == np.prod(shape)):
                raise WrongShapeError(f"returns shape {array.shape} where {shape} is due")
            self.narrowed |= array.dtype.kind == "f" and array.itemsize * 8 < self.case.info.bits
            if array.ndim > 1 and count > 1:
                array = np.moveaxis(array, claim.axis, 0)
            columns.append(array.reshape(count, -1))
        return np.concatenate(columns, axis=1, dtype=float)

    def evaluate(self, points: Array, isolate: bool = True) -> tuple[Array, dict[int, Failure]]:
        """A row of outputs for each probe; NaN, and a failure by its index, where there is none.

        A batch that raises is split until the probes at fault are known, if `isolate`.
        """
        table = np.full((len(points), len(self.case.outputs)), np.nan)
        failures: dict[int, Failure] = {}

        def fill(rows: Array) -> None:
            outcome = self.attempt(points[rows])
            if not isinstance(outcome, Failure):
                table[rows] = outcome
            elif len(rows) == 1 or outcome.kind == "shape" or not isolate:
                failures.update(dict.fromkeys(rows.tolist(), outcome))
            else:
                known = len(failures)
                for piece in np.array_split(rows, min(_PIECES, len(rows))):
                    fill(piece)
                if len(failures) == known and not self.batch_failure:
                    self.batch_failure = outcome, points[rows]

        size = 1 if self.style == SCALARS else JAX_BATCH
        for rows in groups(points):
            for start in range(0, len(rows), size):
                fill(rows[start : start + size])
        return table, failures

    def reproducer(self, points: Array) -> str:
        """A program that makes this one call and prints the result."""
        names = self.case.parameters
        passed = [f"{n}={n}" if self._by_name and n == "log_best" else n for n in names]
        passed += [f"{key}={value}" for key, value in self.keywords.items()]
        call = f"target({', '.join(passed)})"
        header, *calling = frameworks.call_source(
            self.framework, self.case.dtype, call, names[: self.differentiate]
        )
        values = (frameworks.literal(x, self.framework) for x in self.arguments(points))
        inputs = (f"{name} = {value}" for name, value in zip(names, values, strict=True))
        return "\n".join([header, loading.source_of(self.source), *inputs, *calling])
