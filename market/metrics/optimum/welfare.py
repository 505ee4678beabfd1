"""The optimum of liquid welfare, between an allocation's welfare and its multipliers' bound."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bidsim.market.metrics.optimum.auctions import NO_WEIGHTS, Auctions, Blocks
from bidsim.market.metrics.optimum.bracket import Optimum, check_tolerance
from bidsim.market.metrics.optimum.interior import Point
from bidsim.market.metrics.optimum.prices import total_price
from bidsim.market.metrics.optimum.search import candidates
from bidsim.market.values.recorded import Recorded, per_round
from bidsim.protocol.errors import InputError
from bidsim.protocol.mechanism import check_click_rates
from bidsim.protocol.names import column_names, matching_columns
from bidsim.protocol.plugin import Floats


def offline_optimum(
    values: Any,
    budgets: Sequence[float] | Floats,
    click_rates: Sequence[float] | Floats = (1.0,),
    tolerance: float = 1e-6,
    weights: Sequence[float] | Floats | None = None,
) -> Optimum:
    """Bracket the most liquid welfare that any fractional allocation of these auctions reaches.

    `values` is an array or a SciPy sparse matrix, rounds by bidders, of values per click; zero
    means not eligible. `budgets` has an entry a bidder, and `inf` is unlimited. `click_rates` has
    one a slot, and a bidder takes at most one slot of an auction. With `weights`, each auction
    counts that many times. The bracket's relative width is at most `tolerance`, or it says not.

    >>> optimum = offline_optimum([[1, 0.125]], budgets=[128, 128], weights=[1024])
    >>> round(optimum.upper)
    240
    """
    grid = Recorded(values=values).values
    rounds, bidders = grid.shape
    rates = _numbers("click_rates", click_rates)
    check_click_rates(rates.tolist())
    limits = _numbers("budgets", budgets)
    labels = [str(label) for label in budgets.keys()] if hasattr(budgets, "keys") else []  # noqa: SIM118
    if matching_columns(labels, column_names(values)):
        raise InputError("the budgets are not in the order of the values' columns; reindex them")
    if len(limits) != bidders:
        raise InputError(
            f"there are {len(limits)} budgets for {bidders} bidders; give one for each column of "
            "the values, with inf for no limit"
        )
    for bidder in np.flatnonzero(~(limits >= 0)):
        raise InputError(
            f"the budget of bidder {bidder} is {limits[bidder]}; give 0 or more, inf for no limit"
        )
    counts = NO_WEIGHTS if weights is None else per_round("weights", weights, rounds)
    return _bracket(Auctions(lambda: [(grid, rates, counts)]), limits, tolerance)


def solve(blocks: Blocks, budgets: Floats, tolerance: float = 1e-6) -> Optimum:
    """As `offline_optimum`, for valid auctions that need not fit in memory."""
    return _bracket(Auctions.of(blocks), np.asarray(budgets, float), tolerance)


def _bracket(auctions: Auctions, budgets: Floats, tolerance: float) -> Optimum:
    check_tolerance(tolerance)
    n, all_budgets = len(budgets), float(budgets.sum())
    finite = np.where(np.isinf(budgets), 0, budgets)  # the others' multipliers are exactly 1
    # Both bounds are sums of positive terms, and each addition errs by at most half of this.
    rounding = float(np.finfo(float).eps) * (auctions.size[0] * auctions.slots + n + 100)
    width = max(tolerance - 2.5 * rounding, rounding)

    def welfare(point: Point) -> float:
        return float(np.minimum(budgets, point.won).sum())

    def bound(point: Point, price: float) -> float:
        return float(((1 - point.multipliers) * finite).sum()) + price

    def suffices(point: Point) -> bool:
        upper = min(bound(point, point.spend + point.waste), all_budgets)
        return welfare(point) >= (1 - width / 2) * upper

    lower, upper, multipliers = 0.0, all_budgets, np.zeros(n)
    for point in candidates(auctions, budgets, np.zeros(n), suffices):
        lower = max(lower, welfare(point))
        if lower < (1 - width) * upper:
            found = bound(point, total_price(auctions, point.multipliers))
            if found < upper:
                upper, multipliers = found, point.multipliers
        if lower >= (1 - width) * upper:
            break
    return Optimum(lower * (1 - rounding), upper * (1 + rounding), multipliers, tolerance)


def _numbers(name: str, numbers: Any) -> Floats:
    try:
        array = np.array(numbers, float)
    except (TypeError, ValueError):
        array = np.empty(())
    if array.ndim != 1:
        raise InputError(f"{name} must be a list of numbers, not {numbers!r:.60}")
    return array
