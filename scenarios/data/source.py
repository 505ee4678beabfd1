"""What a source of recorded values is, and what the sources share."""

import re
from datetime import datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from scipy import sparse

from bidsim.market.values import Recorded
from bidsim.market.values.base import csr
from bidsim.protocol.plugin import Floats, Ints
from bidsim.scenarios.data.cells import HOURS, Column
from bidsim.scenarios.data.file import DataFile, MappedFile

if TYPE_CHECKING:
    from bidsim.scenarios.data.table import Table

EPOCH = datetime(1970, 1, 1)
TIME = Column("time", "date", if_present=True)
SEGMENT = Column("segment", "id", if_present=True)
BUDGET = Column("budget", blanks=True, if_present=True)


class Dataset(NamedTuple):
    """What a file says about a market."""

    values: Recorded
    names: list[str] | None  # the bidders', in the order of the values' columns
    parameters: dict[str, list[Any]]  # such as "budget": one for each bidder, None where absent
    origin: datetime | None = None  # the midnight at which time is 0, if the auctions have dates


class Source(DataFile):
    """Values read from a file. With `resample`, a run draws its rounds from them at random."""

    kind = ""

    resample: bool = False

    def read(self, folder: Path = Path()) -> Dataset:
        """The data, with `path` taken relative to `folder`."""
        raise NotImplementedError


class TimedSource(Source, MappedFile):
    """A source whose `time` column holds dates or, given a `time_unit`, numbers."""

    kind = ""

    time_unit: (
        Literal["microseconds", "milliseconds", "seconds", "minutes", "hours", "days"] | None
    ) = None

    def _wanted(self) -> dict[str, Column]:
        wanted = super()._wanted()
        if self.time_unit and "time" in wanted:
            wanted["time"] = wanted["time"]._replace(holds="number")
        return wanted

    def _clock(self, times: Any) -> tuple[Floats | None, datetime | None]:
        """Sorted times as hours since the midnight before the first, and that midnight's date."""
        if times is None:
            return None, None
        per_hour = (
            1 / 24
            if self.time_unit == "days"
            else round(1 / HOURS[self.time_unit or "microseconds"])
        )
        day = round(24 * per_hour)
        days = int(times[0] // day)
        # Seconds and their fractions are taken for Unix time once they pass the year 1980.
        dated = not self.time_unit or (per_hour >= 3600 and 3652 <= days < 400_000)
        return (times - days * day) / per_hour, EPOCH + timedelta(days) if dated else None


def naturally(name: str) -> tuple[list[str | tuple[int, str]], str]:
    """A sorting key under which b2 comes before b10."""
    parts = re.split(r"([0-9]+)", name.casefold())
    numbers = [part.lstrip("0") for part in parts]
    return [(len(numbers[k]), numbers[k]) if k % 2 else part for k, part in enumerate(parts)], name


def number(table: "Table", role: str) -> tuple[list[str], Ints]:
    """Number a column's ids, in a table `{role}s(id, code)`.

    Returns the ids in natural order, and each code's place among them.
    """
    table.rows(
        f"""CREATE TABLE {role}s AS SELECT id, (row_number() OVER () - 1)::INTEGER AS code
        FROM (SELECT DISTINCT {role} AS id FROM data)"""
    )
    ids = [name for (name,) in table.rows(f"SELECT id FROM {role}s ORDER BY code")]
    order = sorted(range(len(ids)), key=lambda code: naturally(ids[code]))
    return [ids[code] for code in order], np.argsort(order).astype(np.int32)


def highest(values: Floats, rows: Any, bidders: Any, shape: tuple[int, int]) -> Any:
    """A sparse matrix of the highest value given for each row and bidder."""
    entries = sparse.coo_array((values, (rows, bidders)), shape=shape)
    entries.has_canonical_format = True  # or SciPy would add up a bidder's repeated bids
    grid = entries.tocsr()
    grid.has_sorted_indices = False
    grid.sort_indices()
    first = np.ones(grid.nnz + 1, bool)
    np.not_equal(grid.indices[1:], grid.indices[:-1], out=first[1:-1])
    first[grid.indptr] = True
    repeats = np.flatnonzero(~first)
    # The k-th repeat belongs to the entry that has k + 1 fewer before it once repeats are gone.
    top = grid.data[first[:-1]]
    np.maximum.at(top, repeats - np.arange(1, len(repeats) + 1), grid.data[repeats])
    starts = grid.indptr - np.searchsorted(repeats, grid.indptr)
    grid = csr(top, grid.indices[first[:-1]], starts, shape[1])
    grid.eliminate_zeros()
    return grid


def budgets(table: "Table", names: list[str]) -> dict[str, list[Any]]:
    """The bidders' budgets as a dataset's `parameters`, if the table has them."""
    if "budget" not in table.columns:
        return {}
    found = table.one_for_each("bidder", "budget")
    return {"budget": [found[name] for name in names]}
