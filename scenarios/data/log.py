"""The `log` kind: a row for each bid."""

from pathlib import Path
from typing import ClassVar

from bidsim.market.values import Recorded
from bidsim.scenarios.data.cells import Column
from bidsim.scenarios.data.numbering import by_name, highest, places
from bidsim.scenarios.data.source import (
    BUDGET,
    SEGMENT,
    TIME,
    Dataset,
    TimedSource,
    budgets,
    segmented,
)


class Log(TimedSource):
    """A log with a row for each bid, in any order.

    `columns` maps `auction`, `bidder` and `value`, and optionally `time`, `segment` and `budget`.
    A bidder's highest bid in an auction counts. Auctions run in the order of their earliest times,
    then of their ids, shorter ids first. Bidders are sorted by name, with b2 before b10.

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

    def read(self, folder: Path = Path()) -> Dataset:
        with self._open(folder / self.path) as table:
            table.load(self._wanted())
            facts = [role for role in ("time", "segment") if role in table.columns]
            table.rows(
                f"""CREATE TABLE auctions AS
                SELECT {", ".join(["auction", *(f"min({role}) AS {role}" for role in facts)])}
                FROM data GROUP BY auction
                ORDER BY {"time," if "time" in facts else ""} strlen(auction), auction"""
            )
            if "segment" in facts:
                table.check_agreement("auction", "segment")
            segment_names, segments = segmented(table, "auctions")
            times, origin = self._clock(table, "auctions")
            rounds = places(table, "auction", "auctions")
            names, bidders = by_name(table, "bidder")
            bids = table.arrays("SELECT value FROM data")["value"]
            parameters = budgets(table, names)
        values = Recorded(
            values=highest(bids, rounds, bidders, (int(rounds.max()) + 1, len(names))),
            segments=segments,
            segment_names=tuple(segment_names),
            times=times,
            resample=self.resample,
        )
        return Dataset(values, names, parameters, origin)
