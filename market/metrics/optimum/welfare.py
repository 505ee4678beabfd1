"""The optimum of liquid welfare, from its linear programme."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from scipy import sparse

from bidsim.market.metrics.optimum.bracket import Optimum
from bidsim.protocol.plugin import Floats


def solve(
    blocks: Callable[[], Iterable[tuple[Any, Floats]]], budgets: Floats, tolerance: float = 1e-6
) -> Optimum:
    """The optimum of the auctions that `blocks()` replays, as pairs of values and click rates."""
    from scipy.optimize import linprog

    n = len(budgets)
    gains, limits, caps = [], [], []
    for values, rates in blocks():
        bids = sparse.coo_array(values)
        for k, drop in enumerate(rates - np.append(rates[1:], 0), 1):
            each = np.arange(bids.nnz)
            gains.append(sparse.coo_array((drop * bids.data, (bids.col, each)), (n, bids.nnz)))
            limits.append(
                sparse.coo_array((each * 0 + 1, (bids.row, each)), (bids.shape[0], bids.nnz))
            )
            caps.append(np.full(bids.shape[0], k))
    gain = sparse.hstack(gains).tocsr()
    if not gain.sum():
        return Optimum(0.0, 0.0, np.ones(n), tolerance)
    unit = gain.max()
    matrix = sparse.block_array(
        [[sparse.eye_array(n), -gain / unit], [None, sparse.block_diag(limits)]]
    )
    top = np.append(np.asarray(budgets) / unit, np.ones(gain.shape[1]))
    lp = linprog(
        np.append(-np.ones(n), np.zeros(gain.shape[1])),
        matrix,
        np.concatenate([np.zeros(n), *caps]),
        bounds=np.column_stack([0 * top, top]),
        method="highs-ipm",
    )
    best = -lp.fun * unit
    return Optimum(best * (1 - 1e-9), best * (1 + 1e-9), -lp.ineqlin.marginals[:n], tolerance)


def offline_optimum(
    values: Any, budgets: Any, click_rates: Any = (1.0,), tolerance: float = 1e-6
) -> Optimum:
    """The optimum of a matrix of values, rounds by bidders."""
    rates = np.asarray(click_rates, float)
    return solve(lambda: [(sparse.csr_array(values), rates)], np.asarray(budgets, float), tolerance)
