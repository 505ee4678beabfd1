"""All that one bidder was up against in a run."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from bidsim.compiler.functions import kernel
from bidsim.market.engine.log import Bids
from bidsim.market.engine.terms import BUDGET_EPSILON
from bidsim.market.metrics.regret.gather import by_bidder
from bidsim.protocol.bidder import Bidder
from bidsim.protocol.book import TOLERANCE
from bidsim.protocol.errors import InputError
from bidsim.protocol.mechanism import quoted_price
from bidsim.protocol.plugin import Floats, Ints

if TYPE_CHECKING:
    from bidsim.market.run import Run

# A row has an auction's round, segment and value, and then these terms for each slot in turn.
TERMS = ("threshold", "clicks", "base", "share")
FIRST_TERM = 3


class History:
    """The auctions that a bidder was eligible for, with the other bids as they were.

    A bid b takes the first slot whose threshold it reaches, and pays clicks × (base + share × b).
    A slot that an auction did not offer has an infinite threshold. The four terms are auctions ×
    slots, and `values` are per click, before any valuation.
    """

    def __init__(self, run: "Run", index: int, rows: Floats, second_price: bool) -> None:
        self.run, self.index, self.rows = run, index, rows
        self.second_price = second_price  # whether every auction sold one slot at its threshold
        self.bidder = run.market.bidders[index]
        self.roi_target = float(run.campaigns.roi_targets[index])
        self.bounds = run.campaigns.bounds  # of her budget periods, in rounds
        self.budgets = run.hindsight.budgets[:, index].copy()  # by budget period
        self.rounds, self.segments, self.values = rows[:, :FIRST_TERM].T
        self.thresholds, self.clicks, self.bases, self.shares = (
            rows[:, FIRST_TERM + k :: len(TERMS)] for k in range(len(TERMS))
        )

    @property
    def periods(self) -> Ints:
        """Each auction's budget period."""
        return np.asarray(self.bounds.searchsorted(self.rounds, "right") - 1)


def may_overbid(bidder: Bidder) -> bool:
    """Whether an ROI target limits her bids on average, and not each bid to her value."""
    return bool(bidder.roi_target or bidder.cpa_target)


def histories(
    run: "Run", bidders: Sequence[int] | None = None, winnable: bool = False
) -> Iterator[History]:
    """The history of each bidder, or of those with these indices, from a replay of the run.

    With `winnable`, additive bidders with no ROI target keep only auctions that their value wins.
    """
    width = FIRST_TERM + len(TERMS) * max(len(rates) for _, rates in run.hindsight.slots)
    bidders = range(len(run.names)) if bidders is None else bidders
    marginal = any(run.market.bidders[i].valuation for i in bidders)
    limited = np.array(
        [winnable and not (may_overbid(each) or each.valuation) for each in run.market.bidders]
    )
    # A last payment may fall short of its price by the rounding that a budget forgives.
    budgets = np.concatenate([run.campaigns.budgets, run.hindsight.budgets])
    slack = 2 * BUDGET_EPSILON * budgets.max(axis=0, where=np.isfinite(budgets), initial=0.0)
    second_price = True

    def extract(bids: Bids, wanted: Any) -> tuple[Ints, Floats]:
        nonlocal second_price
        values = _plain_values(run, bids) if marginal else bids.values
        auctions: Any = bids.rounds, bids.segments, bids.starts
        entries: Any = bids.bidders, values, bids.bids, bids.clicks, bids.payments
        terms: Any = tuple(bids.quotes[term] for term in TERMS)
        owners, rows = np.empty(len(values), np.int64), np.empty((len(values), width))
        count, plain, misquoted = _extract(
            auctions, entries, terms, wanted, limited, slack, owners, rows
        )
        if misquoted >= 0:
            raise InputError(
                f"the price in round {misquoted} is not the one that the mechanism quotes, so "
                "other bids cannot be priced; an audit needs prices linear in the winner's own bid"
            )
        second_price &= plain
        return owners[:count].copy(), rows[:count].copy()

    for i, rows in by_bidder(run, bidders, extract):
        yield History(run, i, rows, second_price)


@kernel
def _extract(
    auctions: tuple[Ints, Ints, Ints],
    entries: tuple[Ints, Floats, Floats, Floats, Floats],
    terms: tuple[Floats, Floats, Floats, Floats],
    wanted: Any,
    limited: Any,
    slack: Floats,
    owners: Ints,
    rows: Floats,
) -> tuple[int, bool, int]:
    """Returns the rows filled, whether prices were thresholds, and a misquoted round or -1."""
    (rounds, segments, starts), (bidders, values, bids, won, payments) = auctions, entries
    thresholds, clicks, bases, shares = terms
    count, slots = 0, thresholds.shape[1]
    plain = slots == 1
    for auction in range(len(rounds)):
        for k in range(np.uint64(starts[auction]), np.uint64(starts[auction + 1])):
            if values[k] == 0:
                continue
            i, cheapest, quoted = bidders[k], np.inf, won[k] == 0
            for slot in range(slots):
                threshold, rate = thresholds[k, slot], clicks[k, slot]
                base, share = bases[k, slot], shares[k, slot]
                if threshold < np.inf:
                    plain &= (share == 0) & (abs(base - threshold) <= 1e-9 * threshold)
                    error = abs(rate * quoted_price(base, share, bids[k]) - payments[k])
                    quoted |= (rate == won[k]) & (error <= 1e-6 * rate * bids[k] + slack[i])
                    cheapest = min(cheapest, threshold)
            if not quoted:
                return count, plain, rounds[auction]
            if wanted[i] & ((not limited[i]) | (cheapest <= values[k] * (1 + TOLERANCE))):
                owners[count], rows[count, 0] = i, rounds[auction]
                rows[count, 1], rows[count, 2] = segments[auction], values[k]
                for slot in range((rows.shape[1] - FIRST_TERM) // len(TERMS)):
                    at, offered = FIRST_TERM + len(TERMS) * slot, slot < slots
                    rows[count, at] = thresholds[k, slot] if offered else np.inf
                    rows[count, at + 1] = clicks[k, slot] if offered else 0.0
                    rows[count, at + 2] = bases[k, slot] if offered else 0.0
                    rows[count, at + 3] = shares[k, slot] if offered else 0.0
                count += 1
    return count, plain, -1


def _plain_values(run: "Run", bids: Bids) -> Floats:
    """A replay shows marginal values, so read the same entries again from the market's source."""
    blocks = run.hindsight.traffic.blocks(int(bids.rounds[0]), int(bids.rounds[-1]) + 1)
    grids = [block.values for _, block in blocks]
    return np.concatenate([g.ravel() if isinstance(g, np.ndarray) else g.data for g in grids])
