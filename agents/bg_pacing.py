from bidsim.agents.pacer import Pacer


class BGPacing(Pacer):
    """Gradient pacing for a value maximiser: bids value / (1 + μ), and raises μ on overspending.

    After every round, μ ← clip(μ + step × (payment − budget / rounds), 0, `max_multiplier`), from
    `initial_multiplier`. If everyone paces so in a core auction with i.i.d. values, expected liquid
    welfare is at least half the ex-ante optimum, less O(n √(T log nT)) (Gaitonde, Li, Light, Lucier
    and Slivkins, "Budget Pacing in Repeated Auctions: Regret and Efficiency without Convergence").

    Our defaults depart from the paper, whose values lie in [0, 1]: `step` is √m / budget, where m
    is the number of auctions that she expects to be eligible for, and μ has no cap. `theory=True`
    gives the paper's step, 1 / (`max_value` × √rounds), and its cap, `max_value` × rounds / budget
    − 1. `pace_remaining=True` aims at remaining budget / remaining rounds, which is outside the
    theorem. With an ROI target she paces value / target, and so never breaks it.
    """

    traits = ("gradient_pacer",)
    objective = "value"
    guarantee = "half the optimal liquid welfare, if all pace"
    source = "Gaitonde, Li, Light, Lucier and Slivkins"
