"""The public functions for any framework: each becomes one `Operation` on a list of operands."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, Generic, TypeVar

from certified_logei import _batch_arguments as rules
from certified_logei._arguments import check_direction
from certified_logei._autodiff.operation import Operation
from certified_logei._batch_arguments import ETA, TAU_MAX, TAU_RELU
from certified_logei.analytic import NanPolicy

Tensor = TypeVar("Tensor")
_OBJECTIVE, _INTERVAL = ("mean", "std", "best"), ("mean", "std", "lower", "upper")


def _shape(x: Any) -> tuple[int, ...]:
    return tuple(getattr(x, "shape", ()))


def _with_point_axis(x: Any) -> Any:
    return x[..., None] if _shape(x) else x


class Functions(ABC, Generic[Tensor]):
    """Arguments and results are those of the NumPy functions, without `out` and `workers`."""

    @abstractmethod
    def operand(self, name: str, value: Any) -> Any:
        """`value` as a Python number or an array, without rounding."""

    @abstractmethod
    def without_gradient(self, value: Any) -> Any: ...

    @abstractmethod
    def apply(self, operation: Operation, operands: Sequence[Any]) -> Tensor: ...

    def _apply(self, operation: Operation, names: Sequence[str], *values: Any) -> Tensor:
        pairs = zip(names, values, strict=True)
        return self.apply(operation, [self.operand(name, x) for name, x in pairs])

    def log_h(self, z: Any, *, nan_policy: NanPolicy = "raise") -> Tensor:
        """`certified_logei.log_h`, differentiable in `z`."""
        return self._apply(Operation("log_h", True, nan_policy), ("z",), z)

    def log_ei(
        self,
        mean: Any,
        std: Any,
        best: Any,
        *,
        maximize: bool = True,
        nan_policy: NanPolicy = "raise",
    ) -> Tensor:
        """`certified_logei.log_ei`, differentiable in `mean`, `std` and `best`."""
        operation = Operation("log_ei", maximize is True or check_direction(maximize), nan_policy)
        return self._apply(operation, _OBJECTIVE, mean, std, best)

    def ei(
        self,
        mean: Any,
        std: Any,
        best: Any,
        *,
        maximize: bool = True,
        nan_policy: NanPolicy = "raise",
    ) -> Tensor:
        """`certified_logei.ei`, differentiable in `mean`, `std` and `best`."""
        operation = Operation("ei", maximize is True or check_direction(maximize), nan_policy)
        return self._apply(operation, _OBJECTIVE, mean, std, best)

    def log_pi(
        self,
        mean: Any,
        std: Any,
        best: Any,
        *,
        maximize: bool = True,
        nan_policy: NanPolicy = "raise",
    ) -> Tensor:
        """`certified_logei.log_pi`, differentiable in `mean`, `std` and `best`."""
        operation = Operation("log_pi", maximize is True or check_direction(maximize), nan_policy)
        return self._apply(operation, _OBJECTIVE, mean, std, best)

    def log_prob_between(
        self, mean: Any, std: Any, lower: Any, upper: Any, *, nan_policy: NanPolicy = "raise"
    ) -> Tensor:
        """`certified_logei.log_prob_between`, differentiable in the limits too."""
        operation = Operation("log_prob_between", True, nan_policy)
        return self._apply(operation, _INTERVAL, mean, std, lower, upper)

    def log_constrained_ei(
        self,
        mean: Any,
        std: Any,
        best: Any,
        constraints: Iterable[Sequence[Any]],
        *,
        maximize: bool = True,
        nan_policy: NanPolicy = "raise",
    ) -> Tensor:
        """`certified_logei.log_constrained_ei`, differentiable in every array."""
        names, values = [*_OBJECTIVE], [mean, std, best]
        for k, constraint in enumerate(constraints):
            if not isinstance(constraint, (tuple, list)) or len(constraint) != 4:
                raise ValueError(f"constraints[{k}] must be (mean, std, lower, upper).")
            at = f"constraints[{k}]."
            names += at + "mean", at + "std", at + "lower", at + "upper"
            values += constraint
        operation = Operation(
            "log_constrained_ei", maximize is True or check_direction(maximize), nan_policy
        )
        return self._apply(operation, names, *values)

    def log_nei(
        self,
        mean: Any,
        std: Any,
        best: Any,
        *,
        axis: int = 0,
        maximize: bool = True,
        nan_policy: NanPolicy = "raise",
    ) -> Tensor:
        """`certified_logei.log_nei`, differentiable in `mean`, `std` and `best`."""
        operands = [
            self.operand("mean", mean),
            self.operand("std", std),
            self.operand("best", best),
        ]
        ranks = [len(_shape(x)) for x in operands]
        rank = max(ranks)
        if not -rank <= axis < rank:
            raise ValueError(f"axis is {axis}, but the arguments have {rank} axes.")
        if ranks[2] not in (0, rank):
            raise ValueError(
                f"best has shape {_shape(operands[2])}; log_nei needs a scalar or all {rank} axes, "
                "so that it cannot pair with the wrong one."
            )
        operation = Operation(
            "log_nei",
            maximize is True or check_direction(maximize),
            nan_policy,
            "",
            axis % rank - rank,
        )
        return self.apply(operation, operands)

    def log_ei_lognormal(
        self,
        mean: Any,
        std: Any,
        *,
        best: Any = None,
        log_best: Any = None,
        maximize: bool,
        nan_policy: NanPolicy = "raise",
    ) -> Tensor:
        """`certified_logei.log_ei_lognormal`, differentiable in the incumbent too."""
        return self._lognormal("log_ei_lognormal", mean, std, best, log_best, maximize, nan_policy)

    def ei_lognormal(
        self,
        mean: Any,
        std: Any,
        *,
        best: Any = None,
        log_best: Any = None,
        maximize: bool,
        nan_policy: NanPolicy = "raise",
    ) -> Tensor:
        """`certified_logei.ei_lognormal`, differentiable in the incumbent too."""
        return self._lognormal("ei_lognormal", mean, std, best, log_best, maximize, nan_policy)

    def _lognormal(
        self,
        name: str,
        mean: Any,
        std: Any,
        best: Any,
        log_best: Any,
        maximize: bool,
        nan_policy: str,
    ) -> Tensor:
        if (best is None) == (log_best is None):
            raise TypeError(f"{name} needs exactly one of best and log_best.")
        keyword, incumbent = ("log_best", log_best) if best is None else ("best", best)
        operation = Operation(
            name, maximize is True or check_direction(maximize), nan_policy, keyword
        )
        return self._apply(operation, ("mean", "std", keyword), mean, std, incumbent)

    def q_log_ei(
        self,
        samples: Any,
        best: Any,
        *,
        constraints: Iterable[Any] | None = None,
        maximize: bool = True,
        fat: bool = True,
        tau_relu: Any = TAU_RELU,
        tau_max: Any = TAU_MAX,
        eta: Any = ETA,
        nan_policy: NanPolicy = "raise",
    ) -> Tensor:
        """`certified_logei.q_log_ei`, differentiable in `samples`, `best` and `constraints`."""
        samples, best = self.operand("samples", samples), self.operand("best", best)
        operation = self._batch("q_log_ei", samples, maximize, fat, nan_policy)
        rules.check_best("best", _shape(best), _shape(samples))
        operands = [samples, _with_point_axis(best), *self._temperatures(tau_relu, tau_max)]
        for pair in self._constraints(constraints, eta, samples):
            operands += pair
        return self.apply(operation, operands)

    def q_log_nei(
        self,
        samples: Any,
        baseline: Any,
        *,
        constraints: Iterable[Any] | None = None,
        baseline_constraints: Iterable[Any] | None = None,
        fallback: Any = None,
        maximize: bool = True,
        fat: bool = True,
        tau_relu: Any = TAU_RELU,
        tau_max: Any = TAU_MAX,
        eta: Any = ETA,
        nan_policy: NanPolicy = "raise",
    ) -> Tensor:
        """`certified_logei.q_log_nei`, differentiable in `baseline` and `fallback` too."""
        samples, baseline = self.operand("samples", samples), self.operand("baseline", baseline)
        operation = self._batch("q_log_nei", samples, maximize, fat, nan_policy)
        given = _shape(baseline)
        shape = rules.baseline_shape(given, _shape(samples))
        widen = (slice(None), *[None] * (len(shape) - len(given)))
        pairs = self._constraints(constraints, eta, samples)
        known = rules.listed("baseline_constraints", baseline_constraints, given, self.operand)
        rules.check_same_constraints(len(pairs), len(known))
        operands = [samples, baseline[widen], *self._temperatures(tau_relu, tau_max)]
        for pair, at_baseline in zip(pairs, known.values(), strict=True):
            operands += [*pair, self.without_gradient(at_baseline)[widen]]  # it acts as a step
        if fallback is not None:
            fallback = self.operand("fallback", fallback)
            rules.check_best("fallback", _shape(fallback), given, "baseline")
            operands.append(fallback[..., None][widen] if _shape(fallback) else fallback)
        return self.apply(operation, operands)

    def _batch(
        self, name: str, samples: Any, maximize: bool, fat: bool, nan_policy: str
    ) -> Operation:
        rules.check_samples(_shape(samples))
        variant = "fat" if rules.check_fat(fat) else "plain"
        return Operation(
            name, maximize is True or check_direction(maximize), nan_policy, variant, -samples.ndim
        )

    def _number(self, name: str, value: Any) -> Any:
        if type(value) is float:
            return value
        value = self.operand(name, value)
        if any(length != 1 for length in _shape(value)):
            raise ValueError(f"{name} has shape {_shape(value)}; it must be one number.")
        return value.reshape(()) if _shape(value) else value

    def _temperatures(self, tau_relu: Any, tau_max: Any) -> list[Any]:
        return [self._number("tau_relu", tau_relu), self._number("tau_max", tau_max)]

    def _constraints(self, constraints: Any, eta: Any, samples: Any) -> list[list[Any]]:
        """[samples of the constraint, its eta] for each."""
        if constraints is None and type(eta) is float:
            return []
        limits = rules.listed("constraints", constraints, _shape(samples), self.operand)
        etas = eta if isinstance(eta, list | tuple) or _shape(eta) else [eta] * len(limits)
        if len(etas) != len(limits):
            raise ValueError(f"eta has {len(etas)} entries; {rules.ETA_RULE}, here {len(limits)}.")
        return [[c, self._number("eta", etas[k])] for k, c in enumerate(limits.values())]
