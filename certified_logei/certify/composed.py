"""Bounds of the functions that are built from certified parts. See proofs/composites.md."""

from typing import Any

STEPS: tuple[str, ...] = ()
PARTS: dict[str, tuple[str, ...]] = {}


def entries(family: str, bits: int, found: dict[str, Any]) -> list[dict[str, Any]]:
    return []
