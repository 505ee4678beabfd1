"""Which of a log's campaigns spend their daily budgets without lowering their bids."""

from typing import Any, NamedTuple

import numpy as np

from bidsim.protocol.plugin import Floats

MOST_OF_THE_DAY = 0.75  # a pacer's budget lasts for at least this share of her auctions
_LUCK = 1.5  # but if it covers only k charges, luck can end it this share over √k too soon
_SPENT = 0.85  # of a budget; one of a few clicks leaves a rest that buys none
_FULL_BIDS = 0.5  # of hers; the last of her money caps the others
_FEWEST, _NEARLY_ALL = 3, 0.9  # of those who spend their budgets, to speak for the platform


class Unpaced(NamedTuple):
    campaigns: Any  # by bidder, whether she is
    are_all: bool  # whether the platform seems to pace nobody


def least_paced_share(charges: Floats, most: float = MOST_OF_THE_DAY) -> Floats:
    """The share of a period that a paced budget lasts for at least, if it covers so many."""
    return np.asarray(np.minimum(most, 1 - _LUCK / np.sqrt(np.maximum(charges, 1))))


def unpaced(bids: Any, values: Any, paid: Any, times: Floats, budgets: Floats) -> Unpaced:
    """From matrices of rounds × bidders. `budgets` are for a day of the log, or infinite.

    A pacer whose budget only just binds also bids her value. So where others are paced, she counts
    only if her bids stop early too.
    """
    bids, n = bids.tocoo(), len(budgets)
    if not bids.nnz:
        return Unpaced(np.zeros(n, bool), False)
    rounds, bidders, charges = bids.row, bids.col, paid[bids.row, bids.col]
    _, firsts, days, sizes = np.unique(times // 24, True, True, True)
    days = days[rounds]
    cells, (spend, lasted) = days * n + bidders, np.zeros((2, len(sizes), n))
    np.add.at(spend.reshape(-1), cells, charges)
    np.maximum.at(lasted.reshape(-1), cells, (rounds + 1 - firsts[days]) / sizes[days])
    active = np.maximum(np.count_nonzero(lasted, axis=0), 1)

    def total(amounts: Any) -> Any:
        return np.bincount(bidders, amounts, n)

    binds = 2 * np.count_nonzero(spend >= _SPENT * budgets, axis=0) > active
    full = total(bids.data >= 0.99 * values[rounds, bidders]) >= _FULL_BIDS * total(None)
    found, money = binds & full, spend.sum(axis=0)
    if found.sum() >= _FEWEST and money[found].sum() >= _NEARLY_ALL * money[binds].sum():
        return Unpaced(found, True)
    early = lasted.sum(axis=0) / active < least_paced_share(total(charges > 0) / active)
    return Unpaced(found & early, False)
