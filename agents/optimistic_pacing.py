from bidsim.agents.pacer import Pacer, paced
from bidsim.protocol.bidder import Gap


class OptimisticPacing(Pacer):
    """`BGPacing` with an optimistic gradient: μ moves by step × (2 × overspend − the last one).

    This is the standard form of the variant that Gaitonde et al. simulate; we could not confirm it
    as theirs. The welfare theorem does not cover it. The parameters are `BGPacing`'s. Without a
    `step` or `theory`, she bids as if the self-tuning rule's last step were to come again.
    """

    objective = "value"
    source = "Gaitonde et al., experiments"
    _last: float = 0.0  # the last overspend, or the last self-tuned level

    def follow_budget(self) -> None:
        last, self._last = self._last, self._level
        again = self._level / last if last > 0 and self.affordable < 1 else 1.0
        self.set_multiplier(min(self.affordable * again, 1.0))

    def update(self, overspend: float) -> None:
        change = self.step_size * (2 * overspend - self._last)
        self.pacing_multiplier = paced(self.pacing_multiplier, change, self.cap)
        self._last = overspend if self.cap > 0 else 0.0  # an unlimited budget's plan is infinite

    def update_over(self, gap: Gap) -> None:
        each = self.planned_over(gap) / gap.rounds
        self.update(-each)
        if gap.rounds > 1:  # from then on the gradient is constant, so optimism adds nothing
            change = -self.step_size * each * (gap.rounds - 1)
            self.pacing_multiplier = paced(self.pacing_multiplier, change, self.cap)
