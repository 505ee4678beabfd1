"""`Study`: which runs a sweep or a comparison holds, and the record that tells it from others."""

import functools
import itertools
import json
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import bidsim
from bidsim.market.market import Market
from bidsim.market.run import Run
from bidsim.protocol.errors import InputError
from bidsim.protocol.plugin import Plugin
from bidsim.scenarios.scenario import Scenario
from bidsim.studies.sweeps import sources
from bidsim.studies.sweeps.fingerprint import file_digest, fingerprint, simulator_digest
from bidsim.studies.sweeps.sources import Opened

FORMAT = "bidsim study"
FORMAT_VERSION = 1
MAX_CELLS, MAX_RUNS = 1_000_000, 100_000_000
DEFAULT_SEEDS = 20

Seeds = int | Iterable[int]
Measure = Callable[[Run], Mapping[str, float]]


class Cell(NamedTuple):
    """One point of the grid."""

    labels: tuple[Any, ...]  # what the tables show under the varied keys
    source: Opened
    changes: dict[str, Any]


@dataclass
class Study:
    """Run number n is cell n // len(seeds) under the seed at n % len(seeds)."""

    keys: list[str]
    cells: list[Cell]
    seeds: list[int]
    poa: bool = True
    measure: Measure | None = None

    def __post_init__(self) -> None:
        if len(self) > MAX_RUNS:
            raise InputError(f"{len(self):,} runs are above the limit of {MAX_RUNS:,}; use fewer")

    def __len__(self) -> int:
        return len(self.cells) * len(self.seeds)

    @property
    def sources(self) -> list[Opened]:
        return list({id(cell.source): cell.source for cell in self.cells}.values())

    @functools.cached_property
    def classes(self) -> list[type[Plugin]]:
        """The user's plug-ins that its scenarios name."""
        tables = [each.table for each in self.sources if isinstance(each, Scenario)]
        changes = [cell.changes for cell in self.cells if isinstance(cell.source, Scenario)]
        return sources.users_classes([tables, changes])

    @functools.cached_property
    def files(self) -> dict[str, str]:
        """The digests of the data files, by path."""
        paths: dict[Path, None] = {}
        for cell in self.cells:
            if isinstance(cell.source, Scenario):
                try:
                    paths |= dict.fromkeys(cell.source.with_changes(cell.changes).files())
                except InputError:
                    continue  # its runs will fail, and say why
        return {str(path): file_digest(path) for path in paths if path.is_file()}

    def code(self) -> list[Any]:
        """All that may hold the user's own code or Python objects."""
        live = [cell[1:] for cell in self.cells if not isinstance(cell.source, Scenario)]
        return [self.classes, self.measure, live]

    def check(self) -> float:
        """Refuse a value that works in no cell, as a typing mistake. Return the most bids a run.

        Values that only do not go together make runs that fail, and leave the others alone.
        """
        wanted = {pair for cell in self.cells for pair in enumerate(cell.labels or [None])}
        errors: dict[tuple[int, Any], InputError] = {}
        bids = 0.0
        for cell in self.cells:
            pairs = [pair for pair in enumerate(cell.labels or [None]) if pair in wanted]
            if not pairs:
                continue
            try:
                market = sources.maker(cell.source, cell.changes)(self.seeds[0])
                bids = max(bids, _bids(market, self.seeds[0]))
            except InputError as error:
                errors = dict.fromkeys(pairs, error) | errors
                continue
            except Exception:
                pass  # the user's function failed: so will the run, which reports it
            wanted.difference_update(pairs)
        if wanted:
            raise errors[min(wanted, key=repr)]
        return bids

    def record(self) -> dict[str, Any]:
        """What a folder says of its study, as plain data."""
        return {
            "format": FORMAT,
            "format_version": FORMAT_VERSION,
            "bidsim_version": bidsim.__version__,
            "name": sources.name_of(self.sources[0]),
            "scenarios": [_described(each) for each in self.sources],
            "keys": self.keys,
            "cells": [list(cell.labels) for cell in self.cells],
            "seeds": self.seeds,
            "poa": self.poa,
        }

    def digests(self) -> dict[str, Any]:
        """The rest of a folder's record. It reads all the data, so only folders have it."""
        changes = [cell.changes for cell in self.cells if isinstance(cell.source, Scenario)]
        return {
            "data_files": self.files,
            "plugins": {cls.kind: fingerprint(cls) for cls in self.classes},
            "python_objects": fingerprint(self.code()[1:]),
            "changes": fingerprint([_json(each) for each in changes]),
            "bidsim_source": simulator_digest(),
        }


def _bids(market: Market, seed: int) -> float:
    return float(market.timeline(seed).rounds * market.profile.eligible.sum())


def _described(source: Opened) -> str:
    if isinstance(source, Scenario):
        return source.to_toml()
    if isinstance(source, Market):
        return re.sub(r" at 0x\w+", "", repr(source))
    return sources.name_of(source)


def seed_list(seeds: Seeds | None, source: Opened) -> list[int]:
    """A count starts at the scenario's own seed, so that its first run is `bidsim run`'s."""
    seeds = DEFAULT_SEEDS if seeds is None else seeds
    if isinstance(seeds, int | np.integer):
        if not 0 < seeds <= MAX_CELLS:
            raise InputError(f"the number of seeds must be from 1 to {MAX_CELLS:,}, not {seeds}")
        first = source.seed if isinstance(source, Scenario) else 0
        return list(range(first, first + int(seeds)))
    given = list(seeds) if isinstance(seeds, Iterable) else []
    whole = all(type(each) is int or isinstance(each, np.integer) for each in given)
    if not given or not whole or min(given) < 0 or len(set(given)) < len(given):
        raise InputError(f"seeds must be a count or distinct whole numbers, not {seeds!r:.60}")
    return [int(each) for each in given]


def grid(source: Opened, vary: Mapping[str, Any]) -> list[Cell]:
    """Every combination of the values, with the last key changing fastest."""
    axes = [_axis(key, values) for key, values in vary.items()]
    if (count := math.prod(map(len, axes))) > MAX_CELLS:
        raise InputError(f"the grid has {count:,} cells, above the limit of {MAX_CELLS:,}")
    return [
        Cell(tuple(labels), source, dict(zip(vary, values, strict=True)))
        for labels, values in zip(
            itertools.product(*axes), itertools.product(*map(dict.values, axes)), strict=True
        )
    ]


def _axis(key: str, values: Any) -> dict[Any, Any]:
    """The values, by label."""
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise InputError(f"vary {key}: give a list of values, not {values!r:.60}")
    if isinstance(values, Mapping):
        steps = [(_label(name), value) for name, value in values.items()]
    else:
        steps = [(_label(value), value) for value in values]
    if not steps:
        raise InputError(f"vary {key}: give at least one value")
    label, count = Counter(label for label, _ in steps).most_common(1)[0]
    if count > 1:
        raise InputError(
            f"vary {key}: {label!r:.60} comes {count} times; give each value once or, if they "
            "only look alike, as a dictionary from labels to values"
        )
    return dict(steps)


def _label(value: Any) -> Any:
    """Numbers and text stand for themselves. All else becomes text."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    if value is None or isinstance(value, list | tuple | dict | np.ndarray):
        return _json(value)
    return _name(value)


def _name(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return getattr(value, "__name__", None) or str(value).partition(" at 0x")[0]


def _json(value: Any) -> str:
    return json.dumps(value, default=_name, ensure_ascii=False)
