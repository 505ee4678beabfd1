"""The `prices` kind: one bidder against logged market prices."""

import difflib
from pathlib import Path
from typing import ClassVar

from bidsim.market.values import Recorded
from bidsim.scenarios.data.cells import Column
from bidsim.scenarios.data.source import SEGMENT, TIME, TIME_OF_DAY, Dataset, TimedSource, segmented
from bidsim.scenarios.data.table import opened


class Prices(TimedSource):
    """One bidder's values, and the market price that she must match, in a row for each auction.

    `columns` maps `value` and `price`, and optionally `time`, `time_of_day` and `segment`. Any
    other key, such as `clicks`, is an outcome that is totalled over her wins. Auctions run in the
    order of their times, then of the rows.
    """

    roles: ClassVar = {
        "value": Column("value"),
        "price": Column("price"),
        "time": TIME,
        "time_of_day": TIME_OF_DAY,
        "segment": SEGMENT,
    }

    def _is_misspelt(self, role: str) -> bool:
        near = difflib.get_close_matches(role.lower(), self.roles, cutoff=0.8)
        return role not in self.roles and bool(near)

    def read(self, folder: Path = Path()) -> Dataset:
        others = [name for name in self.columns if name not in self.roles]
        outcomes = {f"outcome{k}": name for k, name in enumerate(others)}
        extra = {role: Column(self.columns[name]) for role, name in outcomes.items()}
        with opened(folder / self.path, self) as table:
            self._load(table, extra)
            rounds = "data"
            if "time" in table.columns:
                table.rows("CREATE TABLE rounds AS FROM data ORDER BY time, place")
                rounds = "rounds"
            found = table.arrays(f"SELECT {', '.join(['value', 'price', *outcomes])} FROM {rounds}")
            segment_names, segments = segmented(table, rounds)
            times, origin = self._clock(table, rounds)
        values = Recorded(
            values=found["value"][:, None],
            competing_bids=found["price"],
            outcomes={name: found[role] for role, name in outcomes.items()} or None,
            segments=segments,
            segment_names=tuple(segment_names),
            times=times,
            resample=self.resample,
        )
        return Dataset.of(table, values, None, {}, origin)
