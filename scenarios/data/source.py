"""What a source of recorded values is, and what the sources share."""

from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Any, Literal, NamedTuple

from bidsim.market.values import Recorded
from bidsim.protocol.durations import Duration, hours
from bidsim.protocol.errors import InputError
from bidsim.protocol.plugin import Floats
from bidsim.scenarios.data.cells import PER_HOUR, Column
from bidsim.scenarios.data.clock import from_midnight, stray
from bidsim.scenarios.data.file import DataFile, MappedFile
from bidsim.scenarios.data.numbering import by_name
from bidsim.scenarios.data.table import FileTable
from bidsim.scenarios.data.time_of_day import add_to_dates

RENEWED, LIFETIME = "hourly|daily|weekly|monthly", "lifetime|total"  # as headers call budgets
LIFETIME_BUDGET = rf"({LIFETIME}) ?budget"


def optional(role: str, **traits: Any) -> Column:
    """A column that is read if the table has one of this name."""
    hint = f"to leave the column out, add {role} = false to `columns`"
    return Column(role, if_present=True, otherwise=hint, **traits)


TIME = optional("time", holds="date")
TIME_OF_DAY = optional(
    "time_of_day", holds="text", blanks=True, aliases=("time", "hour", "hour of day")
)
SEGMENT = optional("segment", holds="id")
BUDGET = optional("budget", blanks=True, like=rf"^({RENEWED}|{LIFETIME}) ?budget")


class Dataset(NamedTuple):
    """What a file says about a market."""

    values: Recorded
    names: list[str] | None  # the bidders', in the order of the values' columns
    parameters: dict[str, list[Any]]  # such as "budget": one for each bidder, None where absent
    origin: datetime | None = None  # the midnight at which time is 0, if the auctions have dates
    budget_header: str = ""
    currencies: tuple[str, ...] = ()
    units: Mapping[str, str] = {}  # see `FileTable.units`
    by_bid: Mapping[str, Any] = {}  # a log's rates, `bid` and `paid`, as matrices like the values
    from_multipliers: bool = False  # whether its values are bid / multiplier
    logged_rows: Any = None  # if auctions were added: the logged one that each is or repeats
    sample_share: float = 1.0  # of the real auctions, that it holds

    @property
    def bids(self) -> Any:
        """The bids that were made, as a matrix like the values; None if the file has only those."""
        return self.by_bid.get("bid", self.values.values if self.values.are_bids else None)

    @classmethod
    def of(cls, table: FileTable, *contents: Any) -> "Dataset":
        """A dataset of these first fields, with what the `table` shows of its amounts."""
        header, currencies = table.header_of("budget"), tuple(table.currencies)
        return cls(*contents)._replace(
            budget_header=header, currencies=currencies, units=table.units
        )


class Source(DataFile):
    """Values read from a file. With `resample`, a run draws its rounds from them at random."""

    kind = ""

    resample: bool = False

    def read(self, folder: Path = Path()) -> Dataset:
        """The data, with `path` taken relative to `folder`."""
        raise NotImplementedError


class TimedSource(Source, MappedFile):
    """A source whose `time` column holds dates or, given a `time_unit`, numbers.

    Where those are whole days, `time_of_day` holds the hour, or a time such as 09:30.

    A few times that lie far from all the others are refused, unless `max_pause` allows the gap.
    """

    kind = ""

    time_unit: (
        Literal["microseconds", "milliseconds", "seconds", "minutes", "hours", "days"] | None
    ) = None
    max_pause: Duration | None = None

    def _wanted(self) -> dict[str, Column]:
        wanted = super()._wanted()
        if self.time_unit and "time" in wanted:
            wanted["time"] = wanted["time"]._replace(holds="number")
        return wanted

    def _load(self, table: FileTable, more: Mapping[str, Column] | None = None) -> None:
        super()._load(table, more)
        if "time_of_day" not in table.columns:
            return
        is_mapped = "time_of_day" in self.columns
        if "time" in table.columns:
            add_to_dates(table, PER_HOUR[self.time_unit or "microseconds"], is_mapped)
        elif is_mapped:
            raise InputError(f"{table.path}: time_of_day needs dates; map `time` to their column")

    def _clock(self, table: FileTable, rounds: str) -> tuple[Floats | None, datetime | None]:
        """The times of sorted `rounds` in hours from the first one's midnight, and its date."""
        if "time" not in table.columns:
            return None, None
        zone = ", zone" if "zone" in table.columns else ""
        found = table.arrays(f"SELECT time{zone} FROM {rounds}")
        per_hour = PER_HOUR[self.time_unit or "microseconds"]
        allowed = None if self.max_pause is None else hours(self.max_pause)
        if far := stray(found["time"] / per_hour, allowed):
            index, pause = far
            times = table.arrays("SELECT place, time FROM data")
            problem = (
                f"this time lies {pause / 24:,.0f} days from the other auctions, which would "
                "stretch the run over the gap; correct or remove the row, or set "
                f'max_pause = "{pause // 24 + 1:.0f} days" if it is right'
            )
            place = times["place"][(times["time"] == found["time"][index]).argmax()]
            raise table.error(place, "time", problem)
        return from_midnight(found["time"], found.get("zone"), self.time_unit)


def budgets(table: FileTable, names: list[str]) -> dict[str, list[Any]]:
    """The bidders' budgets as a dataset's `parameters`, if the table has them."""
    if "budget" not in table.columns:
        return {}
    found = table.one_for_each("bidder", "budget")
    return {"budget": [found[name] for name in names]}


def segmented(table: FileTable, rounds: str) -> tuple[list[str], Any]:
    """The segments' names, and the segment of each of `rounds`, if the table has them."""
    return by_name(table, "segment", rounds) if "segment" in table.columns else ([], None)
