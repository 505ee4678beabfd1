"""A log with estimates for what it hides: values behind capped bids, and bids beyond budgets.

The caps and budgets are those in the files, so that no change to the scenario moves the estimates.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from bidsim.market.rates import RATES
from bidsim.market.values import Recorded
from bidsim.market.values.base import csr
from bidsim.protocol.plugin import Floats, Ints
from bidsim.scenarios.data import Dataset, Log
from bidsim.scenarios.data.budget_gaps import Budget
from bidsim.scenarios.data.capped import with_hidden_values
from bidsim.scenarios.data.exhausted import with_missing_bids
from bidsim.scenarios.data.table import note_on
from bidsim.scenarios.data_cache import DataCache, readers
from bidsim.scenarios.dated_flights import hours_in
from bidsim.scenarios.sections import Table

_BY_ROUND = ("competing_bids", "reserve", "boosts", *RATES)  # files with a row for each auction


def imputed(table: Table, files: Mapping[str, Any], cache: DataCache) -> Dataset:
    """The scenario's values as its market takes them. `files` has what its readers have read."""
    log, campaign_file = map(readers(table).get, ("values", "campaigns"))
    data: Dataset = files["values"]
    if isinstance(log, Log):
        data = cache.read(_Imputation(log, campaign_file, table.get("period") is not None, files))
    return data


def with_added_auctions(
    table: Table, files: Mapping[str, Any], data: Dataset
) -> tuple[Table, dict[str, Any]]:
    """The scenario and its files, with all that counts the log's auctions fitted to `data`."""
    logged, rows = files["values"].values.values.shape[0], data.logged_rows
    files = dict(files) | {"values": data}
    if rows is None:
        return table, files
    for key, file in files.items():
        if key.rpartition(".")[2] in _BY_ROUND and file.values.shape[0] == logged:
            files[key] = file._replace(values=file.values.replace(values=file.values.values[rows]))
    rounds: Any = table.get("rounds")
    if type(rounds) in (int, float) and rounds >= 1 and rounds % 1 == 0:  # `Market` refuses others
        if data.values.resample:
            rounds = round(rounds * len(rows) / logged)
        elif rounds <= logged:  # up to the first logged auction that is left out
            rounds = int((np.append(rows, logged) >= rounds).argmax())
        table = table | {"rounds": rounds}
    return table, files


def imputation_notes(data: Recorded) -> list[str]:
    """What a reader of the results must be told."""
    notes = []
    if data.exhausted:
        names = first_few(data.exhausted)
        notes.append(f"Bids are added for {names}, whose own stop or thin out as budgets run out")
    if data.capped:
        names = first_few(data.capped)
        notes.append(f"Bids at `max_bid` hide values of {names}, so those are estimates or too low")
    return [f"{note}; `impute = false` takes the log as it is." for note in notes]


def first_few(names: Sequence[str], most: int = 3) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(f"{name:.40}" for name in names[:most]) + more


def _with_empty_rows(matrix: Any, logged_rows: Ints) -> Any:
    """An added auction comes after the one that it repeats."""
    seen = np.maximum.accumulate(logged_rows) + 1
    return csr(matrix.data, matrix.indices, matrix.indptr[np.append(0, seen)], matrix.shape[1])


@dataclass
class _Imputation:
    """It is cached as a file's reader is, by its `repr`."""

    log: Log
    campaign_file: object
    has_period: bool
    files: Mapping[str, Any] = field(repr=False)

    def read(self, folder: Path) -> Dataset:
        logged: Dataset = self.files["values"]
        data = self._estimated(logged) if self.log.impute else logged
        for note in imputation_notes(data.values):
            note_on(folder / self.log.path, note)
        bids, paid = logged.by_bid.get("bid", logged.values.values), logged.by_bid.get("paid")
        if data.logged_rows is not None:
            bids, paid = (_with_empty_rows(each, data.logged_rows) for each in (bids, paid))
        return data._replace(values=data.values.replace(bids=bids, paid=paid))

    def _estimated(self, data: Dataset) -> Dataset:
        if data.from_multipliers and (max_bids := self._in_files("max_bid")).min() < np.inf:
            data = with_hidden_values(data, max_bids)
        if "paid" in data.by_bid and (budgets := self._in_files("budget")).min() < np.inf:
            data = with_missing_bids(data, list(map(self._budget, budgets, self._rows())))
        return data

    def _in_files(self, key: str) -> Floats:
        """By bidder: a limit from her row of the campaigns or else from the log, or infinity."""
        rows = self._rows()
        logged = self.files["values"].parameters.get(key, [None] * len(rows))
        pairs = zip(rows, logged, strict=True)
        return np.array([row.get(key, own) or np.inf for row, own in pairs])

    def _rows(self) -> list[Table]:
        campaigns = self.files.get("campaigns")
        rows = campaigns.parameters if campaigns else {}
        return [rows.get(name, {}) for name in self.files["values"].names]

    def _budget(self, amount: float, row: Table) -> Budget:
        is_total = row.get("budget_type") == "total" or not self.has_period
        return Budget(amount, is_total, hours_in(row.get("flight_end")), self.log.sample_share)
