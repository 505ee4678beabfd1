"""All that one bidder was up against in a run."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from bidsim.compiler.functions import borrowing_kernel
from bidsim.compiler.vectors import unlikely
from bidsim.market.engine.log import Bids
from bidsim.market.metrics.regret.gather import (
    AUCTION,
    Changes,
    Slab,
    by_bidder,
    next_row,
    prefetch_row,
    put,
)
from bidsim.market.values.by_bid import flat
from bidsim.protocol.bidder import Bidder
from bidsim.protocol.book import TOLERANCE
from bidsim.protocol.errors import InputError
from bidsim.protocol.mechanism import quoted_price, reaches
from bidsim.protocol.plugin import Floats, Ints

if TYPE_CHECKING:
    from bidsim.market.run import Run

# A row has these numbers of one AUCTION, and then the terms of each slot in turn.
SEGMENT, VALUE, TRUE_VALUE, EXPOSURE, FIRST_TERM = range(AUCTION + 1, 6)
MISSED = SEGMENT  # in its place for `uneven_traffic`: the rounds so far that were not hers
TERMS = ("threshold", "clicks", "base", "share")
_SAME = -np.inf  # stored for a true value that is the value, and for a base that is the threshold
_OVER_A_TIE = 1 + 8 * TOLERANCE

_Terms = tuple[Floats, Floats, Floats, Floats, Floats]  # the quoted TERMS, and the chances


def _columns(which: int | slice) -> Any:
    return property(lambda history: history.rows[:, which])


class History:
    """The auctions that a bidder was eligible for, with the other bids and the predictions fixed.

    A bid b takes the first slot whose threshold it reaches, and in expectation pays clicks × (base
    + share × b). The threshold is infinite for a slot that was not offered, or that her `max_bid`
    rules out, and a hair over her bid if she lost it in a tie. The four terms are auctions × slots.

    `values` are per click, as she was shown them but before any valuation, and `true_values` as
    her target counts them. She can bid b only with EXPOSURE × b of her budget left. `segments` are
    kept only for a bidder with a valuation.

    A benchmark pays as expected, and she paid as her clicks fell. So its `budgets` are her
    `given_budgets` plus what that luck saved her.
    """

    def __init__(
        self,
        run: "Run",
        index: int,
        changes: Changes,
        width: int,
        second_price: bool,
        counts_missed: bool,
        luck: Floats,
    ) -> None:
        campaigns = run.campaigns
        self.run, self.index, self.changes, self.width = run, index, changes, width
        self.count = int(np.count_nonzero(changes.columns == AUCTION))  # of her auctions
        self.second_price = second_price  # whether every auction sold one slot at its threshold
        self.counts_missed = counts_missed  # whether her rows have MISSED
        self.bidder = run.own_market.bidders[index]
        self.roi_target = float(campaigns.roi_targets[index])
        self.bounds = campaigns.bounds  # of her budget periods, in rounds
        budgets = run.hindsight.budgets[:, index]  # by budget period
        if campaigns.is_total[index]:
            self.bounds, budgets, luck = self.bounds[[0, -1]], budgets[:1], luck.sum(keepdims=True)
        self.given_budgets, self.budgets = budgets.copy(), np.maximum(budgets + luck, 0.0)

    @cached_property
    def rows(self) -> Floats:
        rows = np.empty((self.count, self.width))
        _restore(self.changes, np.zeros(self.width), rows)
        return rows

    # Views of `rows`, which most benchmarks do without.
    rounds, segments = _columns(AUCTION), _columns(SEGMENT)
    values, true_values = _columns(VALUE), _columns(TRUE_VALUE)
    thresholds, clicks, bases, shares = (
        _columns(slice(FIRST_TERM + k, None, len(TERMS))) for k in range(len(TERMS))
    )

    @property
    def periods(self) -> Ints:
        """Each auction's budget period."""
        return np.asarray(self.bounds.searchsorted(self.rounds, "right") - 1)


def own_results(run: "Run") -> tuple[Floats, Floats]:
    """Each bidder's value, as her target counts it, and the cost of her wins, both as expected."""
    return run.target_value.sum(axis=0), run.expected_spend.sum(axis=0)


def _luck(run: "Run") -> Floats:
    """By period and bidder: how much less her drawn clicks cost than was expected of her wins."""
    market = run.own_market
    if market.clicks != "drawn" or market.billing != "click":
        return np.zeros(run.hindsight.budgets.shape)
    cost = run.by_period["spend"] + run.by_period.get("unbilled", 0.0)
    return np.asarray(run.expected_spend - cost)


