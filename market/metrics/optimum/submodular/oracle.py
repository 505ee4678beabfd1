"""The optimum for any valuation, users' own too, from nothing but its `gain` and `add`."""

import copy
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from bidsim.market.metrics.optimum import Optimum, solve
from bidsim.market.metrics.optimum.bracket import check_bound
from bidsim.market.metrics.optimum.submodular.problem import Problem
from bidsim.market.metrics.programs import bids_by_auction
from bidsim.protocol.errors import InputError, PluginError
from bidsim.protocol.plugin import Floats

MAX_SLOTS = 12  # on offer, for enumeration, which takes 3 ** slots steps a bidder
_MAX_SETS = 30_000  # that enumeration values, over all periods
MAX_BIDS = 2_000_000  # × slots, since `gain` is called from Python
_ROUNDING = 1e-12

_Auction = tuple[int, dict[int, float], list[float]]  # segment, amounts by bidder, click rates


class _Winnings:
    """A bidder and what she has won. Her `value` is divided by her ROI target."""

    def __init__(self, problem: Problem, bidder: int) -> None:
        valuation = problem.valuations[bidder]
        self.valuation = valuation and valuation.copy_for_run()
        if self.valuation:
            self.valuation.start(problem.segments)
        self.target, self.value = float(problem.roi_targets[bidder]), 0.0

    def gain(self, segment: int, amount: float) -> float:
        gain = self.valuation.gain(segment, amount) if self.valuation else amount
        if not 0 <= gain < math.inf:
            name = type(self.valuation).__name__
            raise PluginError(f"{name} gave a gain of {gain}; it must be finite, and zero or more")
        return gain / self.target

    def add(self, segment: int, amount: float) -> None:
        self.value += self.gain(segment, amount)
        if self.valuation:
            self.valuation.add(segment, amount)


def _auctions(problem: Problem) -> Iterator[_Auction]:
    """Those that have a bidder."""
    for block, rates in problem.auctions():
        for t, (bidders, values) in enumerate(bids_by_auction(block.values)):
            if len(bidders):
                amounts = (values * problem.qualities[bidders]).tolist()
                segment = 0 if block.segments is None else int(block.segments[t])
                offers = dict(zip(bidders.tolist(), amounts, strict=True))
                yield segment, offers, rates[: len(bidders)].tolist()


def enumerate_all(problem: Problem, tolerance: float) -> Optimum | None:
    """The exact optimum, by a dynamic program over sets of slots; None if they are too many."""
    auctions: list[_Auction] = []
    sets: dict[int, int] = {}  # how many each bidder could win
    slots = 0
    for auction in _auctions(problem):
        auctions.append(auction)
        slots += len(auction[2])
        for i in auction[1]:
            sets[i] = sets.get(i, 1) * (1 + len(auction[2]))
        if slots > MAX_SLOTS or sum(sets.values()) > _MAX_SETS / problem.periods:
            return None

    masks = np.arange(2**slots)
    best = np.zeros(len(masks))  # what the bidders so far can make of each set of slots
    for i in sets:
        before = best.copy()
        for mask, value in _values_of_sets(_Winnings(problem, i), i, auctions, 0, 0):
            larger = masks[masks & mask == mask]
            hers = min(value, problem.budgets[i])
            best[larger] = np.maximum(best[larger], before[larger ^ mask] + hers)
    none, found = np.full(len(problem.budgets), np.nan), float(best[-1])
    return Optimum(found * (1 - _ROUNDING), found * (1 + _ROUNDING), none, tolerance)


def _values_of_sets(
    holder: _Winnings, bidder: int, auctions: list[_Auction], mask: int, bit: int
) -> Iterator[tuple[int, float]]:
    """What she holds, and each way to add at most one slot from each of `auctions`."""
    yield mask, holder.value
    for t, (segment, amounts, rates) in enumerate(auctions):
        for k, rate in enumerate(rates if bidder in amounts else ()):
            richer = copy.deepcopy(holder)
            richer.add(segment, amounts[bidder] * rate)
            later, after = auctions[t + 1 :], bit + len(rates)
            yield from _values_of_sets(richer, bidder, later, mask | 1 << bit + k, after)
        bit += len(rates)


def bracket(problem: Problem, tolerance: float) -> Optimum:
    """A greedy allocation, and the bound f(S′) ≤ f(S) + Σ_{t ∈ S′} gain(t | S) of submodularity.

    S is taken both as empty and as the greedy set. With one slot, the bounds are then within a
    factor of two.
    """
    budgets, bidders = problem.budgets, range(len(problem.budgets))
    none, everything, bids = np.full(len(budgets), np.nan), float(budgets.sum()), 0
    for block, rates in problem.auctions():
        bids += int((block.values > 0).sum()) * len(rates)
        if bids > MAX_BIDS and everything < math.inf:
            return Optimum(problem.reached, everything, none, tolerance)
        if bids > MAX_BIDS:
            raise InputError(
                f"the optimum for a valuation of your own takes at most {MAX_BIDS:,} bids × slots "
                "a period; shorten the run, give every bidder a budget, or use built-in valuations"
            )

    holders, limits = [_Winnings(problem, i) for i in bidders], budgets.tolist()
    upper = _bound(problem, holders)
    for segment, amounts, click_rates in _auctions(problem):
        for rate in click_rates:
            gain, i = max(
                (min(holders[i].gain(segment, amount * rate), limits[i] - holders[i].value), i)
                for i, amount in amounts.items()
            )
            if gain > 0:
                holders[i].add(segment, amounts.pop(i) * rate)
    greedy = float(np.minimum(budgets, [holder.value for holder in holders]).sum())
    lower, upper = max(greedy, problem.reached), min(upper, _bound(problem, holders))
    check_bound(lower, upper)
    return Optimum(lower, max(lower, upper), none, tolerance)


def _bound(problem: Problem, holders: list[_Winnings]) -> float:
    """What `holders` have, plus the optimum of their present marginal values."""
    rows: dict[tuple[float, ...], tuple[list[float], list[int], list[int]]] = {}
    for segment, amounts, rates in _auctions(problem):
        gains, bidders, starts = rows.setdefault(tuple(rates), ([], [], [0]))
        for i, amount in amounts.items():
            gains.append(max(holders[i].gain(segment, amount * rate) / rate for rate in rates))
        bidders += amounts
        starts.append(len(gains))
    blocks: list[tuple[Any, Floats]] = [
        (sparse.csr_array(cells, (len(cells[2]) - 1, len(holders))), np.array(rates))
        for rates, cells in rows.items()
    ]
    held = np.minimum(problem.budgets, [holder.value for holder in holders])
    return float(held.sum()) + solve(lambda: blocks, problem.budgets - held).upper
