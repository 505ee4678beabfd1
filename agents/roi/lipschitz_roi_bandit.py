import math

import numpy as np

from bidsim.agents.first_price.tree import Payoff
from bidsim.agents.roi.primal_dual import PrimalDual
from bidsim.protocol.bidder import Outcome, Setting
from bidsim.protocol.plugin import Floats
from bidsim.protocol.weights import draw

_TOKEN = 2.0**-30  # her lowest bid: a zero would abstain, and lose even to no rival at all


class LipschitzROIBandit(PrimalDual):
    """`LipschitzROI` for a market that reveals only what she won and paid.

    The prices, the safe bid and the exact constraints are the same. In place of the tree, each of
    ⌈T^(1/4)⌉ × `lipschitz` cells of values runs EXP3 with implicit exploration over ⌈T^(1/4)⌉ + 1
    even bids up to `max_bid`, by default her top value / `roi_target`. Its rate is
    √(cells × ln(bids × T) / (bids × T)), times `learning_rate` if that is given, and 1 / T of the
    weight is shared out afresh each round. No learner's regret can beat T^(2/3) here, and hers
    falls slowly.

    `theory=True` is as for `LipschitzROI`, and measures losses against the largest reward range so
    far; the default measures them against the most that the round could have earned. Her lowest
    bid is a token amount where the paper's is zero, since here a zero bid abstains. Under a
    reserve, her bids start there.
    """

    guarantee = "Exact budget and ROI; regret Õ(T^(3/4)) against the same mixtures"

    _played: int = 0

    def start(self, setting: Setting) -> None:
        super().start(setting)
        rounds = max(setting.horizon, 2.0)
        steps = math.ceil(rounds**0.25)
        cells, bids = math.ceil(self.lipschitz * steps), math.ceil(steps / min(self.reach, 1)) + 1
        self.chances = np.full((2, cells, bids), 1 / bids)
        provable = math.sqrt(cells * math.log(bids * rounds) / (bids * rounds))
        self.rate = provable * (self.learning_rate or 1.0)
        self.refresh = 1 / rounds

    def row(self, value: float) -> Floats:
        cells = self.chances.shape[1]
        chances: Floats = self.chances[int(self.recovering), min(int(value * cells), cells - 1)]
        return chances

    def choose(self, value: float, payoff: Payoff) -> float:
        chances = self.row(value)
        self._played = draw(chances, self.rng.random())
        return max(self._played / (len(chances) - 1), _TOKEN)

    def teach(self, value: float, payoff: Payoff, outcome: Outcome) -> None:
        chances, span = self.row(value), max(self.at_stake(payoff), 1e-300)
        if self.provable:
            span = self.reach if self.recovering else self.reward_range
        loss = 1 - (payoff.gain * outcome.clicks - payoff.cost * outcome.payment) / span
        chances[self._played] *= math.exp(
            -self.rate * loss / (chances[self._played] + self.rate / 2)
        )
        total = 0.0
        for k in range(len(chances)):
            total += chances[k]
        for k in range(len(chances)):
            chances[k] = chances[k] * ((1 - self.refresh) / total) + self.refresh / len(chances)
