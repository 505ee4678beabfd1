"""Which of a log's campaigns spend their daily budgets without lowering their bids."""

from typing import Any, NamedTuple

import numpy as np

from bidsim.protocol.plugin import Floats

MOST_OF_THE_DAY = 0.75  # a pacer's budget lasts for at least this share of her auctions
_LUCK = 1.5  # but if it covers only k charges, luck can end it this share over √k too soon
_SPENT = 0.97  # of a budget, less her largest charge
_FULL_BIDS = 0.5  # of hers; the last of her money caps the others
_FEWEST, _NEARLY_ALL = 3, 0.9  # of those who spend their budgets, to speak for the platform
_MEAN_SHARE = 0.85  # of the day: their budgets last for less on average


class Unpaced(NamedTuple):
    campaigns: Any  # by bidder, whether she is
    are_all: bool  # whether the platform seems to pace nobody


def least_paced_share(charges: Floats, most: float = MOST_OF_THE_DAY) -> Floats:
    """The share of a period that a paced budget lasts for at least, if it covers so many."""
    return np.asarray(np.minimum(most, 1 - _LUCK / np.sqrt(np.maximum(charges, 1))))


def unpaced(bids: Any, values: Any, paid: Any, times: Floats, budgets: Floats) -> Unpaced:
    """From matrices of rounds × bidders. `budgets` are for a day of the log, or infinite.

    A pacer whose budget only just binds also bids her value, so their bids must stop early too: on
    average, if nobody is paced, and otherwise each one's by more than luck explains.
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

    enough = np.maximum(_SPENT * budgets - paid.max(axis=0).toarray(), budgets / 2)
    binds = 2 * np.count_nonzero(spend >= enough, axis=0) > active
    full = total(abs(bids.data / values[rounds, bidders] - 1) <= 0.01) >= _FULL_BIDS * total(None)
    found, money, lasted = binds & full, spend.sum(axis=0), lasted.sum(axis=0) / active
    are_most = found.sum() >= _FEWEST and money[found].sum() >= _NEARLY_ALL * money[binds].sum()
    if are_most and np.average(lasted[found], weights=money[found]) < _MEAN_SHARE:
        return Unpaced(found, True)
    return Unpaced(found & (lasted < least_paced_share(total(charges > 0) / active)), False)
