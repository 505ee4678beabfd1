"""The market that a run met, as the offline optimum sees it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bidsim.market.metrics.optimum import Optimum, solve_each, submodular
from bidsim.market.metrics.optimum.bracket import total
from bidsim.market.metrics.optimum.fractional.auctions import (
    THINNING,
    AuctionStream,
    LongStream,
    held_values,
    one_of_each,
)
from bidsim.market.traffic import Traffic
from bidsim.market.values.base import Block, Grid, column_stats, csr, scaled
from bidsim.market.values.recorded import Recorded
from bidsim.protocol.errors import InputError
from bidsim.protocol.plugin import Floats, Ints

if TYPE_CHECKING:
    from bidsim.market.market import Market

_ALL = np.array([[0, 2**62]])  # one run with every round in it
_FEWEST_RUNS = 62  # with fewer, the sample would be too coarse


class BudgetGroup(NamedTuple):
    """Budget periods that must be solved together, with a column for each budget in them."""

    periods: range
    budgets: Floats  # by column
    columns: Ints | None  # periods × bidders: which budget pays; None if there is one period

    def by_budget(self, values: Grid, period: int) -> Grid:
        """Some of a period's values, moved from their bidders' columns to their budgets'."""
        if self.columns is None:
            return values
        columns = self.columns[period]
        if not isinstance(values, np.ndarray):
            return csr(values.data, columns[values.indices], values.indptr, len(self.budgets))
        starts = np.arange(len(values) + 1) * len(columns)
        return csr(values.ravel(), np.tile(columns, len(values)), starts, len(self.budgets))


