"""What a run records on the way: some auctions in detail, and each bidder's path."""

import functools
from typing import Any, Literal

import numpy as np

from bidsim.compiler.records import column, regrown
from bidsim.market.engine.state import Desk, Sale
from bidsim.market.timeline import Timeline
from bidsim.protocol.errors import InputError
from bidsim.protocol.plugin import Floats, Ints

MAX_TRACED_SALES = 50_000_000
_PATH_CELLS = 2**17  # points × bidders, for a thinned trace
_FULL_PATH_CELLS = 2**25


class Trace:
    """Paths with a row for each of `rounds`, as they stood after it, and a column for each bidder.

    With very many bidders the paths have fewer points than were asked for.
    """

    def __init__(
        self, desk: Desk, timeline: Timeline, length: int | Literal["full"], pacing: Any
    ) -> None:
        if length != "full" and not (isinstance(length, int | np.integer) and length > 0):
            raise InputError(f'trace must be a positive number of rounds or "full", not {length!r}')
        rounds, bidders = timeline.rounds, desk.bidder_count
        count = rounds if length == "full" else min(length, rounds)
        if count > MAX_TRACED_SALES:
            raise InputError(f"a trace holds at most {MAX_TRACED_SALES:,} rounds; thin it")
        cells = _PATH_CELLS if length != "full" and length <= 200 else _FULL_PATH_CELLS
        points = min(count, max(cells // bidders, 10))
        self._timeline, self._pacing = timeline, pacing
        desk.sale_marks, desk.path_marks = _marks(rounds, count), _marks(rounds, points)
        desk.paths, desk.path_clicks = np.empty((3, points, bidders)), np.empty(points)
        self._sales = Sale(0)
        self.rounds: Ints = desk.path_marks[:-1]
        self.spend: Floats = desk.paths[0]  # so far, over all periods
        self.value: Floats = desk.paths[1]
        self.clicks: Floats = desk.path_clicks  # so far, of all bidders together
        self._traced: Floats = desk.paths[2]

    def fit_slots(self, desk: Desk) -> None:
        """Make room for the sales of a newly seated mechanism."""
        room = (len(desk.sale_marks) - desk.sale_mark) * len(desk.click_rates)
        desk.sales = self._sales = regrown(self._sales, 0, desk.sale_count, room)

    def close(self, desk: Desk) -> None:
        self.sales = {name: column(self._sales, name)[: desk.sale_count] for name in Sale._kinds}
        del self._sales

    def time_of(self, rounds: Ints) -> Floats:
        times = self._timeline.times
        return rounds.astype(np.float64) if times is None else times[rounds]

    @property
    def times(self) -> Floats:
        return self.time_of(self.rounds)

    @property
    def multipliers(self) -> Floats:
        """The share of her value that each bidder bids; NaN if she keeps no multiplier."""
        return np.where(self._pacing, 1 / (1 + self._traced), self._traced)

    @property
    def pacing_multipliers(self) -> Floats:
        """The same as μ, where she bids value / (1 + μ)."""
        with np.errstate(divide="ignore"):
            return np.where(self._pacing, self._traced, 1 / self._traced - 1)


@functools.lru_cache(maxsize=2)
def _marks(rounds: int, count: int) -> Ints:
    """`count` evenly spaced rounds that end with the last, and then one that never comes."""
    marks = np.ceil(np.arange(1, count + 2) * (rounds / count) - 1e-6).astype(np.int64) - 1
    marks[-2:] = rounds - 1, rounds
    marks.flags.writeable = False
    return marks
