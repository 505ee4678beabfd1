import math

import numpy as np

from bidsim.agents.first_price.learner import CROSS_LEARNING, GridLearner
from bidsim.protocol.bidder import Auction, Outcome, Setting
from bidsim.protocol.plugin import Positive


class UCBCL(GridLearner):
    """UCB with cross-learning: whether a bid won tells its surplus at every value.

    On a `grid` of ⌈T^(1/3)⌉ bids she maximises (value − b) × min(1, win rate + γ / √plays). γ is
    `confidence`: 1 by default, and √(2 ln T) under `theory=True`. With several slots, a win counts
    as its share of the top slot's clicks.

    She needs room between her value and the rivals' bids: she tries each low bid many times, and
    has no bid within a step of her top value. With values of 1 and 20,000 rounds, she earns 78% of
    the best against U(0.8, 1), 10% against U(0.9, 1) and nothing against U(0.95, 1). A finer `grid`
    does not help. A `known_reserve` at or under the rivals' bids does.
    """

    kind = "ucb_cl"
    guarantee = "Regret Õ(T^(2/3)) against i.i.d. rivals"
    source = CROSS_LEARNING

    confidence: Positive | None = None
    theory: bool = False

    def natural_grid(self, auctions: float) -> float:
        return math.cbrt(auctions)

    def start(self, setting: Setting) -> None:
        super().start(setting)
        provable = math.sqrt(2 * math.log(setting.horizon))
        self.width = self.confidence or (provable if self.theory else 1.0)
        self.plays, self.wins = np.zeros((2, self._steps))
        self.chances = np.ones(self._steps)

    def unpaced_bid(self, auction: Auction) -> float:
        return self.best_bid(self.chances, auction.value)

    def observe(self, outcome: Outcome) -> None:
        k = self.step_below(outcome.bid)
        if k == self.step_above(outcome.bid):  # else her budget capped the bid between two steps
            self.plays[k] += 1
            self.wins[k] += outcome.clicks / self.top_clicks
            plays = self.plays[k]
            self.chances[k] = min(self.wins[k] / plays + self.width / math.sqrt(plays), 1.0)
