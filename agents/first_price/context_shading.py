import numpy as np

from bidsim.agents.first_price.learner import HAN_ADVERSARIAL, GridLearner, lost_tie
from bidsim.protocol.bidder import Auction, Outcome, Setting, in_slot
from bidsim.protocol.plugin import NonNegative


class ContextShading(GridLearner):
    """Learns the rival bids of each segment, and best-responds to those of the auction at hand.

    For each segment and each of the ⌈√T⌉ bids on her `grid`, she adds up the clicks that it would
    have won and what it would have paid. At first price her bid then maximises (value − b) × Ĝ(b),
    with Ĝ the segment's past rival bids. So that a rare segment can borrow from the others, the
    average over all segments counts as `prior` more of its auctions. The paper's baseline predicts
    the rival bid from side information; here the segment is that information.
    """

    feedback = "full"
    source = f"After a baseline of {HAN_ADVERSARIAL}"

    prior: NonNegative = 5.0

    def start(self, setting: Setting) -> None:
        super().start(setting)
        self.offers = self.origin + np.arange(self._steps + 1) / self._steps * self.grid_span
        self.offers[0] = 0.0
        self.clicks, self.payments = np.zeros((2, setting.segments, self._steps + 1))
        self.all_clicks, self.all_payments = np.zeros((2, self._steps + 1))
        self.seen = 0.0

    def unpaced_bid(self, auction: Auction) -> float:
        clicks, payments = self.clicks[auction.segment], self.payments[auction.segment]
        value, weight = auction.value / self.target, self.prior / max(self.seen, 1.0)
        best, most = 0, 0.0
        for k in range(self.step_above(self.higher_reserve), self.step_below(value) + 1):
            pooled = value * self.all_clicks[k] - self.all_payments[k]
            surplus = value * clicks[k] - payments[k] + weight * pooled
            if surplus > most:
                best, most = k, surplus
        return self.at_least_reserve(self.amount(best), auction.value)

    def observe(self, outcome: Outcome) -> None:
        clicks, payments = self.clicks[outcome.segment], self.payments[outcome.segment]
        offers, all_clicks, all_payments = self.offers, self.all_clicks, self.all_payments
        self.seen += 1
        beaten = lost_tie(outcome)
        for slot in range(outcome.slots):
            quote = outcome.quotes[slot]
            if quote.threshold <= offers[-1]:
                for k in range(len(offers)):
                    gained, paid = in_slot(quote, offers[k] if offers[k] > beaten else 0.0)
                    clicks[k] += gained
                    payments[k] += paid
                    all_clicks[k] += gained
                    all_payments[k] += paid
