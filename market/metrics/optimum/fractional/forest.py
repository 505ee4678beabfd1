"""Solve linear equations whose matrix is cut down to its heaviest spanning forest.

Eliminating leaves first leaves no fill, so each solution takes two steps a node. SciPy's spanning
tree and sparse factorisation would take most of each interior-point step.
"""

from collections.abc import Callable

import numpy as np

from bidsim.market.metrics.optimum.fractional.kernels import bare_kernel
from bidsim.protocol.plugin import Floats, Ints


def forest_solver(ends: Ints, links: Floats, size: int, unit: Floats) -> Callable[[Floats], Floats]:
    """A function from a right-hand side to the solution.

    The matrix has `size` rows, ones on its diagonal, and the negative `links` at the rows and
    columns `ends`. Its first rows and columns are divided by `unit`, and only theirs are returned.
    """
    # Sorting on a few bits is quicker, and being stable it is the same on every processor.
    leading = (links.view(np.uint64) >> np.uint64(43)).astype(np.uint16)
    heaviest = np.argsort(~leading, kind="stable")
    roots, (degrees, parents, order) = np.arange(size), np.zeros((3, size), np.int64)
    factors, pivots = np.zeros(size), np.ones(size)
    count = _factorise(ends, links, heaviest, roots, degrees, parents, order, factors, pivots)

    def solve(right: Floats) -> Floats:
        solution = np.zeros(size)
        solution[: len(unit)] = unit * right
        _substitute(order[:count], parents, factors, pivots, solution)
        return unit * solution[: len(unit)]

    return solve


@bare_kernel
def _factorise(
    ends: Ints,
    links: Floats,
    heaviest: Ints,
    roots: Ints,
    degrees: Ints,
    parents: Ints,
    order: Ints,
    factors: Floats,
    pivots: Floats,
) -> int:
    """List the nodes that have a parent in `order`, children first, and return their number."""
    for link in heaviest:  # Kruskal's method
        a, b = ends[0, link], ends[1, link]
        one, other = _root(roots, a), _root(roots, b)
        if one != other:
            roots[one] = other
            degrees[a], degrees[b] = degrees[a] + 1, degrees[b] + 1
            # Neighbours are combined by exclusive or, so a leaf's one neighbour can be read.
            parents[a], parents[b] = parents[a] ^ b, parents[b] ^ a
    count = 0
    for start in range(len(roots)):
        node = start
        while degrees[node] == 1:
            parent, order[count], degrees[node] = parents[node], node, -1
            parents[parent] ^= node
            degrees[parent] -= 1
            node, count = parent, count + 1
    for link in range(len(links)):  # two nodes may have several links
        for a, b in (ends[0, link], ends[1, link]), (ends[1, link], ends[0, link]):
            factors[a] += links[link] * (degrees[a] < 0) * (parents[a] == b)
    for k in range(count):
        node, parent = order[k], parents[order[k]]
        pivots[parent] = max(pivots[parent] - factors[node] ** 2 / pivots[node], 1e-12)
        factors[node] /= pivots[node]
    return count


def _root(roots: Ints, node: int) -> int:
    while roots[node] != node:
        roots[node] = roots[roots[node]]
        node = roots[node]
    return node


@bare_kernel
def _substitute(order: Ints, parents: Ints, factors: Floats, pivots: Floats, right: Floats) -> None:
    for node in order:
        right[parents[node]] -= factors[node] * right[node]
    for node in range(len(right)):
        right[node] /= pivots[node]
    for k in range(len(order) - 1, -1, -1):
        right[order[k]] -= factors[order[k]] * right[parents[order[k]]]
