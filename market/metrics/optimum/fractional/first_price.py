"""The first-price pacing equilibrium (Conitzer et al.), on the optimum's machinery.

It minimises Σ_t max_i α_i v_it − Σ_i B_i ln α_i over 0 < α ≤ 1, the dual of Eisenberg and Gale's
programme. So a bidder whose α is under 1 wins the value B / α: no target, and a log weight of B.
"""

from dataclasses import dataclass

import numpy as np

from bidsim.market.metrics.optimum.fractional.auctions import AuctionStream
from bidsim.market.metrics.optimum.fractional.interior import Point
from bidsim.market.metrics.optimum.fractional.search import trial_points
from bidsim.protocol.plugin import Floats

_TOLERANCE = 1e-8


@dataclass(frozen=True, eq=False)
class FirstPriceSolution:
    """Each bidder's multiplier, and her spend under a feasible allocation.

    `error` is the largest relative breach of the equilibrium's conditions: the share of the highest
    bids that is not collected, a bidder's overspend, or the lesser of her underspend and 1 − α.
    """

    multipliers: Floats
    spend: Floats
    error: float


def solve_first_price(auctions: AuctionStream, budgets: Floats) -> FirstPriceSolution:
    """The equilibrium of valid one-slot auctions. A zero budget gets a multiplier of 0."""
    unlimited, funded = np.isinf(budgets), budgets > 0

    def error(point: Point, price: float) -> float:
        multipliers = point.multipliers[funded]
        unspent = 1 - multipliers * point.won[funded] / budgets[funded]
        breaches = np.maximum(-unspent, np.minimum(unspent, 1 - multipliers))
        return float(breaches.max(initial=1 - point.spend / price if price else 0.0))

    def suffices(point: Point) -> bool:
        return error(point, point.spend + point.gap) <= _TOLERANCE / 2

    found = []
    target, log_weight = np.where(unlimited, np.inf, 0), np.where(unlimited, 0, budgets)
    for point, price in trial_points(auctions, target, log_weight, suffices):
        found.append((max(error(point, price(point.multipliers)), 0.0), point))
        if found[-1][0] <= _TOLERANCE:
            break
    least, best = min(found, key=lambda pair: pair[0])
    spend = best.multipliers * best.won
    return FirstPriceSolution(best.multipliers, spend, least)