@dataclass(frozen=True)
class Hindsight:
    market: "Market"
    traffic: Traffic
    budgets: Floats  # periods × bidders, as they counted in the end
    slots: list[tuple[int, tuple[float, ...]]]  # from which round, which click rates

    @property
    def is_additive(self) -> bool:
        """Whether a win is worth its value whatever was won before: no bidder has a valuation."""
        return all(bidder.valuation is None for bidder in self.market.bidders)

    def require_plain(self, benchmark: str, hint: str) -> None:
        """Refuse a benchmark that would leave out the outside bids or the valuations."""
        if self.market.has_outside_bids:
            raise InputError(f"{benchmark} is undefined against outside bids; measure regret")
        if not self.is_additive:
            raise InputError(f"{benchmark} is not computed for bidders with a valuation; {hint}")
        self.market.values.check_unchanged()

    def intervals(self, period: int) -> Iterator[tuple[int, int, Floats]]:
        """A period's first round, round after the last, and click rates, for each set of slots."""
        start, stop = self.traffic.campaigns.bounds[period : period + 2].tolist()
        ends = [first for first, _ in self.slots[1:]] + [stop]
        for (first, rates), end in zip(self.slots, ends, strict=True):
            if max(first, start) < min(end, stop):
                yield max(first, start), min(end, stop), np.array(rates)

    def _auctions(self, period: int, runs: Ints = _ALL) -> Iterator[tuple[Block, Floats]]:
        for start, stop, rates in self.intervals(period):
            inside = runs[(runs[:, 0] < stop) & (start < runs[:, 1])]
            for first, end in inside.clip(start, stop).tolist():
                for _, block in self.traffic.target_blocks(first, end, False):
                    yield block, rates

    def blocks(self, period: int, runs: Ints = _ALL) -> Iterator[tuple[Grid, Floats]]:
        """A period's values in liquid terms, quality × value / ROI target, with click rates.

        `runs` keeps to some rounds: each row has a first one and the one after the last.
        """
        weights = self.traffic.campaigns.qualities / self.traffic.campaigns.roi_targets
        plain = (weights == 1).all()
        for block, rates in self._auctions(period, runs):
            yield block.values if plain else scaled(block.values, weights), rates

    def groups(self) -> list[BudgetGroup]:
        """Nothing rolls over, so each period stands alone, unless a total budget spans them."""
        is_total, periods = self.traffic.campaigns.is_total, len(self.budgets)
        if not is_total.any():
            return [BudgetGroup(range(p, p + 1), self.budgets[p], None) for p in range(periods)]
        # A bidder's columns are neighbours, so that each auction's stay in rising order.
        counts = np.where(is_total, 1, periods)
        columns = np.cumsum(counts) - counts + np.outer(np.arange(periods), ~is_total)
        budgets = np.empty(counts.sum())
        budgets[columns] = self.budgets
        return [BudgetGroup(range(periods), budgets, columns)]

    def group_blocks(self, group: BudgetGroup, runs: Ints = _ALL) -> Iterator[tuple[Grid, Floats]]:
        """The `blocks` of a group's periods, with a column for each of its budgets."""
        for period in group.periods:
            for values, rates in self.blocks(period, runs):
                yield group.by_budget(values, period), rates

    def pooled_blocks(
        self, group: BudgetGroup, others: Sequence["Hindsight"], runs: Ints = _ALL
    ) -> Iterator[tuple[Grid, Floats]]:
        """The `group_blocks` of this run and then of `others`, each with its share of the clicks.

        The others are the same run under other seeds, and `runs` numbers their rounds onwards.
        """
        start, stop = self.traffic.campaigns.bounds[[group.periods.start, group.periods.stop]]
        for k, copy in enumerate([self, *others]):
            for values, rates in copy.group_blocks(group, runs - k * (stop - start)):
                yield values, rates / (1 + len(others))

    def stream(self, group: BudgetGroup, others: Sequence["Hindsight"] = ()) -> AuctionStream:
        """The `pooled_blocks`, for the solver. If many must be drawn, its sample is drawn apart."""
        blocks, source = partial(self.pooled_blocks, group, others), self.market.source
        start, stop = self.traffic.campaigns.bounds[[group.periods.start, group.periods.stop]]
        rounds = int(stop - start) * (1 + len(others))
        # The sample is so many runs of rounds, which keeps their coarseness under its noise.
        runs = int(math.sqrt(rounds * self.market.width / 2048))
        runs = min(runs, rounds // (2 * THINNING * source.chunk))
        fits = rounds * self.market.width <= held_values(len(group.budgets))
        is_recorded = isinstance(source, Recorded) and not source.resample
        if fits or is_recorded or runs < _FEWEST_RUNS:
            return AuctionStream.of(blocks)
        edges = start + (one_of_each(np.arange(runs))[:, None] + [0, 1]) * rounds // (
            THINNING * runs
        )
        slots = max(len(rates) for p in group.periods for _, _, rates in self.intervals(p))
        return LongStream(blocks, partial(blocks, edges), rounds, slots)

    def optimum(self, tolerance: float = 1e-6, reached: Floats | None = None) -> Optimum:
        """With several periods, its multipliers are periods × bidders.

        With valuations it is over whole auctions, and no lower than what each period `reached`.
        """
        if self.market.has_outside_bids:
            return Optimum(np.nan, np.nan, np.full(self.budgets.shape[1], np.nan), tolerance)
        self.market.values.check_unchanged()
        if not self.is_additive:
            if self.traffic.campaigns.is_total.any():
                raise InputError(
                    "the optimum for bidders with a valuation is found a period at a time, so it "
                    'is not computed beside budget_type = "total"'
                )
            known = np.zeros(len(self.budgets)) if reached is None else reached
            return total([self._submodular(*each, tolerance) for each in enumerate(known.tolist())])
        groups = self.groups()
        best = total(solve_each(((self.stream(g), g.budgets) for g in groups), tolerance))
        columns = groups[0].columns
        return best if columns is None else replace(best, multipliers=best.multipliers[columns])

    def _submodular(self, period: int, reached: float, tolerance: float) -> Optimum:
        market, campaigns = self.market, self.traffic.campaigns
        problem = submodular.Problem(
            partial(self._auctions, period),
            len(market.segment_names),
            len(self.budgets),
            reached,
            [bidder.valuation for bidder in market.bidders],
            self.budgets[period],
            campaigns.qualities,
            campaigns.roi_targets,
        )
        return submodular.bracket(problem, tolerance)

    @cached_property
    def top_values(self) -> list[Floats]:
        """For each of the `groups`, the most that one auction is worth under each budget."""
        found = []
        for group in self.groups():
            tops = np.zeros(len(group.budgets))
            for values, rates in self.group_blocks(group):
                tops = np.maximum(tops, column_stats(values)[1] * rates[0])
            found.append(tops)
        return found

    def rounding_loss(self) -> float:
        """The most that selling auctions whole can cost: the top value under each budget.

        Without budgets it costs nothing, and the optimum for valuations sells them whole already.
        """
        limited = [k for k, group in enumerate(self.groups()) if group.budgets.min() < np.inf]
        return float(sum(self.top_values[k].sum() for k in limited)) if self.is_additive else 0.0

    def slots_offered(self) -> Floats:
        periods = range(len(self.budgets))
        counts = (sum((b - a) * len(rates) for a, b, rates in self.intervals(p)) for p in periods)
        return np.fromiter(counts, np.float64)
