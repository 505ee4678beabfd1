import math

from bidsim.agents.pacer import default_step
from bidsim.protocol.bidder import Auction, Bidder, Clock, Gap, Outcome, Plan, Setting
from bidsim.protocol.plugin import Positive


class TwoMultiplier(Bidder):
    """A value maximiser under a budget and an ROI target τ, with a multiplier for each.

    She bids value / (1 + max(μ_R, μ_B, 0)). μ_R starts at τ − 1 and moves by (τ × payment − value
    won) / (`max_value` × √T); μ_B moves by √T / budget × (payment − planned spend). Neither is
    clipped. μ_R never exceeds its start, so with prompt feedback the target holds after every round
    (Lucier, Pattathil, Slivkins and Zhang; we reconstructed the rule and test its invariants).

    The paper starts μ_B at `max_value` × rounds / budget − 1, which keeps spend under plan at all
    times; that is `theory=True`. On heavy-tailed values she would barely bid before the run ended,
    so by default μ_B starts at 0, T counts only her own auctions, and the engine guards the budget.
    A target under 1, as a CPA target gives, rescales her values.
    """

    objective = "value"
    guarantee = "exact ROI; half the optimal liquid welfare, if all use it"
    source = "Lucier, Pattathil, Slivkins and Zhang"

    theory: bool = False
    max_value: Positive | None = None

    def plan_followed(self) -> Plan:
        return "rounds" if self.plan == "traffic" else self.plan

    def start(self, setting: Setting) -> None:
        self.unit, self.target = 1 / min(setting.roi_target, 1), max(setting.roi_target, 1)
        self.top_value = (self.max_value or setting.max_value) * setting.clicks * self.unit
        self.eligible = 1.0 if self.theory else setting.auctions / setting.rounds
        self.budget_multiplier = 0.0
        self.restart(setting.budget, setting.rounds)

    def renew(self, clock: Clock) -> None:
        self.restart(clock.budget, clock.rounds)

    def restart(self, budget: float, rounds: int) -> None:
        """Each period must meet the target by itself, and unspent money does not carry over."""
        auctions = max(self.eligible * rounds, 1.0)
        self.roi_step = 1 / (self.top_value * math.sqrt(auctions))
        self.budget_step = default_step(auctions, budget)
        self.roi_multiplier = self.target - 1
        self.budget_multiplier = max(self.budget_multiplier, 0.0)
        if self.theory and budget > 0:
            self.budget_multiplier = self.top_value * rounds / budget - 1
        self.reprice(0.0)

    def bid(self, auction: Auction) -> float:
        return auction.value * self.unit / (1 + self.pacing_multiplier)

    def learn(self, outcome: Outcome) -> None:
        won = outcome.value * self.unit * outcome.clicks
        self.roi_multiplier += self.roi_step * (self.target * outcome.payment - won)
        self.reprice(outcome.payment - outcome.planned)

    def idle(self, gap: Gap) -> None:
        self.reprice(-gap.planned)

    def reprice(self, overspend: float) -> None:
        self.budget_multiplier += self.budget_step * overspend
        self.pacing_multiplier = max(self.roi_multiplier, self.budget_multiplier, 0.0)
