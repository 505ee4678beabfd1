"""The optimum of liquid welfare when each slot must be sold whole.

    maximise    Σ_i welfare_i
    subject to  welfare_i ≤ budget_i  and  welfare_i ≤ Σ worth × wins, over her goods and slots

`wins` counts the copies of a good in which a bidder takes a slot. Neither a slot's nor a bidder's
counts add up to more than the good's `copies`.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from bidsim.market.metrics.inputs import checked
from bidsim.market.metrics.optimum.bracket import Optimum, total
from bidsim.market.metrics.programs import IntegerProgram, distinct_goods
from bidsim.market.values.base import Grid
from bidsim.protocol.plugin import Floats

if TYPE_CHECKING:
    from bidsim.market.metrics.hindsight import Hindsight

MAX_BIDS = 2_000
TOLERANCE = 1e-6
_HINT = "use the fractional optimum, which is above it by at most each bidder's largest value"


def integral_optimum(
    values: Any, budgets: Any, click_rates: Sequence[float] = (1.0,), seconds: float = 10.0
) -> Optimum:
    """The best liquid welfare from whole auctions, for a small matrix of rounds × bidders.

    The problem is NP-hard, so more than 2,000 bids × slots are refused; identical auctions count
    once. If `seconds` run out first, the bracket is still valid but is not `converged`. It has no
    multipliers.

    >>> round(integral_optimum([[10, 10, 10]], [1, 1, 1]).upper, 5)
    1.0
    """
    grid, limits, rates = checked(values, budgets, click_rates)
    return _solve([(grid, rates)], limits, seconds)


def integral_of_run(hindsight: "Hindsight", seconds: float) -> Optimum:
    hindsight.require_plain("the integral optimum", "run.optimum already sells their slots whole")
    groups = hindsight.groups()
    every_block = (block for group in groups for block in hindsight.group_blocks(group))
    distinct_goods(every_block, MAX_BIDS, _HINT)  # to refuse before any period is solved
    share = seconds / len(groups)
    found = total([_solve(hindsight.group_blocks(each), each.budgets, share) for each in groups])
    columns = groups[0].columns
    return found if columns is None else replace(found, multipliers=found.multipliers[columns])


def _solve(blocks: Iterable[tuple[Grid, Floats]], budgets: Floats, seconds: float) -> Optimum:
    goods, none = distinct_goods(blocks, MAX_BIDS, _HINT), np.full(len(budgets), np.nan)
    program, parts = IntegerProgram(), []
    for good in goods:
        # Whole numbers of copies with these sums can always be dealt out, a slot each, to auctions.
        worth = np.minimum(np.outer(good.values, good.click_rates), budgets[good.bidders, None])
        wins = program.variables(np.full(worth.shape, good.copies), whole=True)
        for line in (*wins.T, *(wins if len(good.click_rates) > 1 else ())):
            program.require((line, 1), high=good.copies)
        parts.append((wins.ravel(), worth.ravel(), good.bidders.repeat(worth.shape[1])))
    if not any(part[1].any() for part in parts):
        return Optimum(0.0, 0.0, none, TOLERANCE)

    wins, worth, owners = map(np.concatenate, zip(*parts, strict=True))
    unit, present = worth.max() / 100, np.unique(owners)  # well above HiGHS's absolute tolerances
    welfare = program.variables(budgets[present] / unit)
    for i, hers in zip(present, welfare, strict=True):
        program.require((hers, 1), (wins[owners == i], -worth[owners == i] / unit), high=0)
    found = program.minimise((welfare, -1), TOLERANCE / 2, seconds)
    if found.x is None:
        return Optimum(0.0, float(budgets.sum()), none, TOLERANCE)
    won = np.bincount(owners, worth * found.x[wins].round(), len(budgets))
    lower = float(np.minimum(budgets, won).sum())
    return Optimum(lower, max(lower, -found.mip_dual_bound * unit), none, TOLERANCE)
