"""What a run records on the way: some auctions in detail, and each bidder's path."""

import functools
from typing import Any, Literal

import numpy as np

from bidsim.compiler.native import opener
from bidsim.compiler.records import record_class, regrown
from bidsim.market.engine.state import EngineState, MechanismState, Sale
from bidsim.market.timeline import Timeline
from bidsim.protocol.errors import InputError
from bidsim.protocol.plugin import Floats, Ints

MAX_TRACED_SALES = 50_000_000
_USUAL_POINTS = 200
_PATH_CELLS = 2**17  # points × bidders, for a thinned trace
_FULL_PATH_CELLS = 2**25

# So many evenly spaced rounds; all of them; or all the auctions, with the usual paths.
TraceLength = int | Literal["full", "auctions"]

_open_number: Any = opener(record_class("Number", {"value": float}))


def trace_auction(state: EngineState, mechanism: MechanismState) -> None:
    """Record the auction just held, each bidder's totals after it, or both, as the marks say."""
    trace, now = state.trace, state.auction.round
    if now == trace.sale_marks[trace.sale_mark]:
        trace.sale_mark += 1
        for slot in range(len(mechanism.click_rates)):
            sale, k = trace.sales[trace.sale_count + slot], mechanism.winners[slot]
            sale.round, sale.slot, sale.winner = now, slot, k
            if k >= 0:
                entry = state.entries[k]
                sale.winner, sale.value, sale.bid = entry.bidder, entry.value, entry.bid
                sale.clicks, sale.payment = entry.clicks, entry.payment
                sale.price = mechanism.prices[slot]
            else:
                sale.value = sale.bid = sale.clicks = sale.payment = sale.price = 0.0
        trace.sale_count += state.auction.slots
    mark, paths = trace.path_mark, trace.paths
    if now == trace.path_marks[mark]:
        trace.path_mark += 1
        trace.path_clicks[mark] = trace.total_clicks
        for i in range(state.bidder_count):
            account, address = state.accounts[i], state.roles[i].multiplier_address
            spend = min(account.spend + account.pending, account.budget)
            paths[0, mark, i] = account.earlier_spend + spend
            paths[1, mark, i] = account.earlier_value + account.value
            paths[2, mark, i] = _open_number(address, 0).value if address else np.nan
    trace.next_mark = min(trace.sale_marks[trace.sale_mark], trace.path_marks[trace.path_mark])


class Tracer:
    """Lays out what `trace_auction` writes to. With very many bidders the paths have fewer points
    than were asked for."""

    def __init__(self, state: EngineState, rounds: int, length: TraceLength, slots: int) -> None:
        if length in ("full", "auctions"):
            count, points = rounds, rounds if length == "full" else _USUAL_POINTS
        elif isinstance(length, int | np.integer) and length > 0:
            count, points = min(length, rounds), length
        else:
            raise InputError(
                f'trace must be a positive number of rounds, "full" or "auctions", not {length!r}'
            )
        if count > MAX_TRACED_SALES:
            raise InputError(f"a trace holds at most {MAX_TRACED_SALES:,} rounds; thin it")
        cells = _PATH_CELLS if length != "full" and points <= _USUAL_POINTS else _FULL_PATH_CELLS
        is_usual, most = points == _USUAL_POINTS, max(cells // state.bidder_count, 12)
        points = min(points, rounds, most)
        self._state = trace = state.trace
        trace.sale_marks = _marks(rounds, count, length == _USUAL_POINTS)
        trace.path_marks = _marks(rounds, points, is_usual)
        points = len(trace.path_marks) - 1
        trace.paths, trace.path_clicks = np.empty((3, points, state.bidder_count)), np.empty(points)
        trace.sales = Sale(count * slots)
        self.rounds: Ints = trace.path_marks[:-1]
        self.records = [trace.paths, trace.path_clicks, trace.sales._cells]

    def make_room(self, slots: int) -> None:
        """For the sales still to come, under a mechanism with so many slots."""
        trace = self._state
        room = (len(trace.sale_marks) - trace.sale_mark) * slots
        if room - slots > MAX_TRACED_SALES:
            raise InputError(f"a trace holds at most {MAX_TRACED_SALES:,} rounds × slots; thin it")
        trace.sales = regrown(trace.sales, 0, trace.sale_count, room)
        self.records[-1] = trace.sales._cells

    def recorded(self, copy: bool) -> tuple[Floats, Floats, Floats]:
        """The paths, the clicks and the sales' cells. A `copy` outlasts the engine's next run."""
        paths, clicks, sales = self.records
        sales = sales[:, : self._state.sale_count]
        return (paths.copy(), clicks.copy(), sales.copy()) if copy else (paths, clicks, sales)


class Trace:
    """Paths with a row for each of `rounds`, as they stood after it, and a column for each bidder.

    `spend` and `value` are so far, over all periods, and `clicks` those of all bidders together.
    """

    def __init__(
        self,
        timeline: Timeline,
        rounds: Ints,
        records: tuple[Floats, Floats, Floats],
        pacing: Any,
        units: tuple[Floats, Floats],
    ) -> None:
        self._timeline, self.rounds, self._pacing = timeline, rounds, pacing
        self._units, self._shares_while_pacing = units
        paths, self.clicks, self._sales = records
        self.spend, self.value, self._traced = paths[0], paths[1], paths[2]

    @functools.cached_property
    def sales(self) -> dict[str, Any]:
        """Each field of `Sale`, for the slots of the traced auctions."""
        fields = zip(Sale._kinds.items(), self._sales, strict=True)
        return {name: cells.view(kind) for (name, kind), cells in fields}

    def time_of(self, rounds: Ints) -> Floats:
        times = self._timeline.times
        return rounds.astype(np.float64) if times is None else times[rounds]

    @property
    def times(self) -> Floats:
        return self.time_of(self.rounds)

    @property
    def multipliers(self) -> Floats:
        """Each bidder's bid / value, whatever her ROI target; NaN if she keeps no multiplier."""
        paced = np.where(self._traced > 0, self._shares_while_pacing, 1) / (1 + self._traced)
        return np.asarray(self._units * np.where(self._pacing, paced, self._traced))

    @property
    def multiplier_units(self) -> Floats:
        """By bidder: her bid / value when she does not shade. For a pacer it is 1 / ROI target."""
        return self._units

    @property
    def pacing_multipliers(self) -> Floats:
        """The same as μ, where she bids value / (1 + μ), before a generalised pacer holds back."""
        with np.errstate(divide="ignore"):
            own = np.where(self._pacing, self._traced, 1 / self._traced - 1)
        return np.asarray(np.where(self._units == 1, own, (1 + own) / self._units - 1))


@functools.lru_cache(maxsize=2)
def _marks(rounds: int, count: int, is_usual: bool) -> Ints:
    """`count` evenly spaced rounds that end with the last, and then one that never comes.

    The usual ones begin with the first round and take a prime number of steps, if need be fewer.
    Otherwise they could all fall at one point of a budget period or a season.
    """
    marks: Ints
    if is_usual and count < rounds:
        steps = next(k for k in range(count - 1, 1, -1) if all(k % d for d in range(2, k)))
        marks = np.rint(np.arange(steps + 2) * ((rounds - 1) / steps)).astype(np.int64)
    else:
        marks = np.ceil(np.arange(1, count + 2) * (rounds / count) - 1e-6).astype(np.int64) - 1
    marks[-2:] = rounds - 1, rounds
    marks.flags.writeable = False
    return marks
