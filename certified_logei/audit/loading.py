"""From MODULE:FUNCTION or FILE:FUNCTION to a callable, and back."""

import contextlib
import functools
import hashlib
import importlib
import importlib.util
import inspect
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

Function = Callable[..., Any]


def _is_file(place: str) -> bool:
    return place.endswith(".py") or os.sep in place or "/" in place


def _import_file(path: Path) -> Any:
    source = path.read_bytes()
    name = "audited_" + hashlib.sha256(os.fsencode(path) + source).hexdigest()[:16]
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        if spec is None:
            raise ImportError("it is not a Python file")
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        try:
            # From the source: cached bytecode misses an edit that keeps the size and the second.
            exec(compile(source, path, "exec", dont_inherit=True), module.__dict__)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def load(spec: str) -> Function:
    """The callable that MODULE:FUNCTION or FILE.py:FUNCTION names.

    The file's directory, or for a module the working directory, joins the import path.

    Examples
    --------
    >>> load("math:sqrt")(4.0)
    2.0
    """
    place, _, attribute = spec.rpartition(":")
    if not place or not all(part.isidentifier() for part in attribute.split(".")):
        raise ValueError(f"The target is {spec!r}; write MODULE:FUNCTION or FILE.py:FUNCTION.")
    directory = str(Path(place).resolve().parent if _is_file(place) else Path.cwd())
    if directory not in sys.path:
        sys.path.insert(0, directory)
    try:
        module = (
            _import_file(Path(place).resolve())
            if _is_file(place)
            else importlib.import_module(place)
        )
        found: Any = functools.reduce(getattr, attribute.split("."), module)
    except (Exception, SystemExit) as error:
        raise ImportError(f"Cannot load {spec}: {type(error).__name__}: {error}") from error
    function: Function = found
    if not callable(function):
        raise ValueError(f"{spec} is a {type(function).__name__}, not a function.")
    return function


def name_of(function: Function) -> str:
    """MODULE:FUNCTION, as far as the function knows it."""
    name = getattr(function, "__qualname__", type(function).__qualname__)
    return f"{getattr(function, '__module__', None)}:{name}"


def source_of(target: Function | str) -> str:
    """Python that binds `target` in a reproducer."""
    spec = target if isinstance(target, str) else name_of(target)
    place, _, attribute = spec.rpartition(":")
    if not isinstance(target, str):
        found = getattr(sys.modules.get(place), attribute, None)
        if found is not target or place == "__main__" or place.startswith("audited_"):
            return f"target = ...  # put {attribute!r} here"
    if _is_file(place) or not all(part.isidentifier() for part in place.split(".")):
        return f"from certified_logei.audit import load\ntarget = load({spec!r})"
    return f"import {place}\ntarget = {place}.{attribute}"


def signature_of(function: Function) -> inspect.Signature | None:
    with contextlib.suppress(TypeError, ValueError):  # ufuncs and other builtins have none
        return inspect.signature(function)
    return None
