"""The sum of many functions at many points, in a time far below functions × points.

The points are cut into blocks, those into smaller blocks, and so on. Where a polynomial fits a
function over a block, the function is read only at the block's Chebyshev points, and the sum of all
such is interpolated once. So a function is read at the points themselves only near its own kinks
and jumps, which need not be known.
"""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev

from bidsim.protocol.plugin import Floats, Ints

# A call of SciPy costs as much as thousands of points, so there are few levels of many blocks.
_SMALLEST, _PARTS, _MOST_BLOCKS = 256, 32, 64
_NODES = chebyshev.chebpts2(17)
_TO_COEFFICIENTS = np.linalg.inv(chebyshev.chebvander(_NODES, len(_NODES) - 1)).T
_WORST_MISS = 1e-9  # however narrow the block


def interpolated_sum(
    functions: Iterable[Callable[[Floats], Any]], x: Floats, rows: int, tolerance: float
) -> Floats:
    """Σ functions(x), where each gives some `rows` of numbers for any rising points.

    One row must be monotone and move wherever the others do, so that nothing hides between the
    Chebyshev points. `tolerance` is for one function's error × the width of one block.
    """
    levels = [_Blocks(x, _SMALLEST, rows, tolerance)]
    while len(levels[0].nodes) > _MOST_BLOCKS:
        levels.insert(0, _Blocks(x, levels[0].size * _PARTS, rows, tolerance))
    total = np.zeros((rows, len(x)))
    for function in functions:
        rough = np.arange(len(levels[0].nodes))
        for level in levels:
            if len(rough):
                rough = level.add(function, rough)
        if len(rough):
            total[:, rough] += function(x[rough])
    return total + sum(level.at_points() for level in levels)


class _Blocks:
    """Blocks of `size` consecutive points, each with the sum of the polynomials fitted over it."""

    def __init__(self, x: Floats, size: int, rows: int, tolerance: float) -> None:
        self.size, self._count = size, len(x)
        self._part_size = 1 if size == _SMALLEST else size // _PARTS
        points = np.pad(x, (0, -len(x) % size), "edge").reshape(-1, size)
        lows, highs = points[:, :1], points[:, -1:]
        widths = np.maximum(highs - lows, np.finfo(float).tiny)
        self.nodes = np.minimum(lows + widths * (_NODES + 1) / 2, highs)
        self._places = (points - lows) / widths * 2 - 1
        self._allowed = tolerance / np.maximum(widths[:, 0], tolerance / _WORST_MISS)
        self._coefficients = np.zeros((rows, *self.nodes.shape))

    def add(self, function: Callable[[Floats], Any], blocks: Ints) -> Ints:
        """Add it over those of the `blocks` where it fits. Returns the parts of the others."""
        heights = np.reshape(function(self.nodes[blocks].ravel()), (-1, len(blocks), len(_NODES)))
        # Taken from the last height, so that a constant of any size fits exactly.
        coefficients = (heights - heights[..., -1:]) @ _TO_COEFFICIENTS
        coefficients[..., 0] += heights[..., -1]
        fits = np.abs(coefficients[..., -3:]).max(axis=(0, 2)) <= self._allowed[blocks]
        self._coefficients[:, blocks[fits]] += coefficients[:, fits]
        each = self.size // self._part_size
        parts = (blocks[~fits, None] * each + np.arange(each)).ravel()
        return parts[parts * self._part_size < self._count]

    def at_points(self) -> Floats:
        by_degree = np.moveaxis(self._coefficients, -1, 0)[..., None]
        heights = chebyshev.chebval(self._places, by_degree, tensor=False)
        return np.asarray(heights.reshape(len(heights), -1)[:, : self._count])
