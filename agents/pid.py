import math

from bidsim.agents.controller import Controller
from bidsim.protocol.bidder import Auction, Clock, Gap, Outcome, Setting
from bidsim.protocol.errors import InputError
from bidsim.protocol.plugin import NonNegative, Positive

_USUAL_GAINS = 0.12, 0.012, 0.04
_USUAL_MIN_MULTIPLIER = 0.001


class PID(Controller):
    """A production-style controller: on each tick, a PID rule sets the share of value she bids.

    By default her gains tune themselves: she holds, from one tick to the next, the multiplier of
    the self-tuning rule, which is a PI controller on her spend against plan.

    Give any of `kp`, `ki` and `kd` for fixed gains; the others are then 0.12, 0.012 and 0.04. The
    error is how far her spend is behind its plan, in ticks' worth of plan. The logarithm of her
    multiplier is `kp` × error + `ki` × the errors' sum + `kd` × the error's change. The sum stops
    growing while a clamp holds (anti-windup), and carries over into the next budget period.

    The multiplier starts at `initial_multiplier` and stays between `min_multiplier` and
    `max_multiplier`. With fixed gains, the defaults are the middle of that range, and 0.001 for its
    bottom. With an ROI target she bids that share of value / target.
    """

    source = "industry practice"
    constant_flags = (*Controller.constant_flags, "_tuning")

    kp: NonNegative | None = None
    ki: NonNegative | None = None
    kd: NonNegative | None = None
    initial_multiplier: Positive | None = None
    min_multiplier: Positive | None = None
    max_multiplier: Positive = 1.0

    _spent = _planned = 0.0  # since the last tick
    _backlog = 0.0  # plan less spend, over the period's earlier ticks
    _plan_so_far = _ticks = _error = _integral = 0.0

    def validate(self) -> None:
        low, high = self.min_multiplier or 0.0, self.max_multiplier
        if not low <= (self.initial_multiplier or low) <= high:
            raise InputError("it needs min_multiplier ≤ initial_multiplier ≤ max_multiplier")

    def start(self, setting: Setting) -> None:
        gains, high = (self.kp, self.ki, self.kd), self.max_multiplier
        self._tuning, self.multiplier_unit = gains == (None, None, None), 1 / setting.roi_target
        self._kp, self._ki, self._kd = (
            usual if gain is None else gain for gain, usual in zip(gains, _USUAL_GAINS, strict=True)
        )
        if self._tuning:
            self._low = self.min_multiplier or 0.0
            self.start_pacing(setting, high, self.initial_multiplier)
            self.act()
        else:
            self._low = self.min_multiplier or min(_USUAL_MIN_MULTIPLIER, high)
            usual = high if setting.budget == math.inf else (self._low + high) / 2
            self.multiplier = self.initial_multiplier or usual
            self._integral = math.log(self.multiplier)

    def bid(self, auction: Auction) -> float:
        return self.multiplier * auction.value * self.multiplier_unit

    def act(self) -> None:
        self.multiplier = max(self.affordable, self._low)

    def learn(self, outcome: Outcome) -> None:
        if self._tuning:
            Controller.learn(self, outcome)
        else:
            self._spent += outcome.payment
            self._planned += outcome.planned

    def idle(self, gap: Gap) -> None:
        if self._tuning:
            self.pace_gap(gap)
        else:
            self._planned += gap.planned

    def renew(self, clock: Clock) -> None:
        if self._tuning:
            Controller.renew(self, clock)
            return
        if self._backlog > 0 and self.multiplier >= self.max_multiplier:
            # The backlog that held her at her top is about to be forgotten.
            self._integral = math.log(self.max_multiplier)
        self._spent = self._planned = self._backlog = self._plan_so_far = self._ticks = 0.0

    def tick(self, clock: Clock) -> None:
        if self._tuning:
            Controller.tick(self, clock)
        elif self._planned == math.inf:
            self.multiplier = self.max_multiplier
        elif self._planned > 0 and clock.remaining > 0:  # with no money she would only wind up
            self._backlog += self._planned - self._spent
            self._plan_so_far += self._planned
            self._ticks += 1
            self._spent = self._planned = 0.0
            self.control(self._backlog / (self._plan_so_far / self._ticks))

    def control(self, error: float) -> None:
        """One step with fixed gains."""
        low, high = math.log(self._low), math.log(self.max_multiplier)
        change = error - self._error if self._ticks > 1 else error
        signal = self._integral + self._kp * error + self._ki * error + self._kd * change
        if not (signal > high and error > 0) and not (signal < low and error < 0):
            self._integral += self._ki * error
        self._error = error
        self.multiplier = self.max_multiplier if signal > high else math.exp(max(signal, low))
