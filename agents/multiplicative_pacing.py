import math

from bidsim.agents.pacer import Pacer, paced


class MultiplicativePacing(Pacer):
    """`BGPacing` with a multiplicative update: 1 + μ is multiplied by exp(step × overspend).

    This is the standard form of the variant that Gaitonde et al. simulate; we could not confirm it
    as theirs. The welfare theorem does not cover it. The parameters are `BGPacing`'s, except that μ
    is capped as in `AdaptivePacing`, because one large payment could overflow it. The self-tuning
    rule is multiplicative already, so without a `step` or `theory` she bids as `BGPacing` does.
    """

    objective = "value"
    source = "Gaitonde et al., experiments"

    def cap_offset(self) -> float:
        return -1.0 if self.theory else 0.0

    def update(self, overspend: float) -> None:
        growth = math.expm1(min(self.step_size * overspend, 100.0))
        change = (1 + self.pacing_multiplier) * growth
        self.pacing_multiplier = paced(self.pacing_multiplier, change, self.cap)
