import math

import numpy as np

from bidsim.agents.first_price import tree
from bidsim.agents.roi.primal_dual import PrimalDual
from bidsim.protocol.bidder import Outcome, Setting
from bidsim.protocol.weights import draw, exponential_weights

_MOST_REACH = 4.0  # beyond it, a lower `max_bid` gets no more cells of values, which cost memory


class LipschitzROI(PrimalDual):
    """Maximises value or utility under a budget and an ROI target, over Lipschitz bid functions.

    With w = value / `roi_target`, a win at price p earns her (1 + μ) w − (λ + μ) p; as a
    `"utility"` maximiser (`objective`), value − p + μ w − (λ + μ) p. The prices λ of her budget and
    μ of her ROI constraint follow gradient steps. The tree of `SEW` learns the bid that earns the
    most, at first price, second price or anything between, and she never bids above the safe bid at
    which that reward could turn negative. She competes with functions that move by at most
    `lipschitz` per unit of w and stay within `max_bid`. Unlike in the paper, a `max_bid` under
    a quarter of the top w lowers that slope in proportion, which bounds her memory.

    Her spend never exceeds her value / `roi_target`, after any round of a budget period. While her
    slack is too small for the round's worst case, a second tree bids at most w, to rebuild it.
    With `restarts` she also keeps trees that forget everything every 2^k rounds, for each 2^k from
    √T to T, and mixes them by exponential weights. That keeps her regret low on every interval, and
    costs about four times the time. The paper's tree has exponentially many leaves, and it starts a
    learner in every round; SEW's factorisation and the dyadic restarts are our replacements.

    `theory=True` takes the provable constants: a cap of ¼ and the factor √(ln 4) on the trees'
    rates, divided by the largest reward range so far, μ's step 1 / √T, recovery whenever the slack
    is under one top payment, no bid once the budget is, and bids up to `max_bid` or else the top w.
    The default is unproved and learns faster: `learning_rate` 10, all rates and μ's step scaled by
    the amounts seen so far, and bids up to the engine's cap or twice the top w. Beyond the paper,
    under a reserve her bids start there, and the doubling is of the top w's margin over it.
    """

    feedback = "full"
    guarantee = "Exact budget and ROI; regret Õ(√T) against mixtures of Lipschitz bid functions"

    restarts: bool = True
    _root_cells: int = 0
    _taught: int = 0  # rounds of the main learner

    def start(self, setting: Setting) -> None:
        super().start(setting)
        longest = max(math.ceil(math.log2(setting.horizon)), 2)
        # Tree 0 is for recovery and tree 1 never restarts. The others do, every 2^k rounds.
        powers = [longest, longest, *(range(longest // 2, longest) if self.restarts else ())]
        self.lifetimes = 2 ** np.array([62, 62, *powers[2:]])
        self._root_cells = math.ceil(4 * self.lipschitz * min(self.reach, _MOST_REACH))
        depths = np.array(powers) // 2 + max(math.ceil(-math.log2(self.reach)), 0)
        self.depths = np.clip(depths, 1, tree.DEFAULT_DEPTH_LIMIT)
        self.starts = np.cumsum(
            [0, *(tree.tree_size(int(d), self._root_cells) for d in self.depths)]
        )
        self.leads = np.zeros(self.starts[-1])
        self.work = tree.workspace(int(self.depths.max()))
        self.rate = self.learning_rate or (tree.PROVABLE_RATE if self.theory else 10.0)
        self.cap = tree.PROVABLE_CAP if self.theory else math.inf
        self.mixing_rate = math.sqrt(longest * math.log(2)) if self.theory else 100.0
        self.squared_gains = setting.horizon if self.theory else 0.0
        self.scores, self.rewards = np.zeros((2, len(powers) - 1))
        self.weights = np.ones(len(powers) - 1)

    def experts(self, index: int, payoff: tree.Payoff) -> tree.Tree:
        leads = self.leads[self.starts[index] : self.starts[index + 1]]
        span = self.reward_range if self.provable and index else 1.0
        visit = tree.visit(self.provable, self.at_stake(payoff))
        shape = self.depths[index], self._root_cells
        return tree.Tree(leads, *shape, self.rate / span, self.cap / span, visit)

    def choose(self, value: float, payoff: tree.Payoff) -> float:
        index = 0 if self.recovering else 1 + draw(self.weights, self.rng.random())
        return tree.descend(self.experts(index, payoff), value, self.rng.random())

    def teach(self, value: float, payoff: tree.Payoff, outcome: Outcome) -> None:
        first, end = (0, 1) if self.recovering else (1, len(self.depths))
        for index in range(first, end):
            reward = tree.update(self.experts(index, payoff), value, payoff, outcome, self.work)
            self.rewards[index - first] = reward
        if not self.recovering:
            self.mix(payoff)

    def mix(self, payoff: tree.Payoff) -> None:
        """Score each tree by its lead over their mixture since it last began, and restart some."""
        scores, rewards, weights = self.scores, self.rewards, self.weights
        mixed = total = 0.0
        for k in range(len(scores)):
            mixed += weights[k] * rewards[k]
            total += weights[k]
        self._taught += 1
        for k in range(len(scores)):
            scores[k] += rewards[k] - mixed / total
            if self._taught & (self.lifetimes[k + 1] - 1) == 0:
                scores[k] = 0.0
                self.leads[self.starts[k + 1] : self.starts[k + 2]] = 0.0
        if self.provable:
            spread = self.reward_range * math.sqrt(self.squared_gains)
        else:
            self.squared_gains += tree.visit(False, self.at_stake(payoff))
            spread = math.sqrt(self.squared_gains)
        exponential_weights(scores, self.mixing_rate / spread, weights)