def may_overbid(bidder: Bidder) -> bool:
    """Whether an ROI target limits her bids on average, and not each bid to her value."""
    return bool(bidder.roi_target or bidder.cpa_target)


def uneven_traffic(run: "Run") -> Any:
    """By additive bidder: whether her plan follows traffic that may be uneven over her flight."""
    market, (first, end) = run.own_market, run.campaigns.flights
    if market.values.declares("iid"):  # even with targeting, any round is as likely to be hers
        return np.zeros(len(first), bool)
    follows = [each.plan_followed() == "traffic" and not each.valuation for each in market.bidders]
    return (run.hindsight.traffic.auctions.sum(axis=0) < end - first) & follows


def histories(
    run: "Run", bidders: Sequence[int] | None = None, winnable: bool = False, paced: bool = False
) -> Iterator[History]:
    """The history of each bidder, or of those with these indices, from a replay of the run.

    With `winnable`, additive bidders with no ROI target keep only auctions that their value wins.
    With `paced`, those with `uneven_traffic` count the rounds that they missed.
    """
    market, traffic = run.own_market, run.hindsight.traffic
    width = FIRST_TERM + len(TERMS) * max(len(rates) for _, rates in run.hindsight.slots)
    bidders = range(len(run.names)) if bidders is None else bidders
    marginal = any(market.bidders[i].valuation for i in bidders)
    limited = [winnable and not (may_overbid(each) or each.valuation) for each in market.bidders]
    limits = np.where(limited, 1 / run.campaigns.roi_targets, np.inf), run.campaigns.max_bids
    second_price = True
    uneven = uneven_traffic(run) if paced else np.zeros(len(run.names), bool)
    any_uneven, met = uneven.any(), np.zeros(len(uneven), np.int64)

    def extract(slab: Slab, bids: Bids) -> None:
        nonlocal second_price
        values = true_values = np.ascontiguousarray(bids.values)
        if marginal or market.pcvr is not None:
            blocks = traffic.target_blocks(int(bids.rounds[0]), int(bids.rounds[-1]) + 1, True)
            true_values = np.concatenate([flat(block.values) for _, block in blocks])
            values = true_values if market.pcvr is None else values
        segments = bids.segments * marginal  # zeros take no room
        labels = np.empty(len(values) if any_uneven else 0, np.int64)
        if any_uneven:
            _label(
                bids.rounds, segments, bids.starts, bids.bidders, true_values, uneven, met, labels
            )
        auctions: Any = bids.rounds, segments, bids.starts, bids.quoted, labels
        entries: Any = (
            bids.bidders,
            values,
            true_values,
            bids.bids,
            bids.by_entry("expected_clicks"),
            bids.bids_per_money,
        )
        terms: Any = tuple(bids.quotes[term] for term in (*TERMS, "chance"))
        _check_prices(bids, terms)
        second_price &= _extract(auctions, entries, terms, limits, slab)

    luck = _luck(run)
    for i, changes in by_bidder(run, bidders, extract, width, limits[0]):
        yield History(run, i, changes, width, second_price, bool(uneven[i]), luck[:, i])


def true_value(row: Floats) -> float:
    return float(row[VALUE] if row[TRUE_VALUE] == _SAME else row[TRUE_VALUE])


def slot_terms(row: Floats, at: int) -> tuple[float, float, float, float]:
    """The `TERMS` that begin at a column of a stored row."""
    threshold, base = row[at], row[at + 2]
    return threshold, row[at + 1], threshold if base == _SAME else base, row[at + 3]


@borrowing_kernel
def _restore(changes: Changes, row: Floats, rows: Floats) -> None:
    change = 0
    for t in range(len(rows)):
        change = next_row(changes, change, row)
        for column in range(len(row)):
            rows[t, column] = row[column]
        rows[t, TRUE_VALUE] = true_value(row)
        for at in range(FIRST_TERM, len(row), len(TERMS)):
            rows[t, at + 2] = slot_terms(row, at)[2]


def _check_prices(bids: Bids, terms: Any) -> None:
    rows = np.zeros(len(bids.bidders), np.int64)  # by entry: where her quotes are
    rows[bids.quoted] = np.arange(len(bids.quoted))
    wins: Any = bids.winners, bids.wins["expected_clicks"], bids.wins["expected_payment"]
    if (win := _first_misquoted(wins, rows, bids.values, bids.bids, terms)) >= 0:
        raise InputError(
            f"the price in round {bids.wins['round'][win]} is not the one that the mechanism "
            "quotes, so other bids cannot be priced; an audit needs prices linear in the winner's "
            "own bid"
        )


