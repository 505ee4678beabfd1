"""The optimum of liquid welfare, between an allocation's welfare and its multipliers' bound."""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import starmap
from typing import Any

import numpy as np

from bidsim.market.metrics.inputs import checked
from bidsim.market.metrics.optimum.bracket import Optimum, check_tolerance
from bidsim.market.metrics.optimum.fractional.auctions import (
    NO_WEIGHTS,
    AuctionStream,
    Blocks,
    flatten,
)
from bidsim.market.metrics.optimum.fractional.guessing import Guesser
from bidsim.market.metrics.optimum.fractional.interior import Point
from bidsim.market.metrics.optimum.fractional.search import trial_points
from bidsim.market.values.recorded import per_round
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
    grid, limits, rates = checked(values, budgets, click_rates)
    counts = NO_WEIGHTS if weights is None else per_round("weights", weights, grid.shape[0])
    return _bracket(AuctionStream(lambda: [flatten(grid, rates, counts)]), limits, tolerance)


def solve(blocks: Blocks, budgets: Floats, tolerance: float = 1e-6) -> Optimum:
    """As `offline_optimum`, for valid auctions that need not fit in memory."""
    return _bracket(AuctionStream.of(blocks), np.asarray(budgets, float), tolerance)


def solve_each(
    problems: Iterable[tuple[AuctionStream, Floats]], tolerance: float = 1e-6
) -> list[Optimum]:
    """As `solve`, for pairs of auctions and budgets. It is quicker where each is like the last."""
    return list(starmap(partial(_bracket, tolerance=tolerance, guesser=Guesser()), problems))


def _bracket(
    auctions: AuctionStream, budgets: Floats, tolerance: float, guesser: Guesser | None = None
) -> Optimum:
    check_tolerance(tolerance)
    n, all_budgets = len(budgets), float(budgets.sum())
    finite = np.where(np.isinf(budgets), 0, budgets)  # the others' multipliers are exactly 1
    # Both bounds are sums of positive terms, and each addition errs by at most half of this.
    rounding = float(np.finfo(float).eps) * (auctions.size[0] * auctions.slots + n + 100)
    width = max(tolerance - 2.5 * rounding, rounding)

    def welfare(point: Point) -> float:
        return float(np.minimum(budgets, point.won).sum())

    def bound(multipliers: Floats, price: float) -> float:
        return float(((1 - multipliers) * finite).sum()) + price

    def suffices(point: Point) -> bool:
        upper = min(bound(point.multipliers, point.spend + point.gap), all_budgets)
        return welfare(point) >= (1 - width / 2) * upper

    lower, upper, multipliers = 0.0, all_budgets, np.zeros(n)
    for point, price in trial_points(auctions, budgets, np.zeros(n), suffices, guesser):
        lower = max(lower, welfare(point))
        # Multipliers that are on their way to zero were not screened in their present proportions.
        falling = point.won > budgets * (1 + point.multipliers)
        trials = [point.multipliers * ~falling] if falling.any() else []
        for trial in [*trials, point.multipliers]:
            if lower < (1 - width) * upper:
                found = bound(trial, price(trial))
                if found < upper:
                    upper, multipliers = found, trial
        if lower >= (1 - width) * upper:
            break
    return Optimum(lower * (1 - rounding), upper * (1 + rounding), multipliers, tolerance)
