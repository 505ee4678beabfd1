import math

import numpy as np

from bidsim.agents.first_price.learner import HAN_CENSORED, GridLearner
from bidsim.protocol.bidder import Auction, Feedback, Outcome, Setting
from bidsim.protocol.book import TOLERANCE
from bidsim.protocol.plugin import Positive
from bidsim.protocol.weights import largest


class MSE(GridLearner):
    """Monotone successive elimination: the lowest bid that is not yet ruled out.

    Under winning-price feedback a bid reveals how every higher bid would have done. She rules out a
    bid once its surplus (value − b) × (win rate + γ / √n) is below another's (value − b) ×
    (win rate − γ / √n), and with it all lower bids at all higher values. `mirror=True` is for
    own-price feedback, which reveals the lower bids: she plays the highest survivor instead.

    γ is `confidence`: 1 by default, and Hoeffding's √(ln(2KT²) / 2) under `theory=True`, on a
    `grid` of K = ⌈√T⌉ bids. Unlike the paper she keeps only each value's extreme survivor, which
    makes a round cost O(K), and scales the intervals by the surplus at stake.
    """

    one_slot = True
    guarantee = "Regret O(√T log² T) against i.i.d. rivals, for exchangeable values"
    source = HAN_CENSORED

    mirror: bool = False
    confidence: Positive | None = None
    theory: bool = False
    _direction: int = 1  # in which the played bid moves as others are ruled out

    @property
    def feedback(self) -> Feedback:  # type: ignore[override]
        return "own_price" if self.mirror else "winning_price"

    def start(self, setting: Setting) -> None:
        super().start(setting)
        steps = self._steps
        hoeffding = math.sqrt(math.log(2 * steps * setting.horizon**2) / 2)
        self.width = self.confidence or (hoeffding if self.theory else 1.0)
        self._direction = -1 if self.mirror else 1
        # By cell of values: its lowest value in steps, the highest step under that, and her bid.
        self.values = self.reserve_step + np.arange(self._bins + 1) * self.steps_per_bin
        self.highest = np.minimum(self.values, self._top_step).astype(np.int64)
        self.survivors = self.highest.copy() if self.mirror else np.zeros_like(self.highest)
        self.counts, self.wins, self.floors = np.zeros((3, steps + 1))

    def bound(self, k: int, width: float) -> float:
        """A confidence bound on step k's chance of winning; enormous while it is unobserved."""
        root = 1 / math.sqrt(max(self.counts[k], 1e-12))
        return float((self.wins[k] * root + width) * root)

    def unpaced_bid(self, auction: Auction) -> float:
        cell = int(self.scaled(auction.value) * self._bins * (1 + TOLERANCE))
        survivors, floors, direction = self.survivors, self.floors, self._direction
        k, value = survivors[cell], self.values[cell]
        first, end = (k, self.highest[cell] + 1) if direction > 0 else (0, k + 1)
        for j in range(first, end):
            floors[j] = (value - j) * self.bound(j, -self.width)
        assured = largest(floors[first:end])
        while (value - k) * self.bound(k, self.width) < assured:
            k += direction
        # The best bid rises with the value, so the same bids are out at the values beyond.
        while 0 <= cell <= self._bins and (k - survivors[cell]) * direction > 0:
            survivors[cell] = k
            cell += direction
        return self.at_least_reserve(self.amount(k), auction.value)

    def observe(self, outcome: Outcome) -> None:
        # Only bids that either result would reveal are counted. The others would be biased.
        if self._direction > 0:
            first, end = self.step_above(outcome.bid), self._steps + 1
        else:
            first, end = 0, self.step_below(outcome.bid) + 1
        counts, wins, cheapest = self.counts, self.wins, self.cheapest_win(outcome)
        for j in range(max(first, self.step_above(self.higher_reserve)), end):
            counts[j] += 1
            wins[j] += j >= cheapest
