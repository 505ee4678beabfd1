from bidsim.agents.pacer import Pacer


class BGPacing(Pacer):
    """Gradient pacing for a value maximiser: bids value / (1 + μ), and raises μ on overspending.

    By default she follows [the self-tuning rule](pacing.md), which no theorem covers. A `step`, or
    `theory=True`, gives the paper's rule: after every round, μ ← clip(μ + step × (payment − budget
    / rounds), 0, `max_multiplier`), from `initial_multiplier`, or 0. If everyone paces so in a core
    auction with i.i.d. values, expected liquid welfare is at least half the ex-ante optimum, less
    O(n √(T log nT)) (Gaitonde, Li, Light, Lucier and Slivkins, "Budget Pacing in Repeated Auctions:
    Regret and Efficiency without Convergence").

    `theory=True` gives the paper's step, 1 / (`max_value` × √rounds), and its cap, `max_value` ×
    rounds / budget − 1. Otherwise μ has no cap unless one is given. `pace_remaining=True` makes the
    paper's rule aim at remaining budget / remaining rounds, which is outside the theorem. With an
    ROI target she paces value / target, and so never breaks it; `TwoMultiplier` also reaches it.
    """

    traits = ("gradient_pacer",)
    objective = "value"
    guarantee = "with `theory`, half the optimal liquid welfare, if all pace"
    source = "Gaitonde, Li, Light, Lucier and Slivkins"
