"""Selection from device arrays: only the rows that may be among the best k go to the host."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from certified_logei import _containers, bounds
from certified_logei._cuda import devices, elementwise, launch
from certified_logei.selection.rows import Objective

if TYPE_CHECKING:
    from certified_logei.selection.api import TopK


def top(
    select: Callable[[Mapping[str, Any]], "TopK"],
    objective: Objective,
    k: int,
    omit: bool,
    arguments: Mapping[str, Any],
) -> "TopK":
    """What `select` gives for host copies of the arguments, with its arrays on the device."""
    device = devices.device_of(arguments)
    with device.selected():
        arguments = devices.plain(device, arguments)
        kept = _contenders(device, objective, k, omit, arguments) if device.is_nvidia else None
        if kept is None:
            found = select(devices.on_host(device, arguments))
            indices = found.indices
        else:
            shape = np.broadcast_shapes(*(tuple(np.shape(x)) for x in arguments.values()))
            found = select({name: _rows(device, x, shape, kept) for name, x in arguments.items()})
            indices = device.download(kept)[found.indices]
        return replace(found, indices=device.upload(indices), scores=device.upload(found.scores))


def _contenders(
    device: devices.Device, objective: Objective, k: int, omit: bool, arguments: Mapping[str, Any]
) -> Any:
    """Their flat positions in rising order, or None if the host must see every row."""
    xp, arguments, floor = device.xp, dict(arguments), 1.0
    if objective.lognormal and "best" in arguments:
        arguments["log_best"] = elementwise.log_of_best(device, arguments.pop("best"), "raise")
    (scores,) = elementwise.evaluate(
        device, objective.function, objective.maximize, arguments, "propagate", 64
    )
    scores = scores.reshape(-1)
    invalid = xp.isnan(scores)
    if len(scores) <= k or (invalid.all() if omit else invalid.any()):
        return None
    if objective.lognormal:
        log_best = arguments["log_best"]
        if not _containers.on_gpu(log_best):
            log_best = device.upload(np.asarray(log_best, np.float64))
        floor = max(floor, float(xp.where(xp.isfinite(log_best), log_best, 1).max()))
    kth = device.kth_largest(xp.where(invalid, -math.inf, scores) if omit else scores, k)
    ulps = bounds.error_bound(objective.function, np.float64)
    reached = bounds.enclose(np.float64(kth), ulps, floor)[0]  # by k exact scores
    least = bounds.enclose(reached, ulps, floor)[0]  # that a row as good as those can round to
    return xp.where(scores >= float(least))[0]


def _rows(device: devices.Device, x: Any, shape: tuple[int, ...], kept: Any) -> Any:
    if _containers.on_gpu(x):
        return device.download(launch.flattened(device, x, shape)[kept])
    return np.broadcast_to(x, shape).flat[device.download(kept)] if np.ndim(x) else x
