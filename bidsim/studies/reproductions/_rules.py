"""Bidders that serve only as controls and adversaries."""

import numpy as np

from bidsim.agents.fixed_multiplier import FixedMultiplier
from bidsim.protocol.bidder import Auction, Bidder, Outcome, Setting

_CELLS = 16


class RandomShare(Bidder):
    """Bids a share of her value that is drawn afresh, uniformly, in each auction."""

    kind = ""

    def start(self, setting: Setting) -> None:
        self.rng = setting.generator()

    def bid(self, auction: Auction) -> float:
        return self.rng.random() * auction.value


class Adversary(Bidder):
    """Knows the learner's value v, in [0, 1], and watches her bids.

    Where her last bid near v was under v / 2 he bids just that, so she loses. Otherwise he bids
    v / 10, so she overpays. Only a learner who is hard to predict can keep up with hindsight.
    """

    kind = ""
    feedback = "full"

    def start(self, setting: Setting) -> None:
        self.shares = np.zeros(_CELLS + 1)

    def bid(self, auction: Auction) -> float:
        return auction.value * (0.5 if self.shares[int(auction.value * _CELLS)] < 0.5 else 0.1)

    def learn(self, outcome: Outcome) -> None:
        self.shares[int(outcome.value * _CELLS)] = outcome.threshold / outcome.value


# Each control, by the name that a claim shows.
RANDOM = "bids a random share of her value", RandomShare()
SHADING = "bids 1% of her value", FixedMultiplier(multiplier=0.01)
TRUTHFUL = "bids her value until the budget is gone", FixedMultiplier()
