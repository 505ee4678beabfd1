"""The account that a bidder keeps of her ROI or CPA target, in order to reach it."""

import math

from bidsim.agents.self_tuning import SelfTuning
from bidsim.protocol.bidder import Auction, Clock, Conversions, Outcome, Setting

# These keep her answer to luck mild. If a bad start lowered her bids much, she would stop winning
# and never make up for it.
_PRIOR_CONVERSIONS = 60.0  # she trusts her predictions as much as this many drawn conversions
_LEAST_CONVERSIONS = 10.0  # that she counts on still getting
_MOST_MARGIN = 0.25
_BAD_LUCK = 3.0  # standard deviations of her conversions

_BEYOND_PAID = 1.25  # how far she may freely bid over the dearest price that she has paid
_CLIMB = 7.0  # beyond that, her log multiplier over her surplus as a share of the account's value


class TargetPacer(SelfTuning):
    """Counts her `surplus`: the value that she has won over her target, less her payments.

    With expected clicks each budget period must meet the target by itself. With drawn ones a
    period has too few conversions for that, so the account runs on. Conversions come late, so
    she counts predicted values, times `calibration`: the true over the predicted so far.
    """

    kind = ""
    objective = "value"

    calibration = _best_case = 1.0
    _won = _cost = _auctions_seen = _account_auctions = _account_start = 0.0
    _reported = _predicted = _conversion_value = _top_clicks = 0.0
    _dearest = 0.0  # the most that she has paid, as a multiple of value / target
    _has_target = _drawn = False

    def start_target(self, setting: Setting) -> None:
        self.multiplier_unit, self._drawn = 1 / setting.roi_target, setting.drawn
        self._has_target = self.roi_target is not None or self.cpa_target is not None
        self._account_auctions = setting.horizon if setting.drawn else setting.auctions
        self._top_clicks = setting.clicks
        if setting.drawn and setting.billing != "click":  # payments then tell no price per click
            self._dearest = math.inf

    def renew_target(self, clock: Clock) -> bool:
        """Returns whether a new account was opened."""
        opens = clock.rounds_left == clock.rounds and not self._drawn
        if opens:
            self._won = self._cost = self._auctions_seen = 0.0
            self._account_auctions, self._account_start = clock.auctions, clock.round
            self._dearest = 0.0  # or one day's race with a rival would set off the next day's
        return opens

    def break_even(self, auction: Auction) -> float:
        """The price per click that just meets her target, if her predictions are right."""
        if self._drawn and self._conversion_value == 0 and auction.pcvr > 0:
            self._conversion_value = auction.value / auction.pcvr
        return auction.value * self.multiplier_unit

    def within_surplus(self, bid: float, break_even: float) -> float:
        """`bid`, lowered until paying all of it keeps her target, unless clicks are drawn."""
        safe = self.calibration * break_even + max(self.surplus(), 0.0) / self._top_clicks
        return bid if self._drawn else min(bid, safe)

    def at_least_reserve(self, bid: float, break_even: float, reserve: float) -> float:
        """`bid`, raised to a reserve that only bad luck may have made look too high.

        Otherwise she would never win again, and so never find out.
        """
        is_worth_it = self._drawn & self._has_target & (reserve <= self._best_case * break_even)
        return max(bid, reserve) if is_worth_it else bid

    def count(self, outcome: Outcome) -> None:
        self._top_clicks = max(self._top_clicks, outcome.clicks)
        current = outcome.round >= self._account_start  # late feedback can be of an earlier one
        won = outcome.value * self.multiplier_unit * outcome.clicks
        if won > 0:
            self._dearest = max(self._dearest, outcome.payment / won)
        self._won += won if current else 0.0
        self._cost += outcome.payment if current else 0.0
        self._auctions_seen += 1.0 if current else 0.0

    def convert(self, report: Conversions) -> None:
        self._reported += report.value
        self._predicted += report.predicted_value
        if self._has_target and self._predicted > 0:
            prior = _PRIOR_CONVERSIONS * self._conversion_value
            self.calibration = (self._reported + prior) / (self._predicted + prior)
            error = math.sqrt(self._predicted * self._conversion_value) / (self._predicted + prior)
            self._best_case = max(min(self.calibration + _BAD_LUCK * error, 1.0), self.calibration)

    def surplus(self) -> float:
        luck = self._reported - self.calibration * self._predicted if self._drawn else 0.0
        return self.calibration * self._won + luck * self.multiplier_unit - self._cost

    def within_reach(self, multiplier: float) -> float:
        """`multiplier`, lowered so that it only creeps beyond the prices that she has paid.

        A higher bid costs her nothing there, but it raises her rivals' prices. Copies who raced
        up would spend each other's surplus, and the first to run out would never win again.
        """
        free = max(_BEYOND_PAID * self._dearest, self.calibration)
        if multiplier <= free:
            return multiplier
        saved = self.surplus() / (self.calibration * self._won) if self._won > 0 else 0.0
        passed = min(self._auctions_seen / self._account_auctions, 1.0)
        earned = self.calibration * math.exp(_CLIMB * min(saved, 1.0) * passed)
        return min(multiplier, max(free, earned))

    def margin(self) -> float:
        """With drawn clicks: the share of the value to come that she means to keep as surplus."""
        to_come = self.calibration * self._won * self.auctions_left() / max(self._auctions_seen, 1)
        to_come += _LEAST_CONVERSIONS * self._conversion_value * self.multiplier_unit
        wanted = -self.surplus() / to_come if to_come > 0 else 0.0
        return min(max(wanted, -_MOST_MARGIN), _MOST_MARGIN)

    def auctions_left(self) -> float:
        """Over which she can use up her surplus. Luck near the end must not swing her bids."""
        least = self._account_auctions * (0.1 if self._drawn else 0.01)
        return max(self._account_auctions - self._auctions_seen, least, 1.0)
