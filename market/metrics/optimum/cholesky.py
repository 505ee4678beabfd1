"""Solve the Newton equations of few bidders, once only their multipliers are left in them.

Their matrix has a row and a column a bidder. It is `diagonal` plus, for each lot, the covariance
of its claims' values when they are weighted by `give`. No BLAS is used, because its rounding
depends on the number of threads.
"""

from collections.abc import Callable

import numpy as np

from bidsim.market.metrics.optimum.kernels import bare_kernel
from bidsim.market.metrics.optimum.screening import Lots
from bidsim.protocol.plugin import Floats


def cholesky_solver(
    lots: Lots, give: Floats, lot_give: Floats, diagonal: Floats
) -> Callable[[Floats], None]:
    """A function that overwrites a right-hand side with the solution."""
    factor = np.zeros((len(diagonal), len(diagonal)))
    _factorise(lots, give, lot_give, diagonal, factor)
    return lambda right: _substitute(factor, right)


@bare_kernel
def _factorise(
    lots: Lots, give: Floats, lot_give: Floats, diagonal: Floats, matrix: Floats
) -> None:
    """Build the lower triangle of the matrix, and turn it into its Cholesky factor."""
    bidders, values = lots.bidders, lots.values
    for t in range(len(lot_give)):
        for j in range(lots.starts[t] + 1, lots.starts[t + 1]):
            a, link = bidders[j], give[j] * lot_give[t]
            before = 0.0
            for k in range(lots.starts[t], j):
                b = bidders[k]
                matrix[a, b] -= link * values[j] * give[k] * values[k]
                matrix[b, b] += link * give[k] * values[k] * values[k]
                before += give[k]
            matrix[a, a] += link * before * values[j] * values[j]
    for a in range(len(diagonal)):
        matrix[a, a] += diagonal[a]
        for b in range(a + 1):
            rest = matrix[a, b]
            for k in range(b):
                rest -= matrix[a, k] * matrix[b, k]
            if b < a:
                matrix[a, b] = rest / matrix[b, b]
            else:
                matrix[a, a] = np.sqrt(max(rest, 1e-15 * matrix[a, a]))


@bare_kernel
def _substitute(factor: Floats, right: Floats) -> None:
    for a in range(len(right)):
        rest = right[a]
        for k in range(a):
            rest -= factor[a, k] * right[k]
        right[a] = rest / factor[a, a]
    for a in range(len(right) - 1, -1, -1):
        right[a] /= factor[a, a]
        for k in range(a):
            right[k] -= factor[a, k] * right[a]
