"""Every probe of one hunt so far, with the target's results and their errors."""

from concurrent.futures import Executor

import numpy as np

from certified_logei.audit import exact
from certified_logei.audit.claims import Array
from certified_logei.audit.target import Failure, Target

FINE, ERROR, NON_FINITE, RAISES, SHAPE = range(5)
KINDS = ("fine", "error", "non-finite", "raises", "shape")


class Sample:
    def __init__(self, target: Target, limits: Array, executor: Executor | None) -> None:
        self.target, self.case, self.limits, self.executor = target, target.case, limits, executor
        self.channels = ["value", "gradient"][: len(self.case.outputs)]
        self.points = np.empty((0, 4))
        self.results = self.errors = np.empty((0, len(limits)))
        self.failed = np.empty(0, int)  # RAISES, SHAPE or FINE
        self.failures: dict[int, Failure] = {}
        self.fixed = 0  # so many leading probes do not depend on the target
        self._rows: dict[bytes, int] = {}

    def __len__(self) -> int:
        return len(self.points)

    @property
    def z(self) -> Array:
        return self.case.z(self.points)

    def add(self, points: Array) -> Array:
        """Measure the claimed probes that are new. Returns each one's row, or -1 if unclaimed."""
        rows, fresh = np.full(len(points), -1), []
        for index in np.flatnonzero(self.case.admits(points)):
            key = points[index].tobytes()
            if key not in self._rows:
                self._rows[key] = len(self._rows)
                fresh.append(index)
            rows[index] = self._rows[key]
        if fresh:
            self._measure(points[fresh])
        return rows

    def _measure(self, points: Array) -> None:
        results, failures = self.target.evaluate(points)
        failed = np.full(len(points), FINE)
        for index, failure in failures.items():
            failed[index] = KINDS.index(failure.kind)
            self.failures[len(self) + index] = failure
        errors, ran = np.full(results.shape, np.inf), failed == FINE
        errors[ran] = exact.errors_of(self.case, points[ran], results[ran], self.executor)
        self.points = np.concatenate([self.points, points])
        self.results = np.concatenate([self.results, results])
        self.errors = np.concatenate([self.errors, errors])
        self.failed = np.concatenate([self.failed, failed])

    def columns(self, channel: str) -> Array:
        """For each probe, the output of this channel that is furthest over its limit."""
        if channel == "value":
            return np.zeros(len(self), int)
        columns: Array = 1 + (self.errors[:, 1:] / self.limits[1:]).argmax(axis=1)
        return columns

    def judge(self, channel: str) -> tuple[Array, Array]:
        """The kind of each probe's outcome, and its error. Only numbers have a finite error."""
        rows, columns = np.arange(len(self)), self.columns(channel)
        errors = self.errors[rows, columns]
        over = ~(errors <= self.limits[columns])
        kinds = np.where(np.isfinite(self.results[rows, columns]), ERROR, NON_FINITE) * over
        kinds = np.maximum(kinds, self.failed)
        errors = np.where(np.isinf(self.results[rows, columns]), 0.0, errors)  # right, or see kinds
        if channel == "gradient":  # without a value, the gradient is no further fault
            void = self.judge("value")[0] >= NON_FINITE
            kinds, errors = np.where(void, FINE, kinds), np.where(void, 0.0, errors)
        return kinds, np.where(kinds >= NON_FINITE, np.inf, errors)
