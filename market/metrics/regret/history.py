"""All that one bidder was up against in a run."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from bidsim.compiler.functions import borrowing_kernel
from bidsim.market.engine.log import Bids
from bidsim.market.metrics.regret.gather import COUNT, Store, append_row, by_bidder, read_rows
from bidsim.market.values.by_bid import flat
from bidsim.protocol.bidder import Bidder
from bidsim.protocol.book import TOLERANCE
from bidsim.protocol.errors import InputError
from bidsim.protocol.mechanism import quoted_price, reaches
from bidsim.protocol.plugin import Floats, Ints

if TYPE_CHECKING:
    from bidsim.market.run import Run

# A row has these numbers of one auction, and then the terms of each slot in turn.
AUCTION, SEGMENT, VALUE, TRUE_VALUE, EXPOSURE, FIRST_TERM = range(6)
TERMS = ("threshold", "clicks", "base", "share")
_SAME = -np.inf  # stored for a true value that is the value, and for a base that is the threshold


class History:
    """The auctions that a bidder was eligible for, with the other bids and the predictions fixed.

    A bid b takes the first slot whose threshold it reaches, and in expectation pays clicks × (base
    + share × b). The threshold is infinite for a slot that was not offered, or that her `max_bid`
    rules out. The four terms are auctions × slots.

    `values` are per click, as she was shown them but before any valuation, and `true_values` as
    her target counts them. She can bid b only with EXPOSURE × b of her budget left.
    """

    def __init__(self, run: "Run", index: int, rows: Floats, second_price: bool) -> None:
        campaigns = run.campaigns
        self.run, self.index, self.rows = run, index, rows
        self.second_price = second_price  # whether every auction sold one slot at its threshold
        self.bidder = run.market.bidders[index]
        self.roi_target = float(campaigns.roi_targets[index])
        self.bounds = campaigns.bounds  # of her budget periods, in rounds
        self.budgets = run.hindsight.budgets[:, index].copy()  # by budget period
        if campaigns.is_total[index]:
            self.bounds, self.budgets = self.bounds[[0, -1]], self.budgets[:1]
        self.rounds, self.segments = rows[:, AUCTION], rows[:, SEGMENT]
        self.values, self.true_values = rows[:, VALUE], rows[:, TRUE_VALUE]
        self.thresholds, self.clicks, self.bases, self.shares = (
            rows[:, FIRST_TERM + k :: len(TERMS)] for k in range(len(TERMS))
        )

    @property
    def periods(self) -> Ints:
        """Each auction's budget period."""
        return np.asarray(self.bounds.searchsorted(self.rounds, "right") - 1)


def own_results(run: "Run") -> tuple[Floats, Floats]:
    """Each bidder's value, as her target counts it, and the cost of her wins, both as expected."""
    return run.target_value.sum(axis=0), run.expected_spend.sum(axis=0)


def may_overbid(bidder: Bidder) -> bool:
    """Whether an ROI target limits her bids on average, and not each bid to her value."""
    return bool(bidder.roi_target or bidder.cpa_target)


def histories(
    run: "Run", bidders: Sequence[int] | None = None, winnable: bool = False
) -> Iterator[History]:
    """The history of each bidder, or of those with these indices, from a replay of the run.

    With `winnable`, additive bidders with no ROI target keep only auctions that their value wins.
    """
    market, traffic = run.market, run.hindsight.traffic
    width = FIRST_TERM + len(TERMS) * max(len(rates) for _, rates in run.hindsight.slots)
    bidders = range(len(run.names)) if bidders is None else bidders
    marginal = any(market.bidders[i].valuation for i in bidders)
    limited = [winnable and not (may_overbid(each) or each.valuation) for each in market.bidders]
    limits = np.where(limited, 1 / run.campaigns.roi_targets, np.inf), run.campaigns.max_bids
    by_impression = market.billing == "impression"
    billing = by_impression, market.clicks == "drawn" and not by_impression
    second_price, row = True, np.empty(width)

    def extract(store: Store, bids: Bids) -> None:
        nonlocal second_price
        values = true_values = np.ascontiguousarray(bids.values)
        if marginal or market.pcvr is not None:
            blocks = traffic.target_blocks(int(bids.rounds[0]), int(bids.rounds[-1]) + 1, True)
            true_values = np.concatenate([flat(block.values) for _, block in blocks])
            values = true_values if market.pcvr is None else values
        auctions: Any = bids.rounds, bids.segments, bids.starts, bids.quoted
        won = bids.by_entry("expected_clicks"), bids.by_entry("expected_payment")
        entries: Any = bids.bidders, values, true_values, bids.bids, *won
        terms: Any = tuple(bids.quotes[term] for term in (*TERMS, "chance"))
        plain, misquoted = _extract(auctions, entries, terms, limits, billing, store, row)
        if misquoted >= 0:
            raise InputError(
                f"the price in round {misquoted} is not the one that the mechanism quotes, so "
                "other bids cannot be priced; an audit needs prices linear in the winner's own bid"
            )
        second_price &= plain

    for i, store in by_bidder(run, bidders, extract, width, limits[0]):
        rows = np.empty((store.chains[i, COUNT] + 1, width))
        rows[0] = 0
        _restore(store, i, rows)
        yield History(run, i, rows[1:], second_price)


