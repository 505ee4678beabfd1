import math

from bidsim.agents.controller import Controller
from bidsim.protocol.bidder import Auction, Setting
from bidsim.protocol.errors import InputError
from bidsim.protocol.plugin import NonNegative, Positive


class PID(Controller):
    """A production-style controller: on each tick, a PID rule sets the share of value she bids.

    The error is how far her spend is behind its plan, in ticks' worth of plan. The logarithm of her
    multiplier is `kp` × error + `ki` × the errors' sum + `kd` × the error's change, starting from
    `initial_multiplier` and clamped between `min_multiplier` and `max_multiplier`. The sum stops
    growing while a clamp holds (anti-windup), and carries over into the next budget period. With an
    ROI target she bids that share of value / target.
    """

    source = "industry practice"

    kp: NonNegative = 0.12
    ki: NonNegative = 0.012
    kd: NonNegative = 0.04
    initial_multiplier: Positive | None = None  # the middle of the range; its top with no budget
    min_multiplier: Positive = 0.001
    max_multiplier: Positive = 1.0

    def validate(self) -> None:
        low, high = self.min_multiplier, self.max_multiplier
        if not low <= (self.initial_multiplier or low) <= high:
            raise InputError("it needs min_multiplier ≤ initial_multiplier ≤ max_multiplier")

    def start(self, setting: Setting) -> None:
        low, high = self.min_multiplier, self.max_multiplier
        usual = high if setting.budget == math.inf else (low + high) / 2
        self.multiplier = self.initial_multiplier or usual
        self.level, self.low, self.high = math.log(self.multiplier), math.log(low), math.log(high)
        self.error, self.per_target = 0.0, 1 / setting.roi_target

    def bid(self, auction: Auction) -> float:
        return self.multiplier * auction.value * self.per_target

    def control(self, spent: float, planned: float, usual: float) -> None:
        if planned == math.inf:
            self.multiplier = self.max_multiplier
            return
        error = self._backlog / usual
        change = error - self.error if self._ticks > 1 else error
        signal = self.level + self.kp * error + self.ki * error + self.kd * change
        if not (signal > self.high and error > 0) and not (signal < self.low and error < 0):
            self.level += self.ki * error
        self.error = error
        self.multiplier = math.exp(min(max(signal, self.low), self.high))
