"""What a source of values is, and the blocks of auctions that it yields."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from bidsim.compiler.functions import summing_kernel
from bidsim.protocol.plugin import Floats, Ints, Plugin
from bidsim.protocol.seeds import Stream

Grid = Any  # rounds × bidders: a C-contiguous float64 array, or a sorted `csr_array`


class Block(NamedTuple):
    """Consecutive auctions. All but the values is optional, and has a row for each round."""

    values: Grid
    segments: Ints | None = None
    competing_bids: Floats | None = None
    outcomes: Floats | None = None
    rows: Ints | None = None  # of the data, if it is resampled
    groups: Ints | None = None  # in an experiment

    def take(self, rounds: slice | Ints) -> "Block":
        if isinstance(rounds, slice) and rounds.stop - rounds.start == self.values.shape[0]:
            return self
        rest = [None if part is None else part[rounds] for part in self[1:]]
        if isinstance(rounds, slice):
            return Block._make([rows(self.values, rounds), *rest])
        dense = isinstance(self.values, np.ndarray)  # where `take` is quicker than an index
        values = np.take(self.values, rounds, axis=0) if dense else self.values[rounds]
        return Block._make([values, *rest])._replace(rows=rounds)


class Profile(NamedTuple):
    """What is known of each bidder's values before a run."""

    eligible: Floats  # her share of the rounds
    top: Floats  # their maximum or, if they have none, their 99.99% quantile


Reader = Callable[[int, int], Block]  # from the first round, and the round after the last


class Values(Plugin):
    """A source of values. To write your own, subclass `Generated`."""

    kind = ""

    @property
    def shape(self) -> tuple[int | None, int | None]:
        """The numbers of rounds and of bidders, where the source fixes them."""
        return None, None

    @property
    def is_sparse(self) -> bool:
        return False

    @property
    def is_iid(self) -> bool:
        """Whether every round is known to be an independent draw from one distribution."""
        return self.declares("iid")

    @property
    def is_bounded(self) -> bool:
        return True

    @property
    def chunk(self) -> int:
        """Reading is cheapest between multiples of this many rounds."""
        return 1

    def profile(self, bidders: int) -> Profile:
        raise NotImplementedError

    def reader(self, seed: int, bidders: int, stream: Stream = Stream.VALUES) -> Reader:
        """Access to any rounds of one seed's values. The same rounds always read the same."""
        raise NotImplementedError

    def count_eligible(self, seed: int, bidders: int, start: int, stop: int) -> Floats | None:
        """Each bidder's positive values in those rounds, if known without reading them."""
        return None

    def check_unchanged(self) -> None:
        """Raise if a second reading would differ from the first."""


def csr(data: Floats, bidders: Any, row_starts: Any, width: int) -> Any:
    """A `csr_array` over these very arrays. Its constructor would check and copy them."""
    matrix = sparse.csr_array((len(row_starts) - 1, width))
    fits = row_starts[-1] < 2**31
    matrix.data, matrix.indices = data, bidders.astype(np.int32 if fits else np.int64, copy=False)
    matrix.indptr = row_starts.astype(matrix.indices.dtype, copy=False)
    return matrix


def rows(values: Grid, rounds: slice) -> Grid:
    """Some consecutive rounds of `values`, without a copy."""
    if isinstance(values, np.ndarray):
        return values[rounds]
    starts = values.indptr[rounds.start : rounds.stop + 1]
    cells = slice(starts[0], starts[-1])
    return csr(values.data[cells], values.indices[cells], starts - starts[0], values.shape[1])


def scaled(values: Grid, factors: Floats) -> Grid:
    """`values` with each bidder's multiplied by her factor."""
    if isinstance(values, np.ndarray):
        return values * factors
    data = values.data * factors[values.indices]
    return csr(data, values.indices, values.indptr, values.shape[1])


def column_stats(values: Grid) -> Floats:
    """Three rows with a column for each bidder: her count of positive values, their maximum, and a
    sum that is finite only if all of her values are valid, and that changes when they do."""
    found = np.zeros((3, values.shape[1]))
    if isinstance(values, np.ndarray):
        _stats_dense(read_only(values), *found)
    else:
        _stats_sparse(read_only(values.data), read_only(values.indices), *found)
    return found


def read_only(array: np.ndarray) -> np.ndarray:
    view = array.view()
    view.flags.writeable = False
    return view


@summing_kernel
def _stats_dense(values: Floats, counts: Floats, tops: Floats, sums: Floats) -> None:
    for t in range(values.shape[0]):
        for i in range(values.shape[1]):
            _note(values[t, i], t, i, counts, tops, sums)


@summing_kernel
def _stats_sparse(data: Floats, bidders: Any, counts: Floats, tops: Floats, sums: Floats) -> None:
    for k in range(len(data)):
        _note(data[k], k, bidders[k], counts, tops, sums)


def _note(value: float, place: int, i: int, counts: Floats, tops: Floats, sums: Floats) -> None:
    counts[i] += value > 0
    tops[i] = value if value > tops[i] else tops[i]
    sums[i] += value * (place + 1) if value >= 0 else np.inf
