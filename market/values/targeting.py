"""Targeting: each auction belongs to a segment, and only its bidders have values."""

import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from bidsim.compiler.functions import kernel
from bidsim.market.values.base import Block, Profile, Reader, Values, csr
from bidsim.market.values.draws import uniform_by_round
from bidsim.market.values.generated import Generated, Pattern
from bidsim.market.values.recorded import Recorded
from bidsim.protocol import seeds
from bidsim.protocol.errors import InputError, unknown
from bidsim.protocol.plugin import Count, Floats, Ints, NonNegative, Plugin, Positive
from bidsim.protocol.seeds import Stream

_COUNTED_AT_ONCE = 2**16  # rounds


class Eligibility(NamedTuple):
    weights: Any  # segments × bidders, sparse: what multiplies a value; absent if not targeted
    shares: Floats  # of the traffic, by segment
    segments: tuple[Any, ...]

    def graph(self, names: Sequence[str]) -> Any:
        """The same as a bipartite networkx graph, in the form that `Market` takes."""
        import networkx as nx

        graph, cells = nx.Graph(), self.weights.tocoo()
        graph.add_nodes_from(names, bipartite=0)
        for segment, share in zip(self.segments, self.shares.tolist(), strict=True):
            graph.add_node(segment, bipartite=1, share=share)
        edges = zip(cells.row, cells.col, cells.data.tolist(), strict=True)
        graph.add_weighted_edges_from((names[i], self.segments[s], w) for s, i, w in edges)
        return graph


class Targeting(Plugin):
    """Who bids on which segment."""

    kind = ""

    def eligibility(self, names: Sequence[str]) -> Eligibility:
        raise NotImplementedError


class Segments(Targeting):
    """For each segment, the names or indices of its bidders, or a table from those to weights.

    A weight multiplies her values there. `shares` gives the segments' relative traffic (or 1).
    """

    positional = ("bidders",)

    bidders: dict[Any, list[int | str] | dict[int | str, Positive]]
    shares: dict[Any, NonNegative] | None = None

    @classmethod
    def from_graph(cls, graph: Any, names: Sequence[str]) -> "Segments":
        """Read a networkx graph in which nodes that are a bidder's name or index are bidders.

        The rest are segments. Edges may have a `weight`, and segments a `share`.
        """
        known = {*names, *range(len(names))}
        bidders: dict[Any, Any] = {node: {} for node in graph if node not in known}
        for one, other, weight in graph.edges(data="weight", default=1.0):
            if (one in known) == (other in known):
                raise InputError(
                    f"the edge from {one!r} to {other!r} must join a bidder and a segment; "
                    f"the bidders are called {', '.join(names[:3])}, … or by their index"
                )
            bidder, segment = (one, other) if one in known else (other, one)
            bidders[segment][bidder] = weight
        shares = {segment: graph.nodes[segment].get("share", 1.0) for segment in bidders}
        return cls(bidders=bidders, shares=shares)

    def eligibility(self, names: Sequence[str]) -> Eligibility:
        index = {key: i for i, name in enumerate(names) for key in (i, name)}
        cells = {}
        for row, members in enumerate(self.bidders.values()):
            for bidder in members:
                if bidder not in index:
                    raise InputError(unknown("bidder", bidder, names))
                cells[row, index[bidder]] = members[bidder] if isinstance(members, dict) else 1.0
        given = self.shares or {}
        for segment in given:
            if segment not in self.bidders:
                raise InputError(unknown("segment", segment, map(str, self.bidders)))
        shares = np.array([given.get(segment, 1.0) for segment in self.bidders])
        if not cells or not shares.any():
            raise InputError("targeting needs a segment with traffic, and a bidder on one")
        places, shape = np.array(list(cells)).T, (len(self.bidders), len(names))
        weights = sparse.csr_array((list(cells.values()), tuple(places)), shape)
        return Eligibility(weights, shares / shares.sum(), tuple(self.bidders))


class RandomTargeting(Targeting):
    """Each of `segments` is targeted by `per_segment` bidders, drawn at random.

    The k-th segment's traffic is in proportion to 1 / k ** `skew`. The graph comes from its own
    `seed`, so that it is the same in every run.
    """

    kind = "random"

    segments: Count
    per_segment: Count
    skew: NonNegative = 0.0
    seed: int = 0

    def eligibility(self, names: Sequence[str]) -> Eligibility:
        if self.per_segment > len(names):
            raise InputError(
                f"per_segment is {self.per_segment}, but there are {len(names)} bidders"
            )
        if self.segments * self.per_segment > 10**8:
            raise InputError("segments × per_segment is above the limit of 100,000,000")
        rng = seeds.generator(abs(self.seed), Stream.TARGETING)
        chosen = [rng.choice(len(names), self.per_segment, False) for _ in range(self.segments)]
        bidders = np.sort(chosen).ravel()
        starts = np.arange(self.segments + 1) * self.per_segment
        shares = np.arange(1.0, self.segments + 1) ** -self.skew
        labels = tuple(f"segment_{k}" for k in range(self.segments))
        weights = csr(np.ones(len(bidders)), bidders, starts, len(names))
        return Eligibility(weights, shares / shares.sum(), labels)


