"""The best mixture of Lipschitz bid functions under a budget and an ROI constraint."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from bidsim.market.metrics.bid_functions.paths import Paths, read_auctions
from bidsim.protocol.errors import InputError

_MAX_SEARCHES = 100
_GAP = 1e-5  # of the objective: far less than the grid costs


@dataclass(frozen=True)
class BestMixture:
    """The best objective lies between `lower` and `upper`, with these prices on the constraints."""

    lower: float
    upper: float
    budget_price: float
    roi_price: float


def best_mixture(
    values: Any,
    rivals: Any,
    budget: float = math.inf,
    roi_target: float = 1.0,
    *,
    objective: Literal["value", "utility"] = "value",
    lipschitz: float = 1.0,
    max_bid: float | None = None,
    first_price_share: Any = 1.0,
    clicks: Any = 1.0,
    steps: int = 1024,
) -> BestMixture:
    """The most value, or utility, of a lottery over bid functions, drawn once for all rounds.

    In expectation it pays at most `budget`, and at most its value / `roi_target`. Each function
    moves by at most `lipschitz` per unit of value / `roi_target`, and stays within `max_bid`, which
    by default is twice the top value / `roi_target`. The auctions are as for `best_lipschitz`.

    A linear programme mixes the functions found so far, and its prices pick the next one. The same
    prices then give the upper bound.
    """
    from scipy.optimize import linprog

    if not (budget >= 0 and 0 < roi_target < math.inf and (max_bid is None or max_bid > 0)):
        raise InputError("budget must be zero or more, and roi_target and max_bid above zero")
    if objective not in ("value", "utility"):
        raise InputError(f'objective must be "value" or "utility", not {objective!r}')
    values, rivals, terms = read_auctions(values, rivals, first_price_share, clicks)
    max_bid = max_bid or 2 * values.max() / roi_target
    paths = Paths(values, rivals, terms, lipschitz / roi_target, max_bid, steps)
    # The solver's tolerances are absolute, so it counts money in shares of all the value on offer.
    scale = float(paths.clicks @ paths.values) or 1.0
    thrift, limited = float(objective == "utility"), budget < scale / roi_target
    limits = np.array([budget / scale if limited else 0.0, 0.0, 1.0])

    columns: list[tuple[float, float]] = []
    lower, prices, upper, best_prices = 0.0, np.zeros(2), math.inf, np.zeros(2)
    for _ in range(_MAX_SEARCHES):
        gain, cost = 1 + prices[1] / roi_target, thrift + prices.sum()
        allowance = prices[0] * limits[0] * scale
        total, bids = paths.best(gain, cost, relaxed=False)
        if max(total, 0.0) + allowance < upper:
            upper, best_prices = max(total, 0.0) + allowance, prices
        if upper - lower <= _GAP * upper:
            break
        columns.append(paths.outcome(bids))
        won, paid = np.array(columns).T / scale
        rows = [paid * limited, paid - won / roi_target, np.ones(len(won))]
        solution = linprog(thrift * paid - won, rows, limits)
        lower, stale = -solution.fun * scale, prices
        prices = np.maximum(-solution.ineqlin.marginals[:2], 0.0)
        if np.array_equal(prices, stale):
            break
    budget_price, roi_price = best_prices.tolist()
    total = paths.best(1 + roi_price / roi_target, thrift + budget_price + roi_price, True)[0]
    upper = max(total, 0.0) + budget_price * float(limits[0]) * scale
    return BestMixture(lower + 0.0, max(lower, upper), budget_price, roi_price)
