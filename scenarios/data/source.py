"""What a source of recorded values is, and what the sources share."""

import re
from datetime import datetime
from pathlib import Path
from typing import Any, Literal, NamedTuple

from bidsim.market.values import Recorded
from bidsim.protocol.errors import InputError
from bidsim.protocol.plugin import Floats
from bidsim.scenarios.data.cells import Column
from bidsim.scenarios.data.clock import from_midnight
from bidsim.scenarios.data.file import DataFile, MappedFile
from bidsim.scenarios.data.layout import fold_header
from bidsim.scenarios.data.numbering import by_name
from bidsim.scenarios.data.table import FileTable

_LEAVE_OUT = "to leave the column out, add {} = false to `columns`"
RENEWED, LIFETIME = "hourly|daily|weekly|monthly", "lifetime|total"  # as headers call budgets
TIME = Column("time", "date", if_present=True, otherwise=_LEAVE_OUT.format("time"))
SEGMENT = Column("segment", "id", if_present=True, otherwise=_LEAVE_OUT.format("segment"))
BUDGET = Column("budget", blanks=True, if_present=True, like=rf"^({RENEWED}|{LIFETIME}) ?budget")


class Dataset(NamedTuple):
    """What a file says about a market."""

    values: Recorded
    names: list[str] | None  # the bidders', in the order of the values' columns
    parameters: dict[str, list[Any]]  # such as "budget": one for each bidder, None where absent
    origin: datetime | None = None  # the midnight at which time is 0, if the auctions have dates
    budget_header: str = ""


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

    def _clock(self, table: FileTable, rounds: str) -> tuple[Floats | None, datetime | None]:
        """The times of sorted `rounds` in hours from the first one's midnight, and its date."""
        if "time" not in table.columns:
            return None, None
        zone = ", zone" if "zone" in table.columns else ""
        found = table.arrays(f"SELECT time{zone} FROM {rounds}")
        return from_midnight(found["time"], found.get("zone"), self.time_unit)


def budgets(table: FileTable, names: list[str]) -> dict[str, list[Any]]:
    """The bidders' budgets as a dataset's `parameters`, if the table has them."""
    if "budget" not in table.columns:
        return {}
    found = table.one_for_each("bidder", "budget")
    return {"budget": [found[name] for name in names]}


def check_period(header: str, renewed: bool) -> None:
    """Refuse budgets whose header says that they are renewed if they are not, and the reverse."""
    words = fold_header(header)
    if not renewed and re.search(rf"{RENEWED}|\b(day|week|month)\b", words):
        raise InputError(
            f"column {header!r} would have to last the whole run, since the scenario has "
            'no `period`; set one, such as period = "daily" or "1000 rounds"'
        )
    if renewed and re.search(rf"({LIFETIME}) ?budget", words):
        raise InputError(
            f"column {header!r} would be renewed in every period; remove the scenario's `period`, "
            "or give a column of budgets for one period"
        )


def segmented(table: FileTable, rounds: str) -> tuple[list[str], Any]:
    """The segments' names, and the segment of each of `rounds`, if the table has them."""
    return by_name(table, "segment", rounds) if "segment" in table.columns else ([], None)
