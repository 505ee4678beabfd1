"""Values that are drawn on demand, and drawn again from the seed whenever they are needed."""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy import sparse

from bidsim.market.values.base import Block, Grid, Profile, Reader, Values, column_stats, csr, rows
from bidsim.market.values.draws import (
    draw_dense,
    draw_sparse,
    normal,
    stream_keys,
    uniform_by_round,
)
from bidsim.protocol import randomness, seeds
from bidsim.protocol.errors import InputError, PluginError, place_of
from bidsim.protocol.plugin import Floats, Ints, NonNegative, is_built_in
from bidsim.protocol.seeds import Stream

_CHUNK = 512  # rounds that share one NumPy generator
_BY_CELL, _BY_ROUND, _BY_CHUNK = range(3)


class Pattern(NamedTuple):
    """The eligible bidders of some rounds. Round t has the entries from `starts[t]` to the next."""

    starts: Ints
    bidders: Ints
    weights: Floats | None  # what multiplies each value, unless all are 1


@dataclass(frozen=True)
class Cells:
    """The pairs of round and bidder that a model is asked to value.

    Each method returns an array that broadcasts to `shape`: rounds × bidders or, under targeting,
    one entry for each eligible pair.
    """

    seed: int
    stream: Stream
    start: int
    stop: int
    bidders: int
    pattern: Pattern | None = None  # under targeting
    _calls: Iterator[int] = field(default_factory=itertools.count)  # so that each draws afresh

    @property
    def shape(self) -> tuple[int, ...]:
        return (
            self.pattern.bidders.shape if self.pattern else (self.stop - self.start, self.bidders)
        )

    def by_bidder(self, numbers: Any) -> Any:
        """Spread one number for each bidder, or one for all, over the cells."""
        numbers = np.asarray(numbers)
        return numbers[self.pattern.bidders] if self.pattern and numbers.ndim else numbers

    def by_round(self, numbers: Any) -> Any:
        """Spread one number for each round from `start` to `stop` over the cells."""
        return (
            np.repeat(numbers, np.diff(self.pattern.starts)) if self.pattern else numbers[:, None]
        )

    def uniform(self, low: Any = 0.0, high: Any = 1.0) -> Floats:
        """One independent draw for each cell, between bounds that may differ by bidder.

        It depends on the seed, the round and the bidder alone, so that adding a bidder, a round or
        targeting leaves the other draws as they were.
        """
        keys = stream_keys(self.seed, self.stream, self._use(_BY_CELL), self.bidders)
        draws = np.empty(self.shape)
        if self.pattern is None:
            lows = np.zeros(self.bidders) + low
            draw_dense(keys, self.start, lows, high - lows, draws)
        else:
            draw_sparse(keys, self.start, self.pattern.starts, self.pattern.bidders, draws)
            if np.any(low) or np.any(high != 1):
                draws *= self.by_bidder(np.subtract(high, low))
                draws += self.by_bidder(low)
        return draws

    def normal(self) -> Floats:
        """One independent standard normal draw for each cell."""
        return normal(self.uniform(), self.uniform())

    def round_uniform(self) -> Floats:
        """One draw from (0, 1) for each round, to be shared by its bidders."""
        return uniform_by_round(self.seed, self.stream, self.start, self.stop, self._use(_BY_ROUND))

    def round_normal(self) -> Floats:
        return normal(self.round_uniform(), self.round_uniform())

    def _use(self, form: int) -> int:
        return form + 3 * next(self._calls)

    def generator(self) -> np.random.Generator:
        """A NumPy generator for these cells alone, keyed by the seed and the chunk's number."""
        return seeds.generator(self.seed, self.stream, self._use(_BY_CHUNK), self.start // _CHUNK)


class Generated(Values):
    """A value model. Subclass it, annotate your parameters, and define `draw`.

    `scales` multiplies the values of all bidders, or of each.
    """

    kind = ""
    chunked: ClassVar[bool] = True  # False is faster, if `draw` never calls `cells.generator()`

    scales: NonNegative | tuple[NonNegative, ...] = 1.0

    def draw(self, cells: Cells) -> Any:
        """The cells' values, before `scales`."""
        raise NotImplementedError

    def outline(self, bidders: int) -> tuple[Any, Any]:
        """The share of values that are positive, and their top, before `scales`."""
        rounds = max(min(_CHUNK, 2**25 // bidders), 2**20 // bidders)
        sample = self._checked(Cells(0, Stream.VALUES, 0, rounds, bidders))
        return np.mean(sample > 0, axis=0), sample.max(axis=0)

    def scaled_draw(self, cells: Cells) -> Floats:
        draws = self._checked(cells)
        return draws if self.scales == 1 else draws * cells.by_bidder(self.scales)

    def _checked(self, cells: Cells) -> Floats:
        draws = np.ascontiguousarray(np.broadcast_to(self.draw(cells), cells.shape), np.float64)
        if (
            not is_built_in(type(self))
            and not np.isfinite(column_stats(draws.reshape(-1, 1))).all()
        ):
            raise InputError(
                f"{type(self).__name__} drew a value that is negative, NaN or infinite"
            )
        return draws

    @property
    def shape(self) -> tuple[None, int | None]:
        return None, len(self.scales) if isinstance(self.scales, tuple) else None

    @property
    def chunk(self) -> int:
        return _CHUNK if self.chunked else 1

    def profile(self, bidders: int) -> Profile:
        if not is_built_in(type(self)):
            self._check_repeatable(bidders)
        eligible, top = self.outline(bidders)
        tops = np.zeros(bidders) + top * np.asarray(self.scales)
        return Profile(eligible * (tops > 0), tops)

    def _check_repeatable(self, bidders: int) -> None:
        """The optimum and audits read the values again, and must find those that the run met."""
        cls = type(self)
        randomness.refuse_outside_generators(cls, ["draw"])
        stop = min(_CHUNK, max(2, 2**20 // bidders))
        start = 0 if self.chunked else stop // 2
        first, second = (
            self._checked(Cells(0, Stream.VALUES, k, stop, bidders)) for k in (0, start)
        )
        if not np.allclose(first[start:], second, rtol=1e-12, atol=0):
            raise PluginError(
                f"{cls.__name__} drew other values when asked for the same rounds again. Draw only "
                f"from `cells`, and keep nothing between calls\n{place_of(cls, 'draw')}"
            )

    def count_eligible(self, seed: int, bidders: int, start: int, stop: int) -> Floats | None:
        # A user's model is profiled from its first rounds, which say nothing of the later ones.
        if not is_built_in(type(self)):
            return None
        eligible = _always_or_never(self, bidders)
        return None if eligible is None else eligible * (stop - start)

    def reader(self, seed: int, bidders: int, stream: Stream = Stream.VALUES) -> Reader:
        return lambda start, stop: Block(self.read(seed, stream, start, stop, bidders, None))

    def read(
        self, seed: int, stream: Stream, start: int, stop: int, bidders: int, patterns: Any
    ) -> Grid:
        """Some rounds' values. `patterns(start, stop)`, if given, says which cells are eligible."""

        def grid(first: int, end: int) -> Grid:
            pattern = patterns(first, end) if patterns else None
            draws = self.scaled_draw(Cells(seed, stream, first, end, bidders, pattern))
            if pattern is None:
                return draws
            weighted = draws if pattern.weights is None else draws * pattern.weights
            return csr(weighted, pattern.bidders, pattern.starts, bidders)

        if self.chunk == 1:
            return grid(start, stop)
        first = start - start % _CHUNK
        chunks = [grid(each, each + _CHUNK) for each in range(first, stop, _CHUNK)]
        whole = sparse.vstack(chunks, "csr") if patterns else np.concatenate(chunks)
        return rows(whole, slice(start - first, stop - first))


@functools.lru_cache(maxsize=8)
def _always_or_never(model: Generated, bidders: int) -> Floats | None:
    """Ones for the bidders who are always eligible, if the rest never are."""
    eligible = model.profile(bidders).eligible
    return eligible if ((eligible == 0) | (eligible == 1)).all() else None
