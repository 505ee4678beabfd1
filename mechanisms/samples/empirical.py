"""Estimates of a product distribution from samples: one row a sample, one column a coordinate."""

import math
import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from scipy import sparse

from bidsim.compiler.functions import kernel
from bidsim.mechanisms.samples.marginals import Discrete
from bidsim.protocol.errors import InputError
from bidsim.protocol.plugin import Floats

_CACHED_CELLS = 2**15


def as_samples(samples: Any) -> Any:
    """A 2-D array or a sparse matrix of floats. A flat list is one column."""
    if isinstance(samples, str | os.PathLike | Mapping):
        raise InputError(
            f"samples must be an array, not {samples!r:.60}; a scenario's [mechanism] may name a "
            'file, as samples = { path = "bids.csv" }'
        )
    try:
        if sparse.issparse(samples):
            grid = sparse.csr_array(samples, dtype=np.float64, copy=True)
            grid.sum_duplicates()
        else:
            grid = np.asarray(samples, np.float64)
    except (TypeError, ValueError):
        raise InputError(
            "samples must be numbers, in rows of equal length, with zero for no bid"
        ) from None
    if 0 in grid.shape:
        raise InputError("samples is empty; give at least one row, with a column for each bidder")
    if grid.ndim not in (1, 2):
        raise InputError(f"samples must be rows by columns, but its shape is {grid.shape}")
    return grid if grid.ndim == 2 else grid.reshape(-1, 1)


def product_empirical(samples: Any) -> tuple[Discrete, ...]:
    """The uniform distribution on each column, taken as independent of the others.

    >>> product_empirical([[1, 2], [2, 2]])
    (Discrete([1., 2.], [0.5, 0.5]), Discrete([2.], [1.]))
    """
    grid = as_samples(samples)
    rows, marginals = grid.shape[0], []
    ranks = np.arange(rows, -1, -1) / rows  # the tails of distinct values, shared by all columns
    for index, column in enumerate(_sorted_columns(grid)):
        if len(column) and not (column[0] >= 0 and column[-1] < math.inf):  # NaN sorts last
            _refuse(grid, index)
        tails = ranks
        if len(column) < rows:  # one zero stands for all that a sparse matrix leaves out
            tails = np.append(1.0, ranks[rows - len(column) :])
            column = np.append(0.0, column)
        repeated = column[1:] == column[:-1]
        if repeated.any():
            firsts = np.flatnonzero(np.concatenate([[True], ~repeated, [True]]))
            column, tails = column[firsts[:-1]], tails[firsts]
        marginals.append(Discrete.from_tails(column, tails))
    return tuple(marginals)


def _sorted_columns(grid: Any) -> Iterator[Floats]:
    if sparse.issparse(grid):
        by_column = grid.tocsc()
        yield from map(np.sort, np.split(by_column.data, by_column.indptr[1:-1]))
        return
    # Transposing a block of rows at a time reads each cache line once, not once for each column.
    columns, block = np.empty(grid.shape[::-1]), max(64, _CACHED_CELLS // grid.shape[1])
    for start in range(0, len(grid), block):
        columns[:, start : start + block] = grid[start : start + block].T
    for column in columns:
        column.sort()
        yield column


def _refuse(grid: Any, index: int) -> None:
    column = (grid[:, [index]].toarray() if sparse.issparse(grid) else grid[:, [index]])[:, 0]
    row = np.argmin((column >= 0) & (column < math.inf))
    raise InputError(
        f"samples has {column[row]} in row {row}, column {index} (from 0); "
        "each must be a finite number, zero or more, with zero for no bid"
    )


def dominated_empirical(
    samples: Any, delta: float = 0.1, kappa: float = 1.0
) -> tuple[Discrete, ...]:
    """The product empirical with each tail q lowered by a Bernstein bound on its error.

    For N samples of n coordinates and a = κ ln(2Nn / δ) / N, q becomes q − √(2q(1 − q)a) − 4a, or
    zero. The mass removed goes to the value 0. With probability 1 − δ the truth dominates the
    result, so a policy that is optimal for it earns at least what it predicts (Guo, Huang and
    Zhang, 2019). A `kappa` under 1 loses less, and forfeits that guarantee.
    """
    if not (0 < delta < 1 and 0 < kappa < math.inf):
        raise InputError(f"delta must be between 0 and 1 and kappa above 0, not {delta}, {kappa}")
    grid = as_samples(samples)
    rows, columns = grid.shape
    margin = kappa * math.log(2 * rows * columns / delta) / rows
    return tuple(_lowered(marginal, margin) for marginal in product_empirical(grid))


def _lowered(marginal: Discrete, margin: float) -> Discrete:
    first = int(marginal.support[0] == 0)
    tails = np.empty(len(marginal.tails) - first + 1)
    kept = _lower(marginal.tails[first:], margin, tails[1:])
    tails[0] = 1.0
    support = np.append(0.0, marginal.support[first : first + kept])
    return Discrete.from_tails(support, tails[: kept + 2])


@kernel
def _lower(tails: Floats, margin: float, lowered: Floats) -> int:
    """Count those that stay positive. The bound is convex in q, so they come first, in order."""
    kept = 0
    for j in range(len(tails)):
        q = tails[j]
        lowered[j] = max(0.0, q - math.sqrt(2 * margin * q * (1 - q)) - 4 * margin)
        kept += int(lowered[j] > 0)
    return kept
