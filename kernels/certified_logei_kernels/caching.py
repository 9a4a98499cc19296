"""Numba compilation with a disk cache that cannot serve stale code."""

import contextlib
import functools
import hashlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys


@functools.cache
def source_digest() -> str:
    """A digest of every source file of this package, whatever its line endings."""
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parent.glob("*.py")):
        digest.update(repr((path.name, path.read_text(encoding="utf-8"))).encode())
    return digest.hexdigest()


class _LoadingContext:
    """Numba's target context, for loading machine code only.

    A full refresh imports every implementation that Numba has, and SciPy, which takes longer than
    the rest of a first call. A compilation still does that by itself.
    """

    def __init__(self, context: Any) -> None:
        self._context = context

    def refresh(self) -> None:
        rtsys.initialize(self._context)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)


class _Cache(FunctionCache):  # type: ignore[misc]
    def load_overload(self, sig: Any, target_context: Any) -> Any:
        return super().load_overload(sig, _LoadingContext(target_context))


@contextlib.contextmanager
def jit_enabled() -> Iterator[None]:
    """NUMBA_DISABLE_JIT is for debugging a user's code. The kernels exist only compiled."""
    with global_compiler_lock:
        disabled, numba.config.DISABLE_JIT = numba.config.DISABLE_JIT, 0
        try:
            yield
        finally:
            numba.config.DISABLE_JIT = disabled


def cached_jit(function: Callable[..., Any], key: object = None, *, nogil: bool = True) -> Any:
    """`numba.njit`, cached on disk where a directory is writable.

    Numba notices an edit only in the function's own file, so the cache entry is named after all
    the kernel source, and after `key`: whatever else tells two closures apart.
    """
    name = hashlib.sha256(repr((source_digest(), key)).encode()).hexdigest()[:24]
    function.__qualname__ = f"{function.__name__}_{name}"
    with jit_enabled():
        dispatcher = numba.njit(function, nogil=nogil, fastmath=False, error_model="numpy")
    dispatcher.compile = jit_enabled()(dispatcher.compile)
    with contextlib.suppress(RuntimeError):  # no directory is writable
        dispatcher._cache = _Cache(function)
    return dispatcher
