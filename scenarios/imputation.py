"""A log with estimates for what it hides: values behind capped bids, and bids beyond budgets."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bidsim.scenarios.data import Dataset, Log
from bidsim.scenarios.data.capped import with_hidden_values
from bidsim.scenarios.data.exhausted import with_missing_bids
from bidsim.scenarios.data.table import note_on
from bidsim.scenarios.data_cache import DataCache


def imputed(reader: object, files: Mapping[str, Any], cache: DataCache) -> Dataset:
    """The scenario's values, which `reader` has read into `files`, as its market takes them."""
    data: Dataset = files["values"]
    if not (isinstance(reader, Log) and reader.impute):
        return data
    rows = files["campaigns"].parameters if "campaigns" in files and data.from_multipliers else {}
    max_bids = tuple(rows.get(name, {}).get("max_bid", np.inf) for name in data.names or ())
    found: Dataset = cache.read(_Imputation(reader, max_bids, cache))
    return found


class _Imputation(NamedTuple):
    """It is cached as a file's reader is."""

    log: Log
    max_bids: tuple[float, ...]
    cache: DataCache

    def read(self, folder: Path) -> Dataset:
        data: Dataset = self.cache.read(self.log)
        logged, undo = data.values.values.nnz, "`impute = false` takes the log as it is"
        if min(self.max_bids) < np.inf:
            data = with_hidden_values(data, np.array(self.max_bids))
        if capped := len(data.values.capped):
            what = f"bids at `max_bid` hide values of {capped:,} of the campaigns"
            note_on(folder / self.log.path, f"{what}, so those are estimates; {undo}")
        if "paid" in data.by_bid:
            data = with_missing_bids(data)
        if added := data.values.values.nnz - logged:
            what = f"added {added:,} bids like their others for campaigns that ran out of budget"
            note_on(folder / self.log.path, f"{what}; {undo}")
        return data
