"""The data files that a scenario names, each read once."""

import functools
import uuid
from pathlib import Path
from typing import Any

from bidsim.protocol.errors import InputError
from bidsim.scenarios.sections import Table, build, within

_KEPT = 8  # readings on a shelf, so that a sweep over many files does not hold them all


def readers(table: Table) -> dict[str, Any]:
    """The readers of a scenario's files, by the key of their table."""
    return {}


class Shelf:
    """What has been read from one folder, for a loaded scenario and all that are derived from it.

    It is pickled without its contents. A worker process keeps its own copy from task to task.
    """

    def __init__(self, folder: Path, token: str | None = None) -> None:
        self.folder, self._token = folder, token or uuid.uuid4().hex
        self._readings: dict[str, Any] = {}

    def read(self, reader: Any) -> Any:
        key = repr(reader)
        reading = self._readings.pop(key, None)
        self._readings[key] = reading = reader.read(self.folder) if reading is None else reading
        for oldest in list(self._readings)[:-_KEPT]:
            self._readings.pop(oldest, None)
        return reading

    def __reduce__(self) -> tuple[Any, ...]:
        return _in_worker, (self.folder, self._token)


@functools.lru_cache(maxsize=2)  # a comparison has two scenarios
def _in_worker(folder: Path, token: str) -> Shelf:
    return Shelf(folder, token)
