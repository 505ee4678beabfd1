import math
from typing import Annotated

import numpy as np
import pydantic

from bidsim.agents.bid_range import RangedBidder
from bidsim.protocol.bidder import Auction, Outcome, Setting
from bidsim.protocol.plugin import Positive


class BudgetedBandit(RangedBidder):
    """A primal-dual bandit over multipliers, for a utility maximiser who sees only her own wins.

    The price μ of her budget is a pacer's. An arm is one of `arms` even steps up to 1, and she bids
    that share of value / (1 + μ). Its reward is the Lagrangian, value won − (1 + μ) × payment. She
    plays the arm with the highest mean reward + `confidence` × s × √(ln t / plays), where t counts
    her auctions and s is the root mean square of all her rewards. Under a reserve, the steps
    start from it, and not from zero. In a truthful auction she takes the top one.

    She cannot shade by less than one step. With values of 1 and 20,000 rounds at first price, she
    earns 53% of the best against U(0.9, 1) and nothing against U(0.95, 1). With `arms=50` she earns
    about 95% against both, but has more to explore.

    This is the primal-dual scheme of bandits with knapsacks (Badanidiyuru, Kleinberg and Slivkins),
    with UCB as the primal learner. The constants and the dual are ours, so their bounds do not
    cover it.
    """

    traits = ("common_name",)
    tolerates_delay = False
    source = "After Badanidiyuru, Kleinberg and Slivkins"

    arms: Annotated[int, pydantic.Field(ge=2, le=10_000)] = 12
    confidence: Positive = 0.25
    _played: int = 0

    def start(self, setting: Setting) -> None:
        self.start_pacing(setting)
        self.start_range(setting)
        self.plays, self.means = np.zeros((2, self.arms))
        self.widths = np.full(self.arms, math.inf)  # 1 / √plays
        # One imagined reward of the largest size keeps her exploring until she has won something.
        self.auctions = 2.0
        margin = setting.max_value - self.least_value
        self.squares = (margin * setting.clicks / self.target) ** 2
        self.multiplier, self.multiplier_unit = math.nan, 1 / self.target

    def bid(self, auction: Auction) -> float:
        self.follow_reserve(auction.reserve)
        if auction.truthful:
            self.multiplier = self.affordable
            return self.multiplier * (auction.value / self.target)
        bonus = self.confidence * math.sqrt(self.squares / self.auctions * math.log(self.auctions))
        highest = -math.inf
        for arm in range(self.arms):
            bound = self.means[arm] + bonus * self.widths[arm]
            if bound >= highest:
                self._played, highest = arm, bound
        share = (self._played + 1) / self.arms
        self.multiplier = self.over_reserve(share, self.affordable, auction.value)
        return self.multiplier * (auction.value / self.target)

    def learn(self, outcome: Outcome) -> None:
        if self.affordable > 0 and outcome.value >= self.least_value and not outcome.truthful:
            arm = self._played
            reward = (
                outcome.clicks * outcome.value / self.target - outcome.payment / self.affordable
            )
            self.auctions += 1
            self.squares += reward * reward
            self.plays[arm] += 1
            self.means[arm] += (reward - self.means[arm]) / self.plays[arm]
            self.widths[arm] = 1 / math.sqrt(self.plays[arm])
        self.pace(outcome)
