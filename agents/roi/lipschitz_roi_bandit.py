import math

import numpy as np

from bidsim.agents.first_price.tree import Payoff
from bidsim.agents.roi.primal_dual import PrimalDual
from bidsim.protocol.bidder import Outcome, Setting
from bidsim.protocol.weights import draw

_TOKEN = 2.0**-30  # her lowest bid: a zero would abstain, and lose even to no rival at all
_NEWEST = 0.05  # the weight of the latest reward in a cell's mean
_LONGEST_STEP = 30.0  # a rare click can earn thousands of times what was expected


class LipschitzROIBandit(PrimalDual):
    """`LipschitzROI` for a market that reveals only what she won and paid.

    The prices, the safe bid and the exact constraints are the same. In place of the tree, each of
    ⌈T^(1/4)⌉ × `lipschitz` cells of values runs EXP3 with implicit exploration over ⌈T^(1/4)⌉ + 1
    even bids. Its rate is `learning_rate` × √(cells × ln(bids × T) / (bids × T)), and 1 / T of the
    weight is shared out afresh each round. No learner's regret can beat T^(2/3) here.

    `theory=True` is as for `LipschitzROI`. Her bids then span `max_bid`, `learning_rate` is 1, and
    losses are measured from the largest reward range so far. The default is unproved and learns
    far faster: her bids span the round's safe bid, `learning_rate` is 10, and each reward, as a
    share of the most that the round could have earned, is measured from its cell's recent mean.
    Her lowest bid is a token amount where the paper's is zero, since here a zero bid abstains.
    Under a reserve, her bids start there.
    """

    guarantee = "Exact budget and ROI; regret Õ(T^(3/4)) against the same mixtures"

    _played: int = 0

    def start(self, setting: Setting) -> None:
        super().start(setting)
        rounds = max(setting.horizon, 2.0)
        steps = math.ceil(rounds**0.25)
        cells = math.ceil(self.lipschitz * steps)
        bids = math.ceil(steps / min(self.reach, 1) if self.theory else steps) + 1
        self.chances = np.full((2, cells, bids), 1 / bids)
        self.mean_rewards = np.zeros((2, cells))
        provable = math.sqrt(cells * math.log(bids * rounds) / (bids * rounds))
        self.rate = provable * (self.learning_rate or (1.0 if self.theory else 10.0))
        self.refresh = 1 / rounds

    def cell(self, value: float) -> tuple[int, int]:
        cells = self.chances.shape[1]
        return int(self.recovering), min(int(value * cells), cells - 1)

    def choose(self, value: float, payoff: Payoff) -> float:
        chances = self.chances[self.cell(value)]
        self._played = draw(chances, self.rng.random())
        top = 1.0 if self.provable else payoff.safe
        return max(top * self._played / (len(chances) - 1), _TOKEN)

    def teach(self, value: float, payoff: Payoff, outcome: Outcome) -> None:
        cell, reward = (
            self.cell(value),
            payoff.gain * outcome.clicks - payoff.cost * outcome.payment,
        )
        if self.provable:
            loss = 1 - reward / (self.reach if self.recovering else self.reward_range)
        else:
            rounding = 1e-9 * payoff.gain + 1e-300  # all that there is at a value on the reserve
            loss = self.mean_rewards[cell] - reward / max(self.at_stake(payoff), rounding)
            self.mean_rewards[cell] -= _NEWEST * loss
        chances = self.chances[cell]
        step = -self.rate * loss / (chances[self._played] + self.rate / 2)
        chances[self._played] *= math.exp(min(step, _LONGEST_STEP))
        total = 0.0
        for k in range(len(chances)):
            total += chances[k]
        for k in range(len(chances)):
            chances[k] = chances[k] * ((1 - self.refresh) / total) + self.refresh / len(chances)
