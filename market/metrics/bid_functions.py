"""The best bid functions in hindsight, for auctions given as arrays."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from bidsim.market.metrics.bid_paths import NEVER, Paths, read_auctions
from bidsim.market.values.recorded import per_round
from bidsim.protocol.errors import InputError
from bidsim.protocol.plugin import Floats

_MAX_SEARCHES = 100
_GAP = 1e-5  # of the objective: far less than the grid costs
_STEPS = 2**16


@dataclass(frozen=True)
class BestFunction:
    """The best surplus lies between `lower` and `upper`. Bidding by `bid` earns `lower`."""

    lower: float
    upper: float
    knots: Floats = field(repr=False)
    bids: Floats = field(repr=False)

    def bid(self, values: Any) -> Floats:
        return np.asarray(np.minimum(np.interp(values, self.knots, self.bids), values))


def best_lipschitz(
    values: Any, rivals: Any, *, first_price_share: Any = 1.0, clicks: Any = 1.0, steps: int = 4096
) -> BestFunction:
    """The most surplus of any bid function whose slope is between −1 and 1, with no budget.

    `rivals` is the least bid that wins each round. The winner of one gets `clicks`, and for each
    pays `first_price_share` of her bid and the rest of the rival's. The bracket is at most 2 × the
    top value / `steps` wide for each click on offer, and takes O(rounds + steps²) time after a
    sort.

    >>> best = best_lipschitz([0.5, 0.7], [0.1, 0.4])
    >>> round(best.lower, 2), round(best.upper, 2)
    (0.6, 0.6)
    """
    values, rivals, terms = read_auctions(values, rivals, first_price_share, clicks)
    # Capping a function at the value keeps its slope, and spares it the rounds that cost more.
    paths = Paths(values * (rivals <= values), rivals, terms, 1.0, np.inf, steps)
    bids = paths.best(1.0, 1.0, relaxed=False)[1]
    placed = np.minimum(np.interp(paths.values, paths.knots, bids), paths.values)
    won = placed >= paths.thresholds * (1 - 1e-11)
    lower = float((won * paths.clicks) @ (paths.values - paths.bases - paths.shares * placed))
    upper = paths.best(1.0, 1.0, relaxed=True)[0]
    return BestFunction(lower, max(lower, upper), paths.knots, bids)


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
    payment_weight, limited = float(objective == "utility"), budget < scale / roi_target
    limits = np.array([budget / scale if limited else 0.0, 0.0, 1.0])

    columns: list[tuple[float, float]] = []
    lower, prices, upper, best_prices = 0.0, np.zeros(2), math.inf, np.zeros(2)
    for _ in range(_MAX_SEARCHES):
        gain, cost = 1 + prices[1] / roi_target, payment_weight + prices.sum()
        allowance = prices[0] * limits[0] * scale
        total, bids = paths.best(gain, cost, relaxed=False)
        if max(total, 0.0) + allowance < upper:
            upper, best_prices = max(total, 0.0) + allowance, prices
        if upper - lower <= _GAP * upper:
            break
        columns.append(paths.outcome(bids))
        won, paid = np.array(columns).T / scale
        rows = [paid * limited, paid - won / roi_target, np.ones(len(won))]
        solution = linprog(payment_weight * paid - won, rows, limits)
        lower, stale = -solution.fun * scale, prices
        prices = np.maximum(-solution.ineqlin.marginals[:2], 0.0)
        if np.array_equal(prices, stale):
            break
    budget_price, roi_price = best_prices.tolist()
    gain, cost = 1 + roi_price / roi_target, payment_weight + budget_price + roi_price
    total, _ = paths.best(gain, cost, relaxed=True)
    upper = max(total, 0.0) + budget_price * float(limits[0]) * scale
    return BestMixture(lower + 0.0, max(lower, upper), budget_price, roi_price)


class StochasticOracle:
    """Knows the distribution G of the highest rival bid, and bids the best b for (value − b) G(b).

    `rivals` is a sample of such bids, for which she is exact, or anything with a `cdf`. That is
    read at 65,536 even steps up to `max_bid`, so she errs by at most one step a round. Against a
    rival bid of zero she earns the whole value, which real bids approach but never reach.

    >>> StochasticOracle([0.2, 0.2, 0.6]).bid([0.1, 0.5, 2.0]).tolist()
    [0.0, 0.2, 0.6]
    """

    def __init__(self, rivals: Any, max_bid: float = 1.0) -> None:
        from scipy.optimize import isotonic_regression

        if hasattr(rivals, "cdf"):
            if not 0 < max_bid < np.inf:
                raise InputError(f"max_bid must be a number above zero, not {max_bid}")
            bids, self.cdf = np.linspace(0, max_bid, _STEPS + 1), rivals.cdf
            if np.any(getattr(rivals, "scales", 1) != 1):
                raise InputError("the cdf of a value model ignores its scales; leave them at 1")
        else:
            sample = np.sort(per_round("rivals", np.minimum(rivals, NEVER), None))
            bids = np.unique(sample[sample < NEVER])
            self.cdf = lambda amounts: np.searchsorted(sample, amounts, "right") / len(sample)
        chances = self.cdf(bids)
        useful = np.diff(chances, prepend=0.0) > 0
        self._bids, chances = np.append(0.0, bids[useful]), np.append(0.0, chances[useful])
        # She moves up to the next bid at the value that equals the slope of expected payment
        # against chance. Only that curve's convex hull matters, whose slopes are an isotonic fit.
        rises = np.diff(chances)
        slopes = np.diff(self._bids * chances) / rises
        self._switches = isotonic_regression(slopes, weights=rises).x if len(rises) else slopes

    def bid(self, values: Any) -> Floats:
        return np.asarray(self._bids[np.searchsorted(self._switches, values)])

    def utility(self, values: Any) -> float:
        """What she expects to earn, in all, at these values."""
        bids = self.bid(values)
        return float(np.sum((values - bids) * self.cdf(bids)))

    def regret(self, values: Any, bids: Any) -> float:
        """The pseudo-regret of `bids`: how much less they are expected to earn. Zero abstains."""
        bids = np.asarray(bids)
        return self.utility(values) - float(np.sum((values - bids) * self.cdf(bids) * (bids > 0)))
