"""A bidder's history in the form that the benchmarks over bid functions take."""

import math
from typing import NamedTuple

import numpy as np

from bidsim.market.metrics.audit.history import History
from bidsim.protocol.plugin import Floats


class Auctions(NamedTuple):
    values: Floats
    rivals: Floats
    shares: Floats  # of her own bid in the price; the rest is the rival's
    clicks: Floats


def auctions(history: History) -> Auctions | None:
    """None unless she had auctions, all for one slot, at prices between first and second."""
    if history.thresholds.shape[1] > 1 or history.bidder.valuation or not len(history.values):
        return None
    rivals = history.thresholds[:, 0]
    offered = np.isfinite(rivals)
    shares = np.where(offered, history.shares[:, 0], 1.0).clip(0, 1)
    bases = (1 - shares[offered]) * rivals[offered]
    if (np.abs(history.bases[offered, 0] - bases) > 1e-9 * rivals[offered]).any():
        return None
    return Auctions(history.values, rivals, shares, history.clicks[:, 0])


def target(history: History) -> float:
    return float(history.run.campaigns.roi_targets[history.index])


def utility(history: History) -> float:
    """As in the audit's own column: value / ROI target − spend."""
    run, i = history.run, history.index
    return float(run.value[i] / target(history) - run.spend[i])


def steps(rounds: int, most: int) -> int:
    """A grid whose search, which takes steps² time, keeps in proportion to the rounds."""
    return min(max(math.isqrt(rounds) * most // 128, 256), most)


def shades_bids(bidder: object) -> bool:
    """Whether she learns a bid function, without regard to her constraints."""
    return hasattr(bidder, "bid_function") and not hasattr(bidder, "lipschitz")
