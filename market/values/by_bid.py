"""Numbers other than values that are given for each bid, such as click rates and reserves."""

from collections.abc import Callable
from typing import Any

import numpy as np

from bidsim.market.values.base import Block, Grid, Reader, Values, csr, rows
from bidsim.market.values.generated import Generated, Pattern
from bidsim.market.values.recorded import Recorded
from bidsim.protocol.plugin import Floats, Ints
from bidsim.protocol.seeds import Stream

# The numbers of a source for one block, in the order in which the block stores its values.
ByBid = Callable[[Values, Stream], Floats]


def flat(values: Grid) -> Floats:
    """A grid's stored numbers, without a copy."""
    return np.asarray(values.reshape(-1) if isinstance(values, np.ndarray) else values.data)


def like(values: Grid, numbers: Floats) -> Grid:
    """A grid with the cells of `values`, from one number for each that it stores."""
    if isinstance(values, np.ndarray):
        return numbers.reshape(values.shape)
    return csr(numbers, values.indices, values.indptr, values.shape[1])


def bidders_of(values: Grid) -> Ints:
    """Whose each stored number is."""
    if isinstance(values, np.ndarray):
        return np.tile(np.arange(values.shape[1]), len(values))
    return np.asarray(values.indices)


def by_bid(read: Reader, rounds: int, seed: int, start: int, block: Block) -> ByBid:
    """For the `block` that `read` gave from round `start`, in a run of so many `rounds`."""
    values = block.values
    stop = start + values.shape[0]

    def pattern(first: int, end: int) -> Pattern:
        # A chunked model draws whole chunks, which can reach past the block and past the run.
        cells = values if (first, end) == (start, stop) else read(first, min(end, rounds)).values
        starts = np.pad(cells.indptr, (0, end - first - cells.shape[0]), "edge")
        return Pattern(starts, cells.indices, None)

    def numbers(source: Any, stream: Stream) -> Floats:
        if isinstance(source, Generated):
            patterns = None if isinstance(values, np.ndarray) else pattern
            return flat(source.read(seed, stream, start, stop, values.shape[1], patterns))
        assert isinstance(source, Recorded)
        if block.rows is None:
            return _at_cells(rows(source.values, slice(start, stop)), values)
        return _at_cells(source.values[block.rows], values)

    return numbers


def _at_cells(given: Grid, values: Grid) -> Floats:
    if isinstance(values, np.ndarray):
        return flat(given if isinstance(given, np.ndarray) else given.toarray())
    if not isinstance(given, np.ndarray):
        same_rows = np.array_equal(given.indptr, values.indptr)
        if same_rows and np.array_equal(given.indices, values.indices):
            return flat(given)
    if not len(values.indices):
        return np.empty(0)
    rounds = np.repeat(np.arange(values.shape[0]), np.diff(values.indptr))
    return np.asarray(given[rounds, values.indices])
