from bidsim.agents.pacer import Pacer


class AdaptivePacing(Pacer):
    """Adaptive pacing for a utility maximiser at second price: the update of `BGPacing`.

    By default she follows [the self-tuning rule](pacing.md), which no theorem covers. A `step`, or
    `theory=True`, gives the paper's rule, whose μ is capped at `max_value` × rounds / budget. At
    second price its regret against the best purchases in hindsight is O(√T) for i.i.d. competition,
    and against any competition it earns a share budget / (rounds × `max_value`) of them, which no
    rule can beat (Balseiro and Gur, "Learning in Repeated Auctions with Budgets: Regret
    Minimization and Equilibrium"). The parameters are `BGPacing`'s.

    She shades only to keep her budget. At first price, use `CompetitiveLearner`.
    """

    traits = ("gradient_pacer",)
    guarantee = "with `theory`, O(√T) regret at second price, for i.i.d. rivals"
    source = "Balseiro and Gur"

    def cap_offset(self) -> float:
        return 0.0
