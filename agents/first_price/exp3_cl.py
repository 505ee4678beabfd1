import math

import numpy as np

from bidsim.agents.first_price.learner import CROSS_LEARNING, GridLearner
from bidsim.protocol.bidder import Auction, Outcome, Setting
from bidsim.protocol.errors import InputError
from bidsim.protocol.plugin import NonNegative, Positive
from bidsim.protocol.weights import draw, exponential_weights


class EXP3CL(GridLearner):
    """EXP3 with cross-learning, for rivals who follow no distribution and reveal nothing.

    She has a `grid` of K bids, and K bins of values. S estimates how often each bid would have won:
    a win adds 1 / P to that of the bid played. In the bin with midpoint v she draws the bid b with
    probability α + (1 − Kα) × softmax(β (v − b)⁺ S), and never bids above her value.

    - By default her values are i.i.d. from an unknown distribution. P is the probability with which
      she drew the bid, K = ⌈T^(1/4)⌉, α = (ln K / K²T)^(1/3) and β = √(α ln K / T).
    - `value_histogram` gives that distribution, as the weights of equal bins from 0 to `max_value`;
      `[1]` is uniform. P is then averaged over the values, K = ⌈T^(1/3)⌉ and α = β = √(ln K / KT).
    - `cross_learning=False` is for values that follow none: each bin runs its own EXP3, with
      K = ⌈T^(1/4)⌉ and α = β = √(ln K / T).

    β is multiplied by `boost`: 50 by default, and 1 under `theory=True`.
    """

    kind = "exp3_cl"
    tolerates_delay = False
    guarantee = "Regret Õ(T^(3/4)) against any rivals; Õ(T^(2/3)) for a known value distribution"
    source = CROSS_LEARNING

    value_histogram: tuple[NonNegative, ...] | None = None
    cross_learning: bool = True
    boost: Positive | None = None
    theory: bool = False
    _played: int = 0

    def validate(self) -> None:
        if self.value_histogram is not None and not sum(self.value_histogram) > 0:
            raise InputError("value_histogram needs a weight above zero")
        if self.value_histogram and not self.cross_learning:
            raise InputError("value_histogram is of use only with cross_learning")

    def natural_grid(self, auctions: float) -> float:
        return math.pow(auctions, 1 / 3 if self.value_histogram else 1 / 4)

    def start(self, setting: Setting) -> None:
        super().start(setting)
        steps, rounds, log = self._steps, setting.horizon, math.log(self._steps)
        self.bin_shares = np.zeros(0)
        if self.value_histogram:
            end = len(self.value_histogram)
            below = np.cumsum([0, *self.value_histogram]) / sum(self.value_histogram)
            edges = np.linspace(self.least_value / self.top_value * end, end, self._bins + 1)
            shares = np.diff(np.interp(edges, np.arange(end + 1), below))
            if shares.any():  # else it says nothing of the values over the reserve
                self.bin_shares = shares
            floor = rate = math.sqrt(log / (steps * rounds))
        elif self.cross_learning:
            floor = (log / (steps**2 * rounds)) ** (1 / 3)
            rate = math.sqrt(floor * log / rounds)
        else:
            floor = rate = math.sqrt(log / rounds)
        self.floor = min(floor, 1 / steps)
        self.rate = rate * (self.boost or (1.0 if self.theory else 50.0))
        self.wins = np.zeros((1 if self.cross_learning else self._bins, steps))
        self.scores, self.chances = np.zeros((2, steps))
        self.rng = setting.generator()

    def bin_of(self, value: float) -> int:
        return min(int(self.scaled(value) * self._bins), self._bins - 1)

    def weigh(self, cell: int) -> None:
        """Fill `chances` with the probability of each bid in one bin of values."""
        steps, scores, chances = self._steps, self.scores, self.chances
        wins = self.wins[cell % len(self.wins)]
        value = self.reserve_step + (cell + 0.5) * self.steps_per_bin
        for k in range(steps):
            scores[k] = max(value - k, 0.0) * wins[k]
        exponential_weights(scores, self.rate / self.steps_per_unit, chances)
        total = 0.0
        for k in range(steps):
            total += chances[k]
        for k in range(steps):
            chances[k] = self.floor + chances[k] * ((1 - steps * self.floor) / total)

    def unpaced_bid(self, auction: Auction) -> float:
        self.weigh(self.bin_of(auction.value))
        self._played = draw(self.chances, self.rng.random())
        bid = min(self.amount(self._played), auction.value / self.target)
        return self.at_least_reserve(bid, auction.value)

    def observe(self, outcome: Outcome) -> None:
        if outcome.won and self._played >= self.step_above(self.higher_reserve):
            chance = 0.0 if len(self.bin_shares) else self.chances[self._played]
            for cell in range(len(self.bin_shares)):
                self.weigh(cell)
                chance += self.bin_shares[cell] * self.chances[self._played]
            row = self.bin_of(outcome.value) % len(self.wins)
            self.wins[row, self._played] += outcome.clicks / self.top_clicks / chance
