"""Look a reference function up by name, and give its arguments their names."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from certified_logei.reference import functions
from certified_logei.reference.problems import FORMULAS

_SIGNATURES = {name: inspect.signature(getattr(functions, name)) for name in FORMULAS}


def named_arguments(name: str, args: Sequence[Any], keywords: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of a call to function `name`, defaults included, without `bits`."""
    if name not in _SIGNATURES:
        raise ValueError(f"there is no reference for {name!r}; choose from {', '.join(FORMULAS)}.")
    bound = _SIGNATURES[name].bind(*args, **keywords)
    bound.apply_defaults()
    return {label: value for label, value in bound.arguments.items() if label != "bits"}
