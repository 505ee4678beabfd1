"""The `log` kind: a row for each bid."""

from pathlib import Path
from typing import ClassVar

from bidsim.market.values import Recorded
from bidsim.scenarios.data.cells import Column
from bidsim.scenarios.data.source import (
    BUDGET,
    SEGMENT,
    TIME,
    Dataset,
    TimedSource,
    budgets,
    highest,
    number,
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
            names, places = number(table, "bidder")
            facts = [role for role in ("time", "segment") if role in table.columns]
            table.rows(
                f"""CREATE TABLE auctions AS SELECT *, (row_number() OVER (
                    ORDER BY {"time, " * ("time" in facts)} strlen(auction), auction
                ) - 1)::INTEGER AS round FROM (
                    SELECT auction, {"".join(f"min({role}) AS {role}, " for role in facts)}
                    FROM data GROUP BY auction)"""
            )
            rounds = table.arrays(
                f"SELECT round, {'time' * ('time' in facts)} FROM auctions ORDER BY round"
            )
            segment_names, segments = [], None
            if "segment" in facts:
                table.check_agreement("auction", "segment")
                segment_names, order = number(table, "segment")
                query = "SELECT code FROM auctions JOIN segments ON id = segment ORDER BY round"
                segments = order[table.arrays(query)["code"]]
            bids = table.arrays(
                """SELECT round, code, value
                FROM data JOIN auctions USING (auction) JOIN bidders ON id = bidder"""
            )
            parameters = budgets(table, names)
        shape = len(rounds["round"]), len(names)
        times, origin = self._clock(rounds.get("time"))
        values = Recorded(
            values=highest(bids["value"], bids["round"], places[bids["code"]], shape),
            segments=segments,
            segment_names=tuple(segment_names),
            times=times,
            resample=self.resample,
        )
        return Dataset(values, names, parameters, origin)
