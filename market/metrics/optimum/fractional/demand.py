"""What each bidder would win if she alone changed her multiplier. Only guesses rest on this."""

import numpy as np
from numpy.typing import NDArray

from bidsim.market.metrics.optimum.fractional.auctions import AuctionStream, FlatBlock
from bidsim.market.metrics.optimum.fractional.kernels import bare_kernel, fill_bids
from bidsim.market.metrics.optimum.ranking import rank_bids
from bidsim.protocol.plugin import Floats

# Two bids' distance is the bits of their ratio less those of 1.0, in effect a logarithm. It falls
# in one of these bins, which end at ratios from 1.000006 to 2^32; the last takes all beyond, too.
_ONE = 1023 << 52
_NEAREST = 34  # a distance under 2^34 is a tie
_BINS = 46
_DISTANCES = np.outer(2 ** (_NEAREST - 1 + np.arange(_BINS // 2)), [3, 4]).ravel()
_ENDS = np.log((_ONE + _DISTANCES).view(float))
NO_MARGIN = 100.0  # in logarithms, so any multiplier is within it


class Demand:
    """Each bidder's winnings at `multipliers`, and the auctions that she nearly lost or won."""

    def __init__(self, auctions: AuctionStream, multipliers: Floats) -> None:
        n = len(multipliers)
        flips, moments = np.zeros((2, n, _BINS, 2), np.float32), np.zeros((n, 2))
        for block in auctions:
            top = np.empty(len(block.drops) + 1)
            _tally(block, multipliers, np.empty(n), top, flips, moments)
        np.cumsum(flips, axis=2, out=flips)
        self._headroom = -np.log(np.maximum(multipliers, np.exp(-NO_MARGIN)))
        self.won, self.noise = moments[:, 0], np.sqrt(moments[:, 1])
        # By direction (down, up), bidder and size of the move:
        self._counts, self._values = flips[..., 0], flips[..., 1]

    def margins(self, wanted: Floats, value: Floats, count: int) -> Floats:
        """How far down and up each multiplier must move, in logarithms, to lose or win so much.

        That is, both `value` and `count` auctions. `wanted` is what she wants at a multiplier of 1.
        """
        too_near = (self._values < value[:, None]) | (self._counts < count)
        margins: Floats = np.append(_ENDS[:-1], NO_MARGIN)[too_near[..., :-1].sum(axis=2)]
        # A multiplier stops at 1. But all may shrink together, unless some budget is clearly ample.
        ample = self.won + value < wanted
        margins[1] = np.minimum(margins[1], self._headroom + np.where(ample, 0, 0.1))
        return margins


@bare_kernel
def _tally(
    block: FlatBlock,
    multipliers: Floats,
    bids: Floats,
    top: Floats,
    flips: NDArray[np.float32],
    moments: Floats,
) -> None:
    """Bin each bid by its distance from changing sides; sum the values won and their squares."""
    best = 0.0
    for k in range(len(block.drops)):
        best += block.drops[k]
    for t in range(len(block.starts) - 1):
        count, start = fill_bids(block, t, multipliers, bids), block.starts[t]
        rank_bids(bids, count, top, len(top))
        clicks = best * (block.weights[t] if len(block.weights) else 1.0)
        for j in range(count):
            if bids[j] == 0:
                continue
            bidder = block.bidders[j if block.dense else start + j]
            value = clicks * block.values[start + j]
            for k in range(len(block.drops)):
                share, loses = block.drops[k] / best, bids[j] < top[k]
                moments[bidder, 0] += 0.0 if loses else share * value
                moments[bidder, 1] += 0.0 if loses else share * value * value
                ratio = top[k] / bids[j] if loses else bids[j] / top[k + 1]
                distance = np.float64(ratio).view(np.int64) - _ONE
                place = int(np.float64(distance).view(np.int64) >> 51) - 2 * (1023 + _NEAREST)
                cell = np.uint64(min(max(place, 0), _BINS - 1))
                flips[np.uint64(loses), bidder, cell, 0] += share if place >= 0 else 0.0
                flips[np.uint64(loses), bidder, cell, 1] += share * value
