from bidsim.agents.first_price.learner import BidLearner
from bidsim.protocol.bidder import Auction, Outcome, Setting


class AppNexus(BidLearner):
    """A rule of thumb: bid 80% of the value, then less after each win and more after each loss.

    A win takes off 10 points until she has lost once, and 4 from then on. A loss adds 8, or 10 if
    it follows another. The share stays between 0 and 99%. The white paper gives the 8 points for
    the first loss only; we use them for every loss that follows a win. Under a reserve, the share
    is of her margin over it.
    """

    kind = "appnexus"
    source = "AppNexus white paper, 2018"

    def start(self, setting: Setting) -> None:
        super().start(setting)
        self.percent = 80.0  # whole percents add up without rounding
        self.multiplier, self.multiplier_unit = min(0.8, self.affordable), 1 / self.target
        self.has_lost = self.just_lost = False
        self.knows_truthful = False  # the rule is the same in any auction

    def unpaced_bid(self, auction: Auction) -> float:
        multiplier = self.over_reserve(self.percent / 100, 1.0, auction.value)
        return multiplier * (auction.value / self.target)

    def observe(self, outcome: Outcome) -> None:
        if outcome.value < self.least_value:
            return
        if outcome.won:
            self.percent = max(self.percent - (4 if self.has_lost else 10), 0.0)
        else:
            self.percent = min(self.percent + (10 if self.just_lost else 8), 99.0)
            self.has_lost = True
        self.just_lost = not outcome.won
        multiplier = self.over_reserve(self.percent / 100, 1.0, outcome.value)
        self.multiplier = min(multiplier, self.affordable)
