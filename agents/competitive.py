import math

import numpy as np

from bidsim.agents.pacer import default_step, paced
from bidsim.protocol.bidder import Auction, Bidder, Clock, Gap, Outcome, Plan, Setting, in_slot
from bidsim.protocol.plugin import Positive
from bidsim.protocol.weights import draw, exponential_weights

# Logistic spacing is fine near 0, for tight budgets, and near 1, for close rivals.
_ARMS = np.concatenate([[0.0], 1 / (1 + np.exp(-np.linspace(-7, 5, 62))), [1.0]])


class CompetitiveLearner(Bidder):
    """A γ-competitive utility maximiser: exponential weights over shading multipliers.

    She bids λ × value for a λ drawn from her arms, and scores each arm by the value that it would
    have won less (1 + y) × its payment. The price y of her budget follows the pacing update. She
    earns at least 1 / γ of the best fixed multiplier's utility, with γ = rounds × `max_value` /
    budget, less Õ(√T) (Fikioris and Tardos, "Liquid Welfare Guarantees for No-Regret Learning in
    Sequential Budgeted Auctions"; the construction is ours, after bandits with knapsacks).

    That guarantee needs `theory=True`: ⌈√T⌉ + 1 even arms, the rate √(8 ln(arms) / t) / (1 + the
    highest y so far), a cap of γ on y, and no bid once the budget is under `max_value`. The default
    learns faster on heavy-tailed data, without proof: 64 arms on a logistic scale, the rate
    4 √(8 ln 64 / Σ value²), and bids up to the engine's cap.
    """

    kind = "competitive"
    feedback = "full"
    guarantee = "1 / γ of the best fixed multiplier's utility, less Õ(√T)"
    source = "Fikioris and Tardos"

    theory: bool = False
    max_value: Positive | None = None

    def plan_followed(self) -> Plan:
        return "rounds" if self.plan == "traffic" else self.plan

    def start(self, setting: Setting) -> None:
        self.rng = setting.generator()
        self.target, self.top_clicks = setting.roi_target, setting.clicks
        self.top_payment = (self.max_value or setting.max_value) * setting.clicks / self.target
        steps = math.ceil(math.sqrt(setting.horizon))
        self.arms = np.linspace(0, 1, steps + 1) if self.theory else _ARMS
        self.scores, self.weights = np.zeros((2, len(self.arms)))
        self.spread = 8 * math.log(len(self.arms))
        self.squares = self.budget_price = self.highest_price = 0.0
        self.multiplier = math.nan
        self.eligible = setting.auctions / setting.rounds
        self.tune(setting.budget, setting.rounds)

    def renew(self, clock: Clock) -> None:
        self.tune(clock.budget, clock.rounds)

    def tune(self, budget: float, rounds: int) -> None:
        self.step = default_step(self.eligible * rounds, budget)
        self.cap = self.top_payment * rounds / budget if self.theory and budget > 0 else math.inf

    def bid(self, auction: Auction) -> float:
        stake = self.top_payment if self.theory else auction.value * self.top_clicks / self.target
        self.squares += stake * stake
        boost = 1 / (1 + self.highest_price) if self.theory else 4.0
        if auction.remaining == 0 or (self.theory and auction.remaining < self.top_payment):
            return 0.0
        exponential_weights(
            self.scores, boost * math.sqrt(self.spread / self.squares), self.weights
        )
        self.multiplier = float(self.arms[draw(self.weights, self.rng.random())])
        return self.multiplier * (auction.value / self.target)

    def learn(self, outcome: Outcome) -> None:
        arms, scores = self.arms, self.scores
        value, cost = outcome.value / self.target, 1 + self.budget_price
        for slot in range(outcome.slots):
            quote = outcome.quotes[slot]
            if value >= quote.threshold:
                for arm in range(len(arms)):
                    clicks, payment = in_slot(quote, arms[arm] * value)
                    scores[arm] += clicks * value - cost * payment
        self.reprice(outcome.payment - outcome.planned)

    def idle(self, gap: Gap) -> None:
        self.reprice(-gap.planned)

    def reprice(self, overspend: float) -> None:
        self.budget_price = paced(self.budget_price, self.step * overspend, self.cap)
        self.highest_price = max(self.highest_price, self.budget_price)
