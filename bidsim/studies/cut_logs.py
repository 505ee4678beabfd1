"""What a finding must say where the data lacks the bids that were under the reserve."""

from typing import Any

import numpy as np
from scipy import sparse

from bidsim.market.levers import Levers
from bidsim.market.market import Market
from bidsim.market.values import Recorded
from bidsim.protocol.book import TOLERANCE
from bidsim.protocol.plugin import Floats, Ints

_NEAR = 1.05  # times the reserve. Whole data has about as many bids just under it as just over it
_STRAYS = 0.25  # data with fewer under it, as a share of those near it, was cut off there
_ENOUGH = 10  # bids near the reserve, to judge a segment by itself
_SOME_BIDS = 0.05  # a smaller share of them cannot change a finding much
_MANY_HIDDEN = 0.1  # bids that would win or set a price, for each logged auction


def bids_under_reserve(data: Recorded, base: Market, other: Market) -> str:
    """What to say if the data was cut off at a reserve that `other` lowers, or that its pacers
    would pass by raising their bids."""
    if base.names != other.names or base.segment_names != other.segment_names:
        return ""
    old, new = (Levers(market.mechanism, market) for market in (base, other))
    is_paced = data.bids is not None and not data.are_bids
    if _range(old)[1] <= (0 if is_paced else _range(new)[0]):  # which spares a pass over the data
        return ""
    bids = sparse.coo_array(data.values if data.bids is None else data.bids)
    before, after = (_reserves(each, data, bids.row, bids.col) for each in (old, new))
    counts = (before > 0) & (bids.data > 0)
    rounds, bidders, before, after = (x[counts] for x in (bids.row, bids.col, before, after))
    ratios, lowered = bids.data[counts] / before, after < before
    segments = np.zeros(len(rounds), int) if data.segments is None else data.segments[rounds]
    if _are_cut(ratios[lowered], segments[lowered]).sum() > _SOME_BIDS * lowered.sum():
        return (
            "The data has almost no bids under the old reserve, so this misses what a lower one "
            "would sell."
        )
    if not is_paced:
        return ""
    # Only in a thin auction would a bid at the reserve win a slot or set a price.
    sizes = np.bincount(rounds)
    is_thin = sizes[rounds] <= len(other.mechanism.click_rates) + 1
    near = _are_cut(ratios, segments) & _are_near(ratios) & is_thin & ~lowered
    if not near.any():
        return ""
    # Each of those stands for a hidden one in every step of `_NEAR` that her bids gain on it.
    gains = _rises(data, other)[bidders[near]] * before[near] / after[near]
    hidden = np.log(np.maximum(gains, 1)).sum() / np.log(_NEAR)
    if hidden <= _MANY_HIDDEN * np.count_nonzero(sizes):
        return ""
    return (
        "The log has almost no bids under the reserve, so this misses what pacers would buy by "
        "raising their bids. That can change it greatly."
    )


def _are_near(ratios: Floats) -> Any:
    return (ratios >= 1 - TOLERANCE) & (ratios <= _NEAR)


def _are_cut(ratios: Floats, segments: Ints) -> Any:
    """By bid, given as a multiple of its reserve: whether its segment's bids stop there."""
    near, under = (np.bincount(segments, x) for x in (_are_near(ratios), ratios < 1 - TOLERANCE))
    few = near < _ENOUGH  # these are judged together
    near[few], under[few] = near[few].sum(), under[few].sum()
    return (under < _STRAYS * near)[segments]


def _rises(data: Recorded, market: Market) -> Floats:
    """By bidder: her multiplier while she spends in a run of the market, over that in the log."""
    trace = market.run().trace
    spending = np.diff(trace.spend, axis=0, prepend=0) > 0
    multipliers = np.nan_to_num(trace.multipliers, nan=1.0)
    in_run = (multipliers * spending).sum(axis=0) / np.maximum(spending.sum(axis=0), 1)
    return np.asarray(in_run / logged_shares(data))


def logged_shares(data: Recorded) -> Floats:
    """By bidder: the share of her values that she bid in the log, or 1 if she made no bid."""
    bids, values = data.bids.sum(axis=0), data.values.multiply(data.bids > 0).sum(axis=0)
    return np.asarray(np.divide(bids, values, out=np.ones(len(bids)), where=values > 0))


def _range(levers: Levers) -> tuple[float, float]:
    reserves = levers.segment_reserves if len(levers.segment_reserves) else levers.reserves
    return reserves.min(), reserves.max()


def _reserves(levers: Levers, data: Recorded, rounds: Ints, bidders: Ints) -> Floats:
    if len(levers.segment_reserves) and data.segments is not None:
        return np.asarray(levers.segment_reserves[data.segments[rounds]])
    return levers.reserves[bidders]