class Targeted(Values):
    """A value model that is drawn only for the bidders on each auction's segment."""

    kind = ""
    is_sparse = True

    model: Generated
    eligibility: Any

    def validate(self) -> None:
        self._held: Callable[[int, int], Any] | None = None
        self._targets = self.eligibility.weights.sign().T.tocsr()
        self._bounds = np.append(np.cumsum(self.eligibility.shares)[:-1], 1.0)
        points = 4 * len(self._bounds)
        self._guide = np.searchsorted(self._bounds, np.arange(points) / points)

    def thinned(self, held: Callable[[int, int], Any]) -> "Targeted":
        """The same with no bidders, and so no draws, in the rounds that are not `held`."""
        other = copy.copy(self)
        other._held = held
        return other

    def _segments(self, seed: int, start: int, stop: int) -> Ints:
        draws = uniform_by_round(seed, Stream.SEGMENTS, start, stop)
        return _search(self._bounds, self._guide, draws)

    def count_eligible(self, seed: int, bidders: int, start: int, stop: int) -> Floats | None:
        always = self.model.count_eligible(seed, bidders, 0, 1)
        if always is None:
            return None
        traffic = np.zeros(len(self._bounds))
        for first in range(start, stop, _COUNTED_AT_ONCE):
            end = min(first + _COUNTED_AT_ONCE, stop)
            held = self._held(first, end) if self._held else None
            traffic += np.bincount(self._segments(seed, first, end), held, len(traffic))
        return np.asarray(always * (self._targets @ traffic))

    @property
    def chunk(self) -> int:
        return self.model.chunk

    def profile(self, bidders: int) -> Profile:
        eligible, top = self.model.profile(bidders)
        weights = self.eligibility.weights
        traffic = self.eligibility.shares @ weights.sign()
        return Profile(eligible * traffic, top * weights.max(axis=0).toarray().ravel())

    def reader(self, seed: int, bidders: int, stream: Stream = Stream.VALUES) -> Reader:
        weights, segments = self.eligibility.weights, functools.partial(self._segments, seed)
        sizes, weighted = np.diff(weights.indptr), (weights.data != 1).any()

        def read(start: int, stop: int) -> Block:
            drawn = segments(start, stop)

            def pattern(first: int, end: int) -> Pattern:
                rows = drawn if (first, end) == (start, stop) else segments(first, end)
                counts = sizes[rows] * self._held(first, end) if self._held else sizes[rows]
                starts, firsts = np.append(0, np.cumsum(counts)), weights.indptr[rows]
                factors = _gather(weights.data, firsts, starts) if weighted else None
                return Pattern(starts, _gather(weights.indices, firsts, starts), factors)

            return Block(self.model.read(seed, stream, start, stop, bidders, pattern), drawn)

        return read


@kernel
def _search(bounds: Floats, guide: Ints, draws: Floats) -> Ints:
    """`np.searchsorted` in constant time, from its answers at evenly spaced points."""
    places = np.empty(len(draws), np.int64)
    for t, draw in enumerate(draws):
        place = guide[max(int(draw * len(guide) - 1e-6), 0)]
        while bounds[place] < draw:
            place += 1
        places[t] = place
    return places


@kernel
def _gather(items: Any, firsts: Ints, starts: Ints) -> Any:
    """Join slices of `items`. The t-th begins at `firsts[t]`, and goes to `starts[t]`."""
    joined = np.empty(starts[-1], items.dtype)
    for t, first in enumerate(firsts):
        for k in range(starts[t + 1] - starts[t]):
            joined[np.uint64(starts[t] + k)] = items[np.uint64(first + k)]
    return joined


def targeted(values: Values, eligibility: Eligibility) -> Values:
    """`values`, limited to the bidders who target each auction's segment."""
    if isinstance(values, Generated):
        return Targeted(model=values, eligibility=eligibility)
    if not isinstance(values, Recorded) or values.segments is None:
        raise InputError("targeting needs generated values, or recorded ones with segments")
    row = {segment: k for k, segment in enumerate(eligibility.segments)}
    for segment in values.segment_names:
        if segment not in row:
            raise InputError(f"segment {segment!r} of the data is missing from the targeting")
    rows = np.array([row[segment] for segment in values.segment_names])[values.segments]
    return values.replace(values=eligibility.weights[rows].multiply(values.values))
