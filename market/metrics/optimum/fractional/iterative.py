"""The Newton equations of many bidders, by conjugate gradients.

Near the optimum the bidders who still share contests form a forest, and the matrix is dominated by
its edges. So the preconditioner is the diagonal with the heaviest spanning forest, which factorises
without fill. Slots add small cycles: where those slow it late in the search, they are kept too.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from bidsim.market.metrics.optimum.fractional.forest import forest_solver
from bidsim.market.metrics.optimum.fractional.kernels import bare_kernel
from bidsim.market.metrics.optimum.fractional.screening import Contests
from bidsim.protocol.plugin import Floats, Ints

_MAX_ITERATIONS, _FEW_ITERATIONS = 300, 5
_CROWD = 8  # the fewest candidates for which a contest gets a node of its own


class IterativeSolver:
    """For the steps of one interior-point path."""

    def __init__(self) -> None:
        self._patience = _MAX_ITERATIONS // 3  # the iterations that the forest is given

    def __call__(
        self,
        contests: Contests,
        scaling: Floats,
        inverse_sums: Floats,
        diagonal: Floats,
        slack: Floats,
        gap: float,
    ) -> Callable[[Floats], None]:
        """As `cholesky_solver`, until each bidder's residual is about as small as her `slack`.

        `gap` is the relative duality gap. As it falls, lasting links grow and the rest shrink.
        """
        whole, least = diagonal.copy(), min(gap, 1e-3)
        ends, links = np.empty((2, len(scaling)), np.int64), np.empty(len(scaling))
        count, size = _strong_links(contests, scaling, inverse_sums, whole, least, ends, links)
        ends, links, unit = ends[:, :count].copy(), links[:count], 1 / np.sqrt(whole)
        precondition = forest_solver(ends, links, size, unit)
        may_fill, solution, residual = gap < 1e-3, np.zeros(len(whole)), np.zeros(len(whole))
        solved = np.zeros(len(whole))

        def multiply(direction: Floats) -> Floats:
            image = diagonal * direction
            _add_product(contests, scaling, inverse_sums, direction, image)
            return image

        def improve(most: int) -> bool:
            return conjugate_gradients(multiply, precondition, solution, residual, 1 / slack, most)

        def solve(right: Floats) -> None:
            nonlocal precondition, may_fill
            residual[:] += right - solved  # the last solution is a good start
            solved[:] = right
            if not improve(self._patience):
                graph = sparse.csr_array((links, ends), (size, size))
                if may_fill and graph.nnz <= 4 * size:
                    precondition, may_fill = _preconditioner(graph, whole), False
                    self._patience = _FEW_ITERATIONS  # the same cycles will slow the later steps
                improve(_MAX_ITERATIONS)
            right[:] = solution

        return solve


def conjugate_gradients(
    multiply: Callable[[Floats], Floats],
    precondition: Callable[[Floats], Floats],
    solution: Floats,
    residual: Floats,
    weights: Floats,
    iterations: int,
) -> bool:
    """Improve `solution` and its `residual` until weights × |residual| averages 1, if it can."""
    direction = precondition(residual)
    size = (residual * direction).sum()
    for _ in range(iterations):
        image = multiply(direction)
        curvature = (direction * image).sum()
        if not curvature > 0:
            return True
        length = size / curvature
        solution += length * direction
        residual -= length * image
        if not (abs(residual) * weights).sum() > len(weights):
            return True
        smoothed = precondition(residual)
        size, before = (residual * smoothed).sum(), size
        direction = smoothed + size / before * direction
    return False


def _preconditioner(links: Any, diagonal: Floats) -> Callable[[Floats], Floats]:
    from scipy.sparse.linalg import splu

    n, size = len(diagonal), links.shape[0]
    factor = splu(
        (links + links.T + (1 + 1e-12) * sparse.eye_array(size)).tocsc(),
        permc_spec="MMD_AT_PLUS_A",
        diag_pivot_thresh=0,
        options={"SymmetricMode": True},
    )
    unit, blank = 1 / np.sqrt(diagonal), np.zeros(size - n)
    return lambda residual: unit * factor.solve(np.append(unit * residual, blank))[:n]


@bare_kernel
def _strong_links(
    contests: Contests,
    scaling: Floats,
    inverse_sums: Floats,
    diagonal: Floats,
    least: float,
    ends: Ints,
    links: Floats,
) -> tuple[int, int]:
    """Complete the diagonal, and list entries of the matrix, scaled to a diagonal of ones.

    Each contest counts as a star, whose edges under `least` are not listed. The hub is its
    candidate of largest scaling or, in a crowd that none dominates, a new node that stands for its
    price. Returns the numbers of entries and of nodes.
    """
    bidders, values, count, nodes = contests.bidders, contests.values, 0, len(diagonal)
    for listing in range(2):
        for t in range(len(inverse_sums)):
            hub, others = contests.starts[t], 0.0
            for j in range(hub + 1, contests.starts[t + 1]):
                others += min(scaling[j], scaling[hub])
                hub = j if scaling[j] > scaling[hub] else hub
            crowded = (
                contests.starts[t + 1] - contests.starts[t] >= _CROWD and others > scaling[hub]
            )
            for j in range(contests.starts[t], contests.starts[t + 1]):
                a, b, link = np.int64(bidders[j]), np.int64(bidders[hub]), scaling[j]
                if not crowded:
                    link *= scaling[hub] * inverse_sums[t] * (j != hub)
                if not listing:
                    diagonal[a] += link * values[j] * values[j]
                    diagonal[b] += 0.0 if crowded else link * values[hub] * values[hub]
                    continue
                if crowded:
                    b, link = (
                        np.int64(nodes),
                        link * values[j] * np.sqrt(inverse_sums[t] / diagonal[a]),
                    )
                else:
                    link *= values[j] * values[hub] / np.sqrt(diagonal[a] * diagonal[b])
                if link > least:
                    ends[0, count], ends[1, count], links[count] = min(a, b), max(a, b), -link
                    count += 1
            nodes += listing and crowded
    return count, nodes


@bare_kernel
def _add_product(
    contests: Contests, scaling: Floats, inverse_sums: Floats, vector: Floats, image: Floats
) -> None:
    bidders, values = contests.bidders, contests.values
    for t in range(len(inverse_sums)):
        mean = 0.0
        for j in range(contests.starts[t], contests.starts[t + 1]):
            mean += scaling[j] * values[j] * vector[bidders[j]]
        mean *= inverse_sums[t]
        for j in range(contests.starts[t], contests.starts[t + 1]):
            image[bidders[j]] += scaling[j] * values[j] * (values[j] * vector[bidders[j]] - mean)
