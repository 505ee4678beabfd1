"""The dual update that the gradient pacers share."""

import math

from bidsim.protocol.bidder import Auction, Bidder, Clock, Gap, Outcome, Plan, Setting
from bidsim.protocol.errors import InputError
from bidsim.protocol.plugin import Budget, NonNegative, Positive


def default_step(auctions: float, budget: float) -> float:
    """√auctions / budget, which is free of the unit of money."""
    # Any step serves a budget of zero, which buys nothing, or an unlimited one, whose μ stays at 0.
    return math.sqrt(auctions) / budget if 0 < budget < math.inf else 1.0


def paced(multiplier: float, change: float, cap: float) -> float:
    """A dual variable after a step, kept between 0 and `cap`."""
    moved = multiplier + change
    moved = moved if moved > 0 else 0.0
    return moved if moved < cap else cap


class Pacer(Bidder):
    """Bids value / (1 + μ), and after each round moves μ by step × (payment − planned spend)."""

    kind = ""
    positional = ("budget", "step", "max_multiplier")

    step: NonNegative | None = None
    max_multiplier: Budget | None = None
    initial_multiplier: NonNegative = 0.0
    pace_remaining: bool = False
    theory: bool = False
    max_value: Positive | None = None

    def validate(self) -> None:
        if self.max_multiplier is not None and self.initial_multiplier > self.max_multiplier:
            raise InputError("initial_multiplier is above max_multiplier")

    def cap_offset(self) -> float:
        """The default cap on μ is (the top payment) / (budget per round), plus this."""
        return -1.0 if self.theory else math.inf

    def plan_followed(self) -> Plan:
        return "rounds" if self.plan == "traffic" else self.plan

    def start(self, setting: Setting) -> None:
        self.target = setting.roi_target
        self.per_target = 1 / self.target
        self.eligible = setting.auctions / setting.rounds
        self.top_payment = (self.max_value or setting.max_value) * setting.clicks / self.target
        self.given_step = -1.0 if self.step is None else self.step
        self.given_cap = -1.0 if self.max_multiplier is None else self.max_multiplier
        self.offset = self.cap_offset()
        self.pacing_multiplier = self.initial_multiplier
        self.allowance = 0.0
        self.tune(setting.budget, setting.rounds)

    def renew(self, clock: Clock) -> None:
        self.tune(clock.budget, clock.rounds)

    def tune(self, budget: float, rounds: int) -> None:
        """Set the step and the cap for a budget period."""
        self.step_size = (
            self.given_step if self.given_step >= 0 else self.usual_step(budget, rounds)
        )
        if budget == math.inf:
            self.cap = 0.0
        elif self.given_cap >= 0:
            self.cap = self.given_cap
        else:
            loosest = self.top_payment * rounds / budget if budget > 0 else math.inf
            self.cap = max(0.0, loosest + self.offset)
        self.pacing_multiplier = min(self.pacing_multiplier, self.cap)

    def usual_step(self, budget: float, rounds: int) -> float:
        if self.theory:
            return 1 / (self.top_payment * math.sqrt(rounds))
        return default_step(self.eligible * rounds, budget)

    def bid(self, auction: Auction) -> float:
        if self.pace_remaining:
            self.allowance = auction.remaining / auction.rounds_left
        return auction.value * self.per_target / (1 + self.pacing_multiplier)

    def learn(self, outcome: Outcome) -> None:
        self.update(outcome.payment - (self.allowance if self.pace_remaining else outcome.planned))

    def idle(self, gap: Gap) -> None:
        self.update(-self.planned_over(gap))

    def planned_over(self, gap: Gap) -> float:
        if self.pace_remaining:  # the sum of remaining / rounds left over the gap, as an integral
            return gap.remaining * -math.log1p(-gap.rounds / (gap.rounds_left + 0.5))
        return gap.planned

    def update(self, overspend: float) -> None:
        self.pacing_multiplier = paced(self.pacing_multiplier, self.step_size * overspend, self.cap)
