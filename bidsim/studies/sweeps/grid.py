"""The cells and seeds of a study, from what the user asked for."""

import functools
import itertools
import json
import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from bidsim.market.market import Market
from bidsim.protocol.errors import InputError
from bidsim.scenarios.scenario import Scenario
from bidsim.studies.sweeps.sources import Maker, Opened, maker

MAX_CELLS = MAX_SEEDS = 1_000_000
MAX_RUNS = 100_000_000
DEFAULT_SEEDS = 20

Seeds = int | Iterable[int]


class Cell(NamedTuple):
    """One point of the grid."""

    labels: tuple[Any, ...]  # what the tables show under the varied keys
    source: Opened
    changes: dict[str, Any]
    prepare: Callable[[Market], Market] | None = None  # what to run in place of the cell's market
    simulate: Callable[[Market, int], dict[str, float]] | None = None  # in place of a plain run
    redraw: Callable[[int], tuple[Market, int]] | None = None  # a seed's own market and run seed

    def maker(self) -> Maker:
        make = maker(self.source, self.changes)
        if self.prepare is None:
            return make
        once = functools.lru_cache(maxsize=1)(self.prepare)  # most markets serve every seed
        return lambda seed: once(make(seed))


def seed_list(seeds: Seeds | None, source: Opened) -> list[int]:
    """A count starts at the scenario's own seed, so that its first run is `bidsim run`'s."""
    seeds = DEFAULT_SEEDS if seeds is None else seeds
    if isinstance(seeds, int | np.integer):
        if not 0 < seeds <= MAX_SEEDS:
            raise InputError(f"the number of seeds must be from 1 to {MAX_SEEDS:,}, not {seeds}")
        first = source.seed if isinstance(source, Scenario) else 0
        return list(range(first, first + int(seeds)))
    given = list(itertools.islice(seeds, MAX_SEEDS + 1)) if isinstance(seeds, Iterable) else []
    if len(given) > MAX_SEEDS:
        raise InputError(f"the number of seeds must be from 1 to {MAX_SEEDS:,}")
    whole = all(type(each) is int or isinstance(each, np.integer) for each in given)
    if not given or not whole or min(given) < 0 or len(set(given)) < len(given):
        raise InputError(f"seeds must be a count or distinct whole numbers, not {seeds!r:.60}")
    return [int(each) for each in given]


def grid(source: Opened, vary: Mapping[str, Any], seeds: int = 1) -> list[Cell]:
    """Every combination of the values, with the last key changing fastest."""
    axes = [_axis(key, values) for key, values in vary.items()]
    if (count := math.prod(map(len, axes))) > MAX_CELLS:
        raise InputError(f"the grid has {count:,} cells, above the limit of {MAX_CELLS:,}")
    check_runs(count * seeds)
    return [
        Cell(tuple(labels), source, dict(zip(vary, values, strict=True)))
        for labels, values in zip(
            itertools.product(*axes), itertools.product(*map(dict.values, axes)), strict=True
        )
    ]


def check_runs(count: int) -> None:
    if count > MAX_RUNS:
        raise InputError(f"{count:,} runs are above the limit of {MAX_RUNS:,}; use fewer")


def _axis(key: str, values: Any) -> dict[Any, Any]:
    """The values, by label."""
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise InputError(f"vary {key}: give a list of values, not {values!r:.60}")
    if isinstance(values, Mapping):
        steps = [(_label(name), value) for name, value in values.items()]
    elif len(listed := list(itertools.islice(values, MAX_CELLS + 1))) > MAX_CELLS:
        raise InputError(f"vary {key}: its values are above the limit of {MAX_CELLS:,}")
    else:
        steps = [(_label(value), value) for value in listed]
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
        return as_json(value)
    return _name(value)


def _name(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return getattr(value, "__name__", None) or str(value).partition(" at 0x")[0]


def as_json(value: Any) -> str:
    return json.dumps(value, default=_name, ensure_ascii=False)
