import math

from bidsim.agents.pacer import Pacer, paced
from bidsim.protocol.bidder import Gap

_FAST, _SLOW = 0.9, 0.999  # how much of the mean, and of the mean square, each round keeps


class AdamPacing(Pacer):
    """`BGPacing` with Adam's update: μ moves by step × mean overspend / its root mean square.

    This is the standard form of the variant that Gaitonde et al. simulate; we could not confirm it
    as theirs. The welfare theorem does not cover it. The parameters are `BGPacing`'s, but `step`
    has no unit, and is 1 / √rounds with `theory=True`. Several missed rounds are caught up in one
    step, which is exact for the means and approximate for μ. Without a `step` or `theory` she keeps
    a momentum of ½, and the self-tuning rule's scale stands in for the root mean square.
    """

    objective = "value"
    source = "Gaitonde et al., experiments"
    _mean: float = 0.0
    _square: float = 0.0
    _fast_left: float = 1.0  # the weight that the means still give to their starting zero
    _slow_left: float = 1.0

    def direction(self, underspend: float) -> float:
        self._mean = (self._mean + underspend) / 2  # her steps come a few to a win
        return self._mean

    def theory_step(self, rounds: int) -> float:
        return 1 / math.sqrt(rounds)

    def update(self, overspend: float) -> None:
        self.absorb(overspend, 1.0, _FAST, _SLOW)

    def update_over(self, gap: Gap) -> None:
        rounds = float(gap.rounds)
        self.absorb(-self.planned_over(gap) / rounds, rounds, _FAST**rounds, _SLOW**rounds)

    def absorb(self, overspend: float, rounds: float, fast: float, slow: float) -> None:
        """Take some rounds' steps with one overspend. `fast` and `slow` are the decay over them."""
        if self.cap == 0:  # an unlimited budget's plan is infinite
            return
        total = rounds * overspend + (self._mean - overspend) * _FAST * (1 - fast) / (1 - _FAST)
        self._mean = overspend + (self._mean - overspend) * fast
        self._square = self._square * slow + overspend * overspend * (1 - slow)
        # Left to decay, these would become subnormal numbers, which are slow.
        self._fast_left = max(self._fast_left * fast, 1e-30)
        self._slow_left = max(self._slow_left * slow, 1e-30)
        scale = math.sqrt(self._square / (1 - self._slow_left)) + 1e-8 * self.top_payment
        change = self.step_size * total / ((1 - self._fast_left) * scale)
        self.pacing_multiplier = paced(self.pacing_multiplier, change, self.cap)
