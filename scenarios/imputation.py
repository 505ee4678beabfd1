"""A log with estimates for what it hides: values behind capped bids, and bids beyond budgets.

The caps and budgets are those in the files, so that no change to the scenario moves the estimates.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from bidsim.market.values import Recorded
from bidsim.protocol.plugin import Floats
from bidsim.scenarios.data import Dataset, Log
from bidsim.scenarios.data.capped import with_hidden_values
from bidsim.scenarios.data.exhausted import with_missing_bids
from bidsim.scenarios.data.table import note_on
from bidsim.scenarios.data_cache import DataCache

_NAMED = 3


def imputed(readers: Mapping[str, Any], files: Mapping[str, Any], cache: DataCache) -> Dataset:
    """The scenario's values as its market takes them. `files` has what the `readers` have read."""
    log = readers["values"]
    data: Dataset = files["values"]
    if isinstance(log, Log) and log.impute:
        data = cache.read(_Imputation(log, readers.get("campaigns"), files))
    return data


def imputation_notes(data: Recorded) -> list[str]:
    """What a reader of the results must be told."""
    notes = []
    if data.exhausted:
        names = _first_few(data.exhausted)
        notes.append(f"Bids are added for {names}, whose own stop or thin out as budgets run out")
    if data.capped:
        names = _first_few(data.capped)
        notes.append(f"Bids at `max_bid` hide values of {names}, so those are estimates or too low")
    return [f"{note}; `impute = false` takes the log as it is." for note in notes]


def _first_few(names: tuple[str, ...]) -> str:
    more = f" and {len(names) - _NAMED:,} more" if len(names) > _NAMED else ""
    return ", ".join(f"{name:.40}" for name in names[:_NAMED]) + more


@dataclass
class _Imputation:
    """It is cached as a file's reader is, by its `repr`."""

    log: Log
    campaign_file: object
    files: Mapping[str, Any] = field(repr=False)

    def read(self, folder: Path) -> Dataset:
        data: Dataset = self.files["values"]
        if data.from_multipliers and (max_bids := self._in_files("max_bid")).min() < np.inf:
            data = with_hidden_values(data, max_bids)
        if "paid" in data.by_bid and (budgets := self._in_files("budget")).min() < np.inf:
            data = with_missing_bids(data, budgets)
        for note in imputation_notes(data.values):
            note_on(folder / self.log.path, note)
        return data

    def _in_files(self, key: str) -> Floats:
        """By bidder: a limit from her row of the campaigns or else from the log, or infinity."""
        data, campaigns = self.files["values"], self.files.get("campaigns")
        rows = campaigns.parameters if campaigns else {}
        logged = data.parameters.get(key, [None] * len(data.names))
        pairs = zip(data.names, logged, strict=True)
        return np.array([rows.get(name, {}).get(key, own) or np.inf for name, own in pairs])
