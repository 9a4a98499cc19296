"""CuPy arrays and CUDA tensors: elementwise kernels run on their device, the rest on the host."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from certified_logei import _containers, _elementwise, _threads, feasibility, lognormal
from certified_logei._containers.common import map_results
from certified_logei._cuda import constrained, devices, elementwise

# A partial call of one of these holds (name or suffix, maximize, out, nan_policy, workers).
_ON_DEVICE: dict[Any, Callable[..., list[Any]]] = {
    _elementwise._call: elementwise.evaluate,
    lognormal._from_best: elementwise.evaluate,
    feasibility._through_front: constrained.evaluate,
}


def stack(items: Sequence[Any]) -> Any:
    device = devices.device_of({f"item {i}": x for i, x in enumerate(items)})
    with device.selected():
        return device.xp.stack([x if _containers.on_gpu(x) else device.upload(x) for x in items])


def apply(call: Any, arguments: Mapping[str, Any], axis: int | None) -> Any:
    device, evaluate = devices.device_of(arguments), _ON_DEVICE.get(getattr(call, "func", None))
    with device.selected():
        arguments = devices.plain(device, arguments)
        if evaluate is None or not device.is_nvidia:
            results = call(*devices.on_host(device, arguments).values())
            return map_results(lambda result, _: device.upload(result), results, axis)
        name, maximize, out, nan_policy, workers = call.args
        if workers is not None:
            _threads.thread_count(workers)
        results = evaluate(device, name, maximize, arguments, nan_policy)
        return elementwise.deliver(device, results, out)
