"""What a source of recorded values is, and what the sources share."""

from datetime import datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from bidsim.market.values import Recorded
from bidsim.protocol.plugin import Floats
from bidsim.scenarios.data.cells import PER_HOUR, Column
from bidsim.scenarios.data.file import DataFile, MappedFile
from bidsim.scenarios.data.numbering import by_name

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

    def _clock(self, table: "Table", rounds: str) -> tuple[Floats | None, datetime | None]:
        """The times of sorted `rounds` in hours from the first one's midnight, and its date."""
        if "time" not in table.columns:
            return None, None
        times = table.arrays(f"SELECT time FROM {rounds}")["time"]
        per_hour = PER_HOUR[self.time_unit or "microseconds"]
        day = round(24 * per_hour)
        days = int(times[0] // day)
        # Seconds and their fractions are taken for Unix time once they pass the year 1980.
        dated = not self.time_unit or (per_hour >= 3600 and 3652 <= days < 400_000)
        return (times - days * day) / per_hour, EPOCH + timedelta(days) if dated else None


def budgets(table: "Table", names: list[str]) -> dict[str, list[Any]]:
    """The bidders' budgets as a dataset's `parameters`, if the table has them."""
    if "budget" not in table.columns:
        return {}
    found = table.one_for_each("bidder", "budget")
    return {"budget": [found[name] for name in names]}


def segmented(table: "Table", rounds: str) -> tuple[list[str], Any]:
    """The segments' names, and the segment of each of `rounds`, if the table has them."""
    return by_name(table, "segment", rounds) if "segment" in table.columns else ([], None)
