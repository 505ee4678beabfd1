"""The data files that a scenario names, each read once."""

import functools
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from bidsim.market.rates import RATES
from bidsim.protocol.bidder import Bidder
from bidsim.protocol.errors import InputError
from bidsim.protocol.plugin import class_named
from bidsim.scenarios.data import CampaignFile, Source, TrafficFile
from bidsim.scenarios.dated_flights import DatedFlights
from bidsim.scenarios.sections import Table, kinds, within

_KEPT = 8  # readings in the cache, so that a sweep over many files does not hold them all


def readers(table: Table) -> dict[str, Any]:
    """The readers of a scenario's files, by the dotted key of the table that describes each."""
    found = {}
    for key, family, part in _file_tables(table):
        with within(f"[{key}]"):
            if not isinstance(part, dict):
                raise InputError(f'expected a table such as {{ path = "a.csv" }}, not {part!r:.60}')
            found[key] = family.build(part)
    return found


def _file_tables(table: Table) -> Iterator[tuple[str, Any, Any]]:
    for key in ("values", "competing_bids", *RATES):
        if isinstance(table.get(key), dict):
            with within(f"[{key}]"):
                cls = class_named(table[key], kinds(key))
            if issubclass(cls, Source):
                yield key, Source, table[key]
    if "campaigns" in table:
        yield "campaigns", CampaignFile, table["campaigns"]
    curve = _entries(table.get("arrivals")).get("curve")
    if isinstance(curve, dict | str):
        yield "arrivals.curve", TrafficFile, curve
    # A mechanism's parameter, such as its samples, may be a file of values.
    holders = {f"events.{k}.": event for k, event in enumerate(table.get("events", ()))}
    for prefix, holder in {"": table, **holders}.items():
        for name, part in _entries(_entries(holder).get("mechanism")).items():
            if "path" in _entries(part):
                yield f"{prefix}mechanism.{name}", Source, {"kind": "matrix"} | part


def _entries(part: Any) -> Table:
    return part if isinstance(part, dict) else {}


class BuiltBidders(NamedTuple):
    bidders: tuple[Bidder, ...]
    flights: DatedFlights
    source: object  # equal only if all that they were built from is the same
    files: object  # held so that nothing else takes their `id`
    seed: int | None  # if some of their parameters were drawn
    attributes: list[object]  # as built, since a user may set one in place


class DataCache:
    """What has been read from one folder, for a loaded scenario and all that are derived from it.

    It is pickled without its contents. A worker process keeps its own copy from task to task.
    """

    def __init__(self, folder: Path, token: str | None = None) -> None:
        self.folder, self._token = folder, token or uuid.uuid4().hex
        self._readings: dict[str, Any] = {}
        self.bidders: BuiltBidders | None = None  # the last that were built

    def read(self, reader: Any, *context: Any) -> Any:
        key = repr((reader, context))
        reading = self._readings.pop(key, None)  # to put it back as the newest
        if reading is None:
            reading = reader.read(self.folder, *context)
        self._readings[key] = reading
        for oldest in list(self._readings)[:-_KEPT]:
            self._readings.pop(oldest, None)
        return reading

    def __reduce__(self) -> tuple[Any, ...]:
        return _in_worker, (self.folder, self._token)


@functools.lru_cache(maxsize=2)  # a comparison has two scenarios
def _in_worker(folder: Path, token: str) -> DataCache:
    return DataCache(folder, token)