@borrowing_kernel
def _first_misquoted(
    wins: tuple[Ints, Floats, Floats], rows: Ints, values: Floats, bids: Floats, terms: _Terms
) -> int:
    """The first win whose clicks and payment are not those quoted for some slot, or -1."""
    winners, won, payments = wins
    thresholds, clicks, bases, shares, chances = terms
    for win in range(len(winners)):
        k = np.uint64(winners[win])
        q, slot, quoted = np.uint64(rows[k]), np.uint64(0), won[win] == 0 or values[k] == 0
        while not quoted and slot < thresholds.shape[1]:
            if thresholds[q, slot] < np.inf and clicks[q, slot] == won[win]:
                price = quoted_price(bases[q, slot], shares[q, slot], bids[k])
                error = abs(won[win] * price - payments[win])
                quoted = error <= 1e-6 * (won[win] * bids[k] + payments[win])
            # One draw cannot refute an expectation.
            quoted |= (thresholds[q, slot] < np.inf) & (chances[q, slot] < 1)
            slot += np.uint64(1)
        if not quoted:
            return win
    return -1


@borrowing_kernel
def _label(
    rounds: Ints,
    segments: Ints,
    starts: Ints,
    bidders: Ints,
    values: Floats,
    uneven: Any,
    met: Ints,
    labels: Ints,
) -> None:
    """Give each entry its MISSED or its SEGMENT. `met` counts each bidder's auctions so far."""
    for auction, now in enumerate(rounds):
        for k in range(np.uint64(starts[auction]), np.uint64(starts[auction + 1])):
            i = np.uint64(bidders[k])
            labels[k] = now - met[i] if uneven[i] else segments[auction]
            met[i] += values[k] > 0


@borrowing_kernel
def _extract(
    auctions: tuple[Ints, Ints, Ints, Ints, Ints],
    entries: tuple[Ints, Floats, Floats, Floats, Floats, Floats],
    terms: _Terms,
    limits: tuple[Floats, Floats],
    slab: Slab,
) -> bool:
    """Returns whether one slot was offered, at its threshold."""
    rounds, segments, starts, listed, labels = auctions
    bidders, values, true_values, bids, won, bids_per_money = entries
    thresholds, clicks, bases, shares, chances = terms
    max_multiples, max_bids = limits
    wanted, slots = slab.wanted, thresholds.shape[1]
    plain = slots == 1
    auction = 0
    for q in range(np.uint64(len(listed))):
        soon: Any = min(np.int64(q) + 4, len(listed) - 1)
        prefetch_row(slab, np.uint64(bidders[listed[soon]]))
        k = np.uint64(listed[q])
        while starts[auction + 1] <= listed[q]:
            auction += 1
        if values[k] == 0:
            continue
        i, cheapest = np.uint64(bidders[k]), np.inf
        for slot in range(slots):
            cheapest = min(cheapest, thresholds[q, slot])
        if plain and cheapest < np.inf:
            plain = (shares[q, 0] == 0) & (abs(bases[q, 0] - cheapest) <= 1e-9 * cheapest)
        if not (wanted[i] & (cheapest <= values[k] * max_multiples[i] * (1 + 2 * TOLERANCE))):
            continue
        put(slab, i, SEGMENT, labels[k] if len(labels) else segments[auction])
        put(slab, i, VALUE, values[k])
        true = _SAME if true_values[k] == values[k] else true_values[k]
        put(slab, i, TRUE_VALUE, true)
        for slot in range((slab.latest.shape[1] - FIRST_TERM) // len(TERMS)):
            at = FIRST_TERM + len(TERMS) * slot
            threshold = thresholds[q, slot] if slot < slots else np.inf
            is_tie = abs(bids[k] - threshold) < 2 * TOLERANCE * threshold
            if unlikely(is_tie) and won[k] < clicks[q, slot] and chances[q, slot] == 1:
                threshold *= _OVER_A_TIE  # she lost it, and would again with the same bid
            offered = threshold < np.inf and reaches(max_bids[i], threshold)
            threshold = threshold if offered else np.inf
            base = bases[q, slot] if offered else 0.0
            put(slab, i, at, threshold)
            put(slab, i, at + 1, clicks[q, slot] if slot < slots else 0.0)
            put(slab, i, at + 2, _SAME if base == threshold else base)
            put(slab, i, at + 3, shares[q, slot] if offered else 0.0)
        put(slab, i, EXPOSURE, 1 / bids_per_money[k])
        put(slab, i, AUCTION, rounds[auction])
    return bool(plain)
