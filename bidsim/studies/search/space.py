"""What a search may try: combinations of choices, and for each a unit cube of numbers."""

import itertools
import math
import numbers
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from bidsim.protocol.errors import InputError
from bidsim.protocol.plugin import Floats
from bidsim.studies.formatting import decimals
from bidsim.studies.sweeps import sources

MAX_COMBINATIONS, MAX_RANGES = 256, 200


class Range(NamedTuple):
    key: str
    entry: Any  # in the table under `key`, such as a segment; or None
    low: float
    high: float
    whole: bool = False

    @property
    def label(self) -> str:
        return self.key if self.entry is None else f"{self.key}.{self.entry}"

    def value(self, share: float) -> float:
        """Rounded, so that the answer can be typed, and is just what was tried."""
        exact = self.low + min(max(float(share), 0), 1) * (self.high - self.low)
        if self.whole:
            return round(exact)
        return min(max(round(exact, decimals(self.high - self.low, 5)), self.low), self.high)


class Space:
    """The keys of `optimise`. Each end of a range and each choice must give a market."""

    def __init__(self, given: Mapping[str, Any], source: sources.Opened, seed: int) -> None:
        if not isinstance(given, Mapping) or not given:
            raise InputError('say what to search, as in {"mechanism.reserve": (0, 1)}')
        if "seed" in given:
            raise InputError("a search runs everything under the same seeds; leave out seed")
        self._source, self._seed = source, seed
        self.ranges: list[Range] = []
        options = {}
        for key, part in given.items():
            if key.endswith(".*"):
                segments = sources.maker(source, {})(seed).segment_names
                self.ranges += [_range(key[:-2], name, part) for name in segments]
            elif isinstance(part, Mapping):
                self.ranges += [_range(key, entry, ends) for entry, ends in part.items()]
            elif isinstance(part, tuple) and len(part) == 2 and not isinstance(part[0], str):
                self.ranges.append(_range(key, None, part))
            elif isinstance(part, Iterable) and not isinstance(part, str) and (listed := [*part]):
                options[key] = listed
            else:
                raise InputError(f"{key}: give a range (low, high) or a list, not {part!r:.60}")
        count = math.prod(map(len, options.values()))
        if count > MAX_COMBINATIONS or len(self.ranges) > MAX_RANGES:
            raise InputError(
                f"{count:,} combinations of choices and {len(self.ranges):,} ranges are above the "
                f"limits of {MAX_COMBINATIONS} and {MAX_RANGES}; search fewer"
            )
        combinations = itertools.product(*options.values())
        self.choices = [dict(zip(options, each, strict=True)) for each in combinations]
        self._check()

    def changes(self, choice: Mapping[str, Any], point: Floats) -> dict[str, Any]:
        changes = dict(choice)
        for each, share in zip(self.ranges, point, strict=True):
            if each.entry is None:
                changes[each.key] = each.value(share)
            else:
                changes.setdefault(each.key, {})[each.entry] = each.value(share)
        return changes

    def columns(self, changes: Mapping[str, Any]) -> dict[str, Any]:
        """The same with an item for each entry of a table."""
        columns = {key: changes[key] for key in self.choices[0]}
        for each in self.ranges:
            part = changes[each.key]
            columns[each.label] = part if each.entry is None else part[each.entry]
        return columns

    def _check(self) -> None:
        """And find the keys that take only whole numbers, such as a count."""
        given = self.ranges
        self.ranges = [x._replace(whole=x.low % 1 == x.high % 1 == 0) for x in given]
        for choice, end in itertools.product(self.choices, (0, 1)):
            self._build(self.changes(choice, np.full(len(given), end)))
        lowest = self.changes(self.choices[0], np.zeros(len(given)))
        for at, each in enumerate(self.ranges):
            try:
                if each.whole and each.entry is None:
                    self._build(lowest | {each.key: each.low + 0.5})
            except (InputError, TypeError):
                continue
            self.ranges[at] = given[at]

    def _build(self, changes: Mapping[str, Any]) -> None:
        sources.maker(self._source, changes)(self._seed)


def _range(key: str, entry: Any, ends: Any) -> Range:
    pair = isinstance(ends, tuple | list) and len(ends) == 2
    if not (pair and all(isinstance(x, numbers.Real) and math.isfinite(x) for x in ends)):
        raise InputError(f"{key}: a range is two finite numbers, (low, high), not {ends!r:.60}")
    if ends[0] >= ends[1]:
        raise InputError(f"{key}: the range from {ends[0]} to {ends[1]} is empty")
    return Range(key, entry, float(ends[0]), float(ends[1]))
