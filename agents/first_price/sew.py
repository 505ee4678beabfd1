import math

import numpy as np

from bidsim.agents.first_price import tree
from bidsim.agents.first_price.learner import HAN_ADVERSARIAL, BidLearner
from bidsim.protocol.bidder import Auction, Outcome, Setting
from bidsim.protocol.plugin import Positive

_CELLS = 4  # at the root: enough for bid functions of slope at most 1


class SEW(BidLearner):
    """Successive exponential weighting: she competes with every 1-Lipschitz bid function.

    It is the efficient form of chained exponential weighting (ChEW). Each of ⌊log₂ √T⌋ `levels`
    halves both the cells of values and the overlapping ranges of bids. In her value's cell, a range
    chooses by exponential weights between its three half-ranges and its own top bid. She draws her
    bid from the root down, never above her value, and afterwards credits every range with its
    expected surplus. A round costs O(√T), and she stores at most 8T numbers. The default number of
    levels stops growing at 10, which is 64 MiB.

    At level ℓ, from 0, a cell with n visits learns at the rate c √(2^ℓ / n), where c is
    `learning_rate`. `theory=True` takes c = √(ln 4) and caps the rate at ¼. The default is
    unproved: c = 10, and a visit counts as (value / `max_value`)², without which she learns next to
    nothing on heavy-tailed values. Beyond the paper, she prices other bids by the market's own rule
    and slots. `expected_utility` adds up what her draws were expected to earn.
    """

    feedback = "full"
    guarantee = "Regret O(√T log T) against 1-Lipschitz bid functions, on any input"
    source = HAN_ADVERSARIAL

    levels: tree.Depth | None = None
    learning_rate: Positive | None = None
    theory: bool = False
    _depth: int = 0

    def start(self, setting: Setting) -> None:
        super().start(setting)
        natural = min(int(math.log2(setting.horizon) / 2), tree.DEFAULT_DEPTH_LIMIT)
        self._depth = self.levels or max(natural, 1)
        self.rate = self.learning_rate or (tree.PROVABLE_RATE if self.theory else 10.0)
        self.cap = tree.PROVABLE_CAP if self.theory else math.inf
        self.provable = self.theory
        self.leads = np.zeros(tree.tree_size(self._depth, _CELLS))
        self.work = tree.workspace(self._depth)
        self.rng = setting.generator()
        self.expected_utility = 0.0

    def experts(self, value: float) -> tree.Tree:
        visit = tree.visit(self.provable, value)
        return tree.Tree(self.leads, self._depth, _CELLS, self.rate, self.cap, visit)

    def unpaced_bid(self, auction: Auction) -> float:
        value = self.scaled(auction.value)
        bid = tree.descend(self.experts(value), value, self.rng.random())
        return self.unscaled(min(bid, self.highest_bid(value)))

    def observe(self, outcome: Outcome) -> None:
        value, most = self.scaled(outcome.value), self.unit * self.top_clicks
        gain, safe = (self.scaled_reserve + value) / self.top_clicks, self.highest_bid(value)
        payoff = tree.Payoff(gain, 1 / most, safe, self.unit, self.least_bid)
        reward = tree.update(self.experts(value), value, payoff, outcome, self.work)
        self.expected_utility += most * reward
