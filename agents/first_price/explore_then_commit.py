import math

import numpy as np

from bidsim.agents.first_price.learner import HAN_CENSORED, GridLearner
from bidsim.protocol.bidder import Auction, Outcome, Setting
from bidsim.protocol.plugin import Count


class ExploreThenCommit(GridLearner):
    """Watches the winning prices without bidding, then best-responds to them for ever.

    After `exploration` auctions she bids the b that maximises (value − b) × Ĝ(b), where Ĝ is the
    distribution of the prices that she saw, on a `grid` of ⌈√T⌉ bids. T is the number of auctions
    that she expects. `theory=True` explores for T^(2/3) of them, and the default for half as many.
    """

    feedback = "winning_price"
    one_slot = True
    guarantee = "Regret O(T^(2/3)) against i.i.d. rivals"
    source = HAN_CENSORED

    exploration: Count | None = None
    theory: bool = False

    def start(self, setting: Setting) -> None:
        super().start(setting)
        share = 1.0 if self.theory else 0.5
        self.unexplored = self.exploration or math.ceil(share * setting.horizon ** (2 / 3))
        self.wins = np.zeros(self._steps)

    def unpaced_bid(self, auction: Auction) -> float:
        if self.unexplored > 0:
            return 0.0
        return self.best_bid(self.wins, auction.value)

    def observe(self, outcome: Outcome) -> None:
        if self.unexplored > 0:
            self.unexplored -= 1
            wins = self.wins
            for k in range(self.cheapest_win(outcome), self._steps):
                wins[k] += 1
