"""Solve the Newton equations of few bidders, once only their multipliers are left in them.

Their matrix has a row and a column a bidder. It is `diagonal` plus, for each contest, the
covariance of its candidates' values, weighted by `scaling`. LAPACK's factorisation is no faster at
these sizes, and its rounding depends on the number of threads.
"""

from collections.abc import Callable

import numpy as np

from bidsim.market.metrics.optimum.fractional.kernels import bare_kernel
from bidsim.market.metrics.optimum.fractional.screening import Contests
from bidsim.protocol.plugin import Floats


def cholesky_solver(
    contests: Contests, scaling: Floats, inverse_sums: Floats, diagonal: Floats
) -> Callable[[Floats], None]:
    """A function that overwrites a right-hand side with the solution."""
    factor = np.zeros((len(diagonal), len(diagonal)))
    _factorise(contests, scaling, inverse_sums, diagonal, factor)
    return lambda right: _substitute(factor, right)


@bare_kernel
def _factorise(
    contests: Contests, scaling: Floats, inverse_sums: Floats, diagonal: Floats, matrix: Floats
) -> None:
    """Build the lower triangle of the matrix, and turn it into its Cholesky factor."""
    bidders, values = contests.bidders, contests.values
    for t in range(len(inverse_sums)):
        for j in range(contests.starts[t] + 1, contests.starts[t + 1]):
            a, link = bidders[j], scaling[j] * inverse_sums[t]
            before = 0.0
            for k in range(contests.starts[t], j):
                b = bidders[k]
                matrix[a, b] -= link * values[j] * scaling[k] * values[k]
                matrix[b, b] += link * scaling[k] * values[k] * values[k]
                before += scaling[k]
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