@borrowing_kernel
def _restore(store: Store, i: int, rows: Floats) -> None:
    read_rows(store, i, rows)
    for t in range(len(rows)):
        if rows[t, TRUE_VALUE] == _SAME:
            rows[t, TRUE_VALUE] = rows[t, VALUE]
        for at in range(FIRST_TERM, rows.shape[1], len(TERMS)):
            if rows[t, at + 2] == _SAME:
                rows[t, at + 2] = rows[t, at]


@borrowing_kernel
def _extract(
    auctions: tuple[Ints, Ints, Ints, Ints],
    entries: tuple[Ints, Floats, Floats, Floats, Floats, Floats],
    terms: tuple[Floats, Floats, Floats, Floats, Floats],
    limits: tuple[Floats, Floats],
    billing: tuple[bool, bool],
    store: Store,
    row: Floats,
) -> tuple[bool, int]:
    """Returns whether prices were thresholds, and a misquoted round or -1."""
    rounds, segments, starts, listed = auctions
    bidders, values, true_values, bids, won, payments = entries
    thresholds, clicks, bases, shares, chances = terms
    (max_multiples, max_bids), (by_impression, whole_clicks) = limits, billing
    wanted, slots = store.wanted, thresholds.shape[1]
    plain = slots == 1
    auction = 0
    for q in range(np.uint64(len(listed))):
        k = np.uint64(listed[q])
        while starts[auction + 1] <= listed[q]:
            auction += 1
        if values[k] == 0:
            continue
        i, cheapest, quoted = bidders[k], np.inf, won[k] == 0
        for slot in range(slots):
            cheapest = min(cheapest, thresholds[q, slot])
        if plain and cheapest < np.inf:
            plain = (shares[q, 0] == 0) & (abs(bases[q, 0] - cheapest) <= 1e-9 * cheapest)
        for slot in range(0 if quoted else slots):
            if thresholds[q, slot] < np.inf:
                rate = clicks[q, slot]
                price = quoted_price(bases[q, slot], shares[q, slot], bids[k])
                error = abs(rate * price - payments[k])
                quoted |= (rate == won[k]) & (error <= 1e-6 * (rate * bids[k] + payments[k]))
                quoted |= chances[q, slot] < 1  # one draw cannot refute an expectation
        if not quoted:
            return plain, rounds[auction]
        if not (wanted[i] & (cheapest <= values[k] * max_multiples[i] * (1 + 2 * TOLERANCE))):
            continue
        row[AUCTION], row[SEGMENT], row[VALUE] = rounds[auction], segments[auction], values[k]
        row[TRUE_VALUE] = _SAME if true_values[k] == values[k] else true_values[k]
        billed = 0.0 if by_impression else 1.0
        for slot in range((len(row) - FIRST_TERM) // len(TERMS)):
            at = FIRST_TERM + len(TERMS) * slot
            offered = slot < slots and reaches(max_bids[i], thresholds[q, slot])
            offered = offered and thresholds[q, slot] < np.inf
            row[at] = thresholds[q, slot] if offered else np.inf
            row[at + 1] = clicks[q, slot] if slot < slots else 0.0
            base = bases[q, slot] if offered else 0.0
            row[at + 2] = _SAME if base == row[at] else base
            row[at + 3] = shares[q, slot] if offered else 0.0
            if by_impression and slot < slots and thresholds[q, slot] < np.inf:
                # A bid at the threshold pays it, so this is predicted over true clicks.
                ratio = shares[q, slot] + bases[q, slot] / max(thresholds[q, slot], 1e-300)
                billed = max(billed, ratio)
        top_clicks = clicks[q, 0] / max(chances[q, 0], 1e-300)
        row[EXPOSURE] = 1.0 if whole_clicks else max(billed * top_clicks, 1e-100)
        append_row(store, i, row)
    return plain, -1
