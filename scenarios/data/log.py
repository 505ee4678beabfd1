"""The `log` kind: a row for each bid."""

from pathlib import Path
from typing import ClassVar

from bidsim.market.values import Recorded
from bidsim.protocol.durations import Duration, hours
from bidsim.protocol.errors import InputError
from bidsim.scenarios.data import reuse
from bidsim.scenarios.data.cells import PER_HOUR, Column
from bidsim.scenarios.data.numbering import by_name, check_unrounded, highest, places
from bidsim.scenarios.data.source import (
    BUDGET,
    SEGMENT,
    TIME,
    Dataset,
    TimedSource,
    budgets,
    segmented,
)
from bidsim.scenarios.data.table import FileTable, opened


class Log(TimedSource):
    """A log with a row for each bid, in any order.

    `columns` maps `auction`, `bidder` and `value`, and optionally `time`, `segment` and `budget`.
    A bidder's highest bid in an auction counts. Auctions run in the order of their earliest times,
    then of their ids, shorter ids first. Bidders are sorted by name, with b2 before b10. Where
    ids are reused, a pause of more than `auction_gap` between an id's bids starts a new auction.

    Logged bids are not values: they were shaded and paced for the auction that was in force.
    """

    roles: ClassVar = {
        "auction": Column("auction", "id"),
        "bidder": Column("bidder", "id"),
        "value": Column("value"),
        "time": TIME,
        "segment": SEGMENT,
        "budget": BUDGET,
    }

    auction_gap: Duration | None = None

    def read(self, folder: Path = Path()) -> Dataset:
        per_hour = PER_HOUR[self.time_unit or "microseconds"]
        with opened(folder / self.path, self) as table:
            self._load(table)
            if self.auction_gap is not None:
                _split(table, hours(self.auction_gap) * per_hour)
            facts = [role for role in ("time", "zone", "segment") if role in table.columns]
            last, order = (", max(time) AS last", "time,") if "time" in facts else ("", "")
            table.rows(
                f"""CREATE TABLE auctions AS
                SELECT {", ".join(["auction", *(f"min({role}) AS {role}" for role in facts)])}{last}
                FROM data GROUP BY auction ORDER BY {order} strlen(auction), auction"""
            )
            check_unrounded(table, "auction", "auctions")
            reuse.check_digits(table)
            rounds = places(table, "auction", "auctions")
            names, bidders = by_name(table, "bidder")
            if "time" not in facts:
                reuse.check_rows(table, rounds, bidders)
            elif self.auction_gap is None:
                reuse.check_times(table, rounds, bidders, per_hour)
            if "segment" in facts:
                table.check_agreement("auction", "segment")
            segment_names, segments = segmented(table, "auctions")
            times, origin = self._clock(table, "auctions")
            bids = table.arrays("SELECT value FROM data")["value"]
            parameters = budgets(table, names)
        values = Recorded(
            values=highest(bids, rounds, bidders, (int(rounds.max()) + 1, len(names))),
            segments=segments,
            segment_names=tuple(segment_names),
            times=times,
            resample=self.resample,
        )
        return Dataset(values, names, parameters, origin, table.header_of("budget"))


def _split(table: FileTable, gap: float) -> None:
    """Give an id a new suffix after each pause in its bids that is longer than `gap`."""
    if "time" not in table.columns:
        raise InputError(f"{table.path}: auction_gap needs times; map `time` in `columns`")
    table.rows(
        f"""UPDATE file SET auction = auction || ' #' || pauses FROM (
            SELECT place, count_if(paused) OVER (PARTITION BY auction ORDER BY time) AS pauses
            FROM (SELECT *, time - lag(time) OVER (PARTITION BY auction ORDER BY time) > {gap}
                AS paused FROM data)
        ) WHERE file.rowid = place AND pauses > 0"""
    )
