"""One seed's auctions, in blocks that can be read as often as needed."""

from collections.abc import Iterator
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from bidsim.market.campaigns import Campaigns
from bidsim.market.values.base import Block, Grid, Values, column_stats, csr
from bidsim.market.values.recorded import Recorded
from bidsim.market.values.resampling import resampling_windows
from bidsim.protocol.plugin import Floats
from bidsim.protocol.seeds import Stream

if TYPE_CHECKING:
    from bidsim.market.market import Market

BLOCK_ENTRIES = 2**19  # few enough to stay in the processor's cache


class Traffic:
    """The values as bidders meet them: targeted, and zero outside their flights."""

    def __init__(self, market: "Market", seed: int, campaigns: Campaigns) -> None:
        self.source, self.campaigns, self.seed = market.source, campaigns, seed
        bidders = len(market.bidders)
        self._read = self.source.reader(seed, bidders)
        if isinstance(self.source, Recorded) and self.source.resample:
            windows = resampling_windows(market, campaigns.bounds)
            self._read = self.source.resampler(seed, windows, campaigns.bounds[-1])
        self._outside = market.competing_bids
        if isinstance(self._outside, Values):
            self._read_outside = self._outside.reader(seed, 1, Stream.COMPETING_BIDS)
        width = max(1.0, market.profile.eligible.sum()) if self.source.is_sparse else bidders
        self._length = self.source.chunk * max(1, int(BLOCK_ENTRIES / width) // self.source.chunk)
        periods = pairwise(campaigns.bounds.tolist())
        self.auctions = np.array([self.count_auctions(*period) for period in periods])

    def count_auctions(self, start: int, stop: int) -> Floats:
        """How many of the rounds from `start` up to `stop` each bidder is eligible for."""
        first, end = self.campaigns.flights.clip(start, stop)
        counts = self.source.count_eligible(self.seed, len(first), start, stop)
        if counts is not None:
            whole, absent = end - first == stop - start, end == first
            if (whole | absent | (counts == stop - start)).all():
                return np.where(whole, counts, end - first)
        blocks = self.blocks(start, stop)
        return sum((column_stats(block.values)[0] for _, block in blocks), np.zeros(len(first)))

    def blocks(self, start: int, stop: int) -> Iterator[tuple[int, Block]]:
        """The rounds from `start` up to `stop`: each block, after the number of its first round."""
        while start < stop:
            end = min(stop, (start // self._length + 1) * self._length)
            block = self._read(start, end)
            if not self.campaigns.all_in_flight:
                block = block._replace(values=self._in_flight(block.values, start, end))
            if isinstance(self._outside, Values):
                block = block._replace(competing_bids=self._read_outside(start, end).values.ravel())
            elif self._outside is not None:
                block = block._replace(competing_bids=self._outside[start:end])
            yield start, block
            start = end

    def _in_flight(self, values: Grid, start: int, stop: int) -> Grid:
        (first, end), rounds = self.campaigns.flights, np.arange(start, stop)
        if isinstance(values, np.ndarray):
            return values * ((first <= rounds[:, None]) & (rounds[:, None] < end))
        rounds, bidders = np.repeat(rounds, np.diff(values.indptr)), values.indices
        data = values.data * ((first[bidders] <= rounds) & (rounds < end[bidders]))
        return csr(data, bidders, values.indptr, values.shape[1])
