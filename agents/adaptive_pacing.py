from bidsim.agents.pacer import Pacer


class AdaptivePacing(Pacer):
    """Adaptive pacing for a utility maximiser: the update of `BGPacing`, with a cap on μ.

    The cap is `max_value` × rounds / budget. At second price her regret against the best purchases
    in hindsight is O(√T) for i.i.d. competition, and against any competition she earns a share
    budget / (rounds × `max_value`) of them, which no rule can beat (Balseiro and Gur, "Learning in
    Repeated Auctions with Budgets: Regret Minimization and Equilibrium").

    The default `step` is √m / budget for m expected auctions, where the paper, with values in
    [0, 1], has 1 / √T; `theory=True` restores that. The other parameters are `BGPacing`'s.
    """

    traits = ("gradient_pacer",)
    guarantee = "O(√T) regret at second price, for i.i.d. rivals"
    source = "Balseiro and Gur"

    def cap_offset(self) -> float:
        return 0.0
