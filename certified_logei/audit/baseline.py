"""The baseline file: JSON of numbers and fixed words, one fault or cell to a line."""

import json
import math
import os
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

from certified_logei._files import replacing
from certified_logei.audit import regions
from certified_logei.audit.regions import Region
from certified_logei.audit.regression import BEHAVIOURS, Fault, Probe, Record
from certified_logei.audit.sample import KINDS
from certified_logei.audit.settings import Settings

FORMAT, VERSION = "certified-logei audit baseline", 1
_CHANNELS = ("value", "gradient")
_CELLS = {
    regions.cell_name(number): number
    for number in range(len(regions.SCALES) * len(regions.EDGES))
    if (number + 1) % len(regions.EDGES)
}


class BaselineError(ValueError):
    """The baseline is missing, damaged, or made for another claim."""


@dataclass(frozen=True)
class Baseline:
    settings: Settings
    records: dict[str, Record]  # by the label of the case


def plain(value: Any) -> Any:
    """`value` for strict JSON, which has no infinities: they become "inf" and "-inf"."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def _rows(label: str, record: Record) -> dict[str, list[Any]]:
    def probe(numbers: Probe) -> str:
        return " ".join(map(repr, numbers))

    faults = [
        {
            "case": label,
            "channel": fault.channel,
            "kind": KINDS[fault.kind],
            "scale": regions.SCALES[fault.scale],
            **asdict(fault.region),
            "probe": probe(fault.probe),
        }
        for fault in record.faults
    ]
    cells = [
        [label, channel, regions.cell_name(number), error, probe(worst)]
        for (channel, number), (error, worst) in record.cells.items()
    ]
    behaviours = [[label, kind] for kind in record.behaviours]
    return {"cases": [label], "behaviours": behaviours, "faults": faults, "cells": cells}


def dumps(baseline: Baseline) -> str:
    head = {"format": FORMAT, "version": VERSION, "settings": plain(asdict(baseline.settings))}
    entries = [f'"{key}": {json.dumps(value)}' for key, value in head.items()]
    sections = [_rows(*item) for item in baseline.records.items()]
    for key in ("cases", "behaviours", "faults", "cells"):
        rows = [f"\n  {json.dumps(plain(row))}" for section in sections for row in section[key]]
        entries.append(f'"{key}": [{",".join(rows)}\n ]')
    return "{\n " + ",\n ".join(entries) + "\n}\n"


def write(baseline: Baseline, path: str | os.PathLike[str]) -> None:
    with replacing(path) as scratch:
        scratch.write_text(dumps(baseline), encoding="utf-8", newline="\n")


def read(path: str | os.PathLike[str]) -> Baseline:
    try:
        document = json.loads(Path(path).read_bytes())
        is_ours = isinstance(document, dict) and document.get("format") == FORMAT
        if is_ours and document["version"] == VERSION:
            return _parse(document)
    except FileNotFoundError:
        raise BaselineError(
            f"There is no baseline {path}. Create it with --update-baseline "
            "(update_baseline=True from Python)."
        ) from None
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError) as e:
        raise BaselineError(
            f"The baseline {path} is damaged ({type(e).__name__}: {e}). Restore it, or delete it "
            "and record a new one."
        ) from None
    if not is_ours:
        raise BaselineError(f"{path} is not an audit baseline. Check the path.")
    raise BaselineError(
        f"The baseline {path} has format version {document['version']!r}; this release reads "
        f"version {VERSION}."
    )


def _one_of(word: Any, words: tuple[str, ...]) -> str:
    if word not in words:
        raise ValueError(f"{word!r} is none of {words}")
    return str(word)


def _pair(ends: Any) -> tuple[float, float]:
    low, high = map(float, ends)
    if not low <= high:
        raise ValueError(f"{ends} is no interval")
    return low, high


def _probe(text: str) -> Probe:
    numbers = tuple(map(float, text.split()))
    if len(numbers) != 4 or not all(map(math.isfinite, numbers)):
        raise ValueError(f"{text!r} is not four finite numbers")
    return numbers


def _parse(document: Any) -> Baseline:
    given = {field.name: document["settings"][field.name] for field in fields(Settings)}
    given |= {name: _pair(given[name]) for name in ("z_range", "std_range")}
    given["dtypes"] = tuple(given["dtypes"])
    settings = Settings(**given)
    records = {label: Record() for label in document["cases"]}
    for label, kind in document["behaviours"]:
        records[label].behaviours.append(_one_of(kind, BEHAVIOURS))
    for row in document["faults"]:
        records[row["case"]].faults.append(
            Fault(
                _one_of(row["channel"], _CHANNELS),
                KINDS.index(_one_of(row["kind"], KINDS[1:])),
                regions.SCALES.index(_one_of(row["scale"], regions.SCALES)),
                Region(_pair(row["z"]), _pair(row["std"]), row["solid"] is True),
                _probe(row["probe"]),
            )
        )
    for label, channel, cell, error, probe in document["cells"]:
        if not 0 <= error < math.inf:
            raise ValueError(f"{error} is no error in ulp")
        records[label].cells[_one_of(channel, _CHANNELS), _CELLS[cell]] = error, _probe(probe)
    return Baseline(settings, records)
