"""The terms on which each bidder takes part: budget, flight, quality and ROI target."""

from collections.abc import Sequence

import numpy as np

from bidsim.market.timeline import Timeline
from bidsim.protocol.bidder import Bidder
from bidsim.protocol.errors import InputError
from bidsim.protocol.plugin import Floats, Ints

MAX_ACCOUNTS = 20_000_000  # budget periods × bidders


class Campaigns:
    """The bidders' parameters as arrays, on one run's timeline."""

    def __init__(
        self, bidders: Sequence[Bidder], timeline: Timeline, period: float | str | None
    ) -> None:
        self.qualities = np.array([bidder.quality for bidder in bidders])
        self.roi_targets = np.array([roi_target(bidder) for bidder in bidders])
        self.flights = np.zeros((2, len(bidders)), np.int64)  # first round; round after the last
        self.flights[1] = timeline.rounds
        self.all_in_flight = True
        for i, bidder in enumerate(bidders):
            if bidder.flight_start or bidder.flight_end is not None:
                self.flights[:, i] = _flight(bidder, timeline)
                self.all_in_flight = False

        self.period_times: Floats = np.zeros(1)
        firsts: Ints = np.zeros(1, np.int64)
        if period is not None:
            self.period_times, firsts = timeline.every(period)
        if len(firsts) * len(bidders) > MAX_ACCOUNTS:
            raise InputError(
                f"{len(firsts):,} budget periods for {len(bidders):,} bidders are above the limit "
                f"of {MAX_ACCOUNTS:,} in all; lengthen the period"
            )
        self.bounds = np.append(firsts, timeline.rounds)  # of the periods, in rounds

        # By period and bidder.
        low, high = self.bounds[:-1, None], self.bounds[1:, None]
        self.first_rounds = np.minimum(np.maximum(self.flights[0], low), high)
        self.end_rounds = np.minimum(np.maximum(self.flights[1], self.first_rounds), high)
        rounds = self.end_rounds - self.first_rounds
        self.budgets = np.empty(rounds.shape)
        self.budgets[:] = [np.inf if each.budget is None else each.budget for each in bidders]
        for i, bidder in enumerate(bidders):
            if bidder.budget_per_round is not None:
                self.budgets[:, i] = bidder.budget_per_round * np.maximum(rounds[:, i], 1)
        if not (self.budgets >= 0).all():
            raise InputError("a bidder's budget was set to a negative number or NaN")


def roi_target(bidder: Bidder) -> float:
    return bidder.roi_target or 1 / (bidder.cpa_target or 1.0)


def _flight(bidder: Bidder, timeline: Timeline) -> tuple[int, int]:
    start, end = bidder.flight_start, bidder.flight_end
    if end is None:
        return timeline.round_of(start), timeline.rounds
    if timeline.time_of(end) < timeline.time_of(start):
        raise InputError(f"a flight ends at {end!r}, before it starts at {start!r}")
    return timeline.round_of(start), timeline.round_of(end)
