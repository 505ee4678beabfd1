"""One seed's auctions, in blocks that can be read as often as needed."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from bidsim.market.campaigns import Campaigns
from bidsim.market.predictors import NORMALS, Noisy
from bidsim.market.split import NOT_HELD, Split
from bidsim.market.values.base import Block, Grid, Values, column_stats, csr
from bidsim.market.values.by_bid import ByBid, bidders_of, by_bid, flat, like
from bidsim.market.values.recorded import Recorded
from bidsim.market.values.resampling import resampling_windows
from bidsim.market.values.targeting import Targeted
from bidsim.protocol.plugin import Floats
from bidsim.protocol.seeds import Stream

if TYPE_CHECKING:
    from bidsim.market.market import Market

# Once glibc has freed an array of 16 MiB, it keeps smaller ones' memory for reuse. Without this,
# each block of drawn values gets fresh pages from the system, which is a third of a run's time.
np.empty(2**21)


class Traffic:
    """The values as bidders meet them: targeted, and zero outside their flights."""

    def __init__(
        self, market: "Market", seed: int, campaigns: Campaigns, split: Split | None = None
    ) -> None:
        self.source, self.campaigns, self.seed = market.source, campaigns, seed
        self.market, self.split, bidders = market, split, len(market.bidders)
        self._holds_all = split is None or bool((split.arm_of_group != NOT_HELD).all())
        if split and not self._holds_all and isinstance(self.source, Targeted):
            self.source, self._holds_all = self.source.thinned(split.held), True
        self._read = self.source.reader(seed, bidders)
        if isinstance(self.source, Recorded) and self.source.resample:
            windows = resampling_windows(market, campaigns.bounds)
            self._read = self.source.resampler(seed, windows, campaigns.bounds[-1])
        self._outside = market.competing_bids
        if isinstance(self._outside, Values):
            self._read_outside = self._outside.reader(seed, 1, Stream.COMPETING_BIDS)
        self._length = market.block_length

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """Its readers cannot be pickled, but they can be made again."""
        return Traffic, (self.market, self.seed, self.campaigns, self.split)

    @property
    def arms(self) -> Sequence["Market"]:
        """The market of each arm. Only an experiment has more than one."""
        return self.split.arms if self.split else [self.market]

    @property
    def is_recorded(self) -> bool:
        """Whether every seed meets the same values."""
        return isinstance(self.source, Recorded) and not self.source.resample

    @property
    def has_no_zeros(self) -> bool:
        """Whether that is certain. A value model's shares of eligible rounds may be estimates."""
        rounds = self.campaigns.bounds[-1]
        return self.is_recorded and bool(self.auctions.sum(axis=0).min() == rounds)

    @cached_property
    def auctions(self) -> Floats:
        """Periods × bidders: how many auctions she is eligible for."""
        periods = pairwise(self.campaigns.bounds.tolist())
        return np.array([self.count_auctions(*period) for period in periods])

    @cached_property
    def forecasts(self) -> Floats:
        """Periods × bidders: how many auctions she expects under her budget of that period."""
        forecasts, total = self.auctions, self.campaigns.is_total
        if self.campaigns.has_totals:
            forecasts = np.where(total, forecasts.sum(axis=0), forecasts)
        if error := self.market.forecast_error:
            periods, bidders = forecasts.shape
            normals = NORMALS.read(self.seed, Stream.FORECASTS, 0, periods, bidders, None)
            forecasts = Noisy(sigma=error).predict(forecasts, np.where(total, normals[0], normals))
        return forecasts

    def count_auctions(self, start: int, stop: int) -> Floats:
        """How many of the rounds from `start` up to `stop` each bidder is eligible for."""
        bidders = len(self.market.bidders)
        counts = self.source.count_eligible(self.seed, bidders, start, stop)
        if counts is not None and self._holds_all:
            if self.campaigns.all_in_flight:
                return counts
            first, end = self.campaigns.flights.clip(start, stop)
            whole, absent = end - first == stop - start, end == first
            if (whole | absent | (counts == stop - start)).all():
                return np.where(whole, counts, end - first)
        elif self.split and self.campaigns.all_in_flight and np.all(counts == stop - start):
            edges = [*range(start, stop, self._length), stop]
            held = sum(self.split.held(*each).sum() for each in pairwise(edges))
            return np.full(bidders, float(held))
        blocks = self.blocks(start, stop)
        return sum((column_stats(block.values)[0] for _, block in blocks), np.zeros(bidders))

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
            if self.split:
                block = self._in_groups(self.split, block, start, end)
            yield start, block
            start = end

    def by_bid(self, start: int, block: Block) -> ByBid:
        """Reads other numbers for the bids of one of the `blocks`."""
        return by_bid(self._read, int(self.campaigns.bounds[-1]), self.seed, start, block)

    def target_blocks(self, start: int, stop: int, per_click: bool) -> Iterator[tuple[int, Block]]:
        """The `blocks`, with true values as the bidders' ROI and CPA targets count them.

        Unless `per_click`, they are multiplied by the true click rates.
        """
        worth = self.campaigns.conversion_values
        if self.market.ctr is None and not worth.any():
            yield from self.blocks(start, stop)
            return
        for first, block in self.blocks(start, stop):
            numbers, values = self.by_bid(first, block), flat(block.values)
            if worth.any():
                own = worth[bidders_of(block.values)]
                counted = own * numbers(self.market.cvr, Stream.CVR)
                values = np.where((own > 0) & (values > 0), counted, values)
            if self.market.ctr is not None and not per_click:
                values = values * numbers(self.market.ctr, Stream.CTR)
            yield first, block._replace(values=like(block.values, values))

    def _in_groups(self, split: Split, block: Block, start: int, stop: int) -> Block:
        groups, values = split.groups(start, stop), block.values
        if not self._holds_all:
            sizes = values.shape[1] if isinstance(values, np.ndarray) else np.diff(values.indptr)
            held = np.repeat(split.arm_of_group[groups] != NOT_HELD, sizes)
            values = like(values, flat(values) * held)
        return block._replace(values=values, groups=groups)

    def _in_flight(self, values: Grid, start: int, stop: int) -> Grid:
        (first, end), rounds = self.campaigns.flights, np.arange(start, stop)
        if isinstance(values, np.ndarray):
            return values * ((first <= rounds[:, None]) & (rounds[:, None] < end))
        rounds, bidders = np.repeat(rounds, np.diff(values.indptr)), values.indices
        data = values.data * ((first[bidders] <= rounds) & (rounds < end[bidders]))
        return csr(data, bidders, values.indptr, values.shape[1])
