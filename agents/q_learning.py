import math
from typing import Annotated

import numpy as np
import pydantic

from bidsim.agents.bid_range import RangedBidder
from bidsim.protocol.bidder import Auction, Outcome, Setting
from bidsim.protocol.plugin import NonNegative, Share


class QLearning(RangedBidder):
    """ε-greedy Q-learning over multipliers, without states, as in studies of tacit collusion.

    Her `arms` multipliers are evenly spaced between 0 and 1, without the ends. In her t-th auction
    she plays one at random with chance `exploration` × exp(−`decay` × t), and otherwise the one
    with the highest Q, ties low. Then Q ← Q + `learning_rate` × (utility + `discount` × max Q − Q)
    for the one that she played. Every Q starts at what winning for free for ever would be worth.

    The defaults follow Banchio and Skrzypacz, "Artificial Intelligence and Auction Design", whose
    bidders have one constant value and no budget. They may need 500,000 auctions to settle.
    Given a budget, she never bids more than a pacer would. Under a reserve, her bids are
    spaced between it and her value, and her Qs start at what winning at that price would be worth.
    """

    traits = ("common_name",)
    kind = "q_learning"
    tolerates_delay = False
    source = "Banchio and Skrzypacz"

    arms: Annotated[int, pydantic.Field(ge=2, le=10_000)] = 19
    learning_rate: Annotated[float, pydantic.Field(gt=0, le=1)] = 0.05
    discount: Annotated[float, pydantic.Field(ge=0, lt=1)] = 0.99
    exploration: Share = 0.025
    decay: NonNegative = 0.0002
    _played: int = 0

    def start(self, setting: Setting) -> None:
        self.start_pacing(setting)
        self.start_range(setting)
        self.rng = setting.generator()
        self.multipliers = np.arange(1, self.arms + 1) / (self.arms + 1)
        margin = max(setting.max_value - self.least_value, 0.0)
        top_utility = margin * setting.clicks / self.target
        self.q = np.full(self.arms, top_utility / (1 - self.discount))
        self.epsilon, self.cooling = self.exploration, math.exp(-self.decay)
        self.multiplier, self.multiplier_unit = math.nan, 1 / self.target

    def bid(self, auction: Auction) -> float:
        self.follow_reserve(auction.reserve)
        if self.rng.random() < self.epsilon:
            self._played = int(self.rng.random() * self.arms)
        else:
            self._played = int(self.q.argmax())
        # Arithmetic on numbers next to zero is slow, and such a chance never comes up.
        self.epsilon = self.epsilon * self.cooling if self.epsilon > 1e-30 else 0.0
        chosen = self.over_reserve(self.multipliers[self._played], 1.0, auction.value)
        self.multiplier = min(chosen, self.affordable)
        return self.multiplier * (auction.value / self.target)

    def learn(self, outcome: Outcome) -> None:
        if outcome.value >= self.least_value:
            utility = outcome.clicks * outcome.value / self.target - outcome.payment
            estimate = utility + self.discount * self.q.max()
            self.q[self._played] += self.learning_rate * (estimate - self.q[self._played])
        self.pace(outcome)
