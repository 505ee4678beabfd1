"""The budget's self-tuning dual update, for every bidder who paces."""

import math

from bidsim.protocol.bidder import Bidder, Clock, Gap, Outcome, Setting

_GAIN = 2.0  # over the spend so far, this is the step for each unit of money
_PRIOR = 2.0  # that spend starts at this many of her largest payments
_MEMORY = 4.0  # and stops counting at this many times √(a typical payment × the budget)
_LAG = 3.0  # it is at least this many times the spend that is planned while feedback is on its way
_SAVINGS = 4.0  # the level may pass its top by this many largest payments' steps
_TINY = 1e-300


class SelfTuning(Bidder):
    """Keeps `affordable`, the highest share of value / ROI target that her budget lets her bid.

    Call `start_pacing` from `start`, `pace` from `learn` and `renew_pacing` from `renew`. A class
    that defines `idle` also calls `pace_gap` from it.
    """

    kind = ""

    def start_pacing(self, setting: Setting, top: float = 1.0) -> None:
        """Start at a level at which she cannot overspend. `affordable` never passes `top`."""
        self.top_multiplier = top
        self._top_clicks = setting.clicks / setting.roi_target
        self._lag = _LAG * setting.delay
        self._paid = self._paid_squares = self._memory = self._top_value = self._missed = 0.0
        self._budget = self._money_left = self._plan_left = setting.budget
        self._first_round = 0.0
        safe = setting.budget / (setting.auctions * setting.max_value * self._top_clicks)
        self._level = self.affordable = min(safe, top)

    def renew_pacing(self, clock: Clock) -> None:
        """Open a new budget period, or follow a change of budget within one."""
        if clock.rounds_left == clock.rounds:
            self._first_round, self._missed = clock.round, 0.0
            self._money_left = self._plan_left = clock.budget
        elif max(self._budget, clock.budget) == math.inf:
            self._first_round = clock.round
            self._money_left = self._plan_left = clock.remaining
        else:
            self._money_left += clock.budget - self._budget
            self._plan_left = max(self._plan_left + clock.budget - self._budget, 0.0)
        if clock.budget != self._budget:  # what she has learned no longer holds
            self._memory = 0.0
        if self._level == 0:
            self._level = 0.01
        self._budget = clock.budget

    def pace_gap(self, gap: Gap) -> None:
        """Add the plan of missed rounds to that of her next auction."""
        self._missed += gap.planned

    def pace(self, outcome: Outcome) -> None:
        """Update `affordable` after an auction."""
        planned, payment = outcome.planned + self._missed, outcome.payment
        self._missed = 0.0
        money, plan = self._money_left, self._plan_left
        current = outcome.round >= self._first_round  # late feedback may be of the last period
        self._plan_left = plan_left = plan - (planned if current else 0.0)
        self._money_left = money_left = money - (payment if current else 0.0)
        ahead = max(money_left, 0.0) / max(plan_left, planned + _TINY)

        self._top_value = max(self._top_value, outcome.value * self._top_clicks)
        self._paid += payment
        self._paid_squares += payment * payment
        memory = self._memory
        if memory * memory * self._paid <= _MEMORY**2 * self._paid_squares * self._budget:
            self._memory = memory + payment
        largest = self._level * self._top_value
        scale = memory + _PRIOR * largest + _GAIN * self._lag * planned

        change = _GAIN * self.direction(planned * min(ahead, 4.0) - payment)
        span = 2 * max(scale, abs(change)) + _TINY
        level = self._level * (span + change) / (span - change)
        too_high = (self._level - self.top_multiplier) * scale > _SAVINGS * _GAIN * largest
        unlimited = self._budget == math.inf
        if money_left > 1e-9 * self._budget and not (too_high and change > 0):
            self._level = level
        self.affordable = min(self._level * ahead, self.top_multiplier)
        if unlimited:
            self._level = self.affordable = self.top_multiplier

    def direction(self, underspend: float) -> float:
        return underspend
