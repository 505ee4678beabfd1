"""What each bidder would win if she alone changed her multiplier. Only guesses rest on this."""

import numpy as np
from numpy.typing import NDArray

from bidsim.market.metrics.optimum.auctions import Auctions, Block
from bidsim.market.metrics.optimum.kernels import (
    MARKS,
    SMALLEST,
    bare_kernel,
    fill_bids,
    lowest_mark,
    mark_bids,
    rank_bids,
)
from bidsim.protocol.plugin import Floats

# Two bids' distance is the bits of their ratio less those of 1.0, in effect a logarithm. It falls
# in one of these bins, which end at ratios from 1.000006 to 2^32; the last takes all beyond, too.
_ONE = 1023 << 52
_NEAREST = 34  # a distance under 2^34 is a tie
_BINS = 46
_DISTANCES = np.outer(2 ** (_NEAREST - 1 + np.arange(_BINS // 2)), [3, 4]).ravel()
_ENDS = np.log((_ONE + _DISTANCES).view(float))
_MOVES = np.concatenate([-_ENDS[::-1], [0], _ENDS])
NO_MARGIN = 100.0  # in logarithms, so any multiplier is within it


class Demand:
    """Each bidder's winnings at `multipliers`, and the auctions that she nearly lost or won."""

    def __init__(self, auctions: Auctions, multipliers: Floats, reach: Floats) -> None:
        """It saves time to overlook losses by more than a bidder's `reach`, in logarithms."""
        n, stretched = len(multipliers), multipliers * np.exp(reach)
        flips, moments = np.zeros((2, n, _BINS, 2), np.float32), np.zeros((n, 2))
        for block in auctions:
            top = np.empty(len(block.drops) + 1)
            _tally(block, multipliers, stretched, np.empty(n), top, flips, moments)
        np.cumsum(flips, axis=2, out=flips)
        self._headroom = -np.log(np.maximum(multipliers, np.exp(-NO_MARGIN)))
        self._reach = reach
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
        margins[1] = np.minimum(margins[1], self._reach)
        return margins

    def best_moves(self, target: Floats, pull: Floats) -> Floats:
        """The move, in logarithms, after which each would win target + pull / multiplier."""
        lost, gained = self._values
        surplus = np.hstack([-lost[:, ::-1], np.zeros((len(target), 1)), gained])
        surplus += (self.won - target)[:, None]
        with np.errstate(divide="ignore", invalid="ignore"):
            surplus -= np.outer(pull * np.exp(self._headroom), np.exp(-_MOVES))
            above = np.clip((surplus < 0).sum(axis=1), 1, len(_MOVES) - 1)
            short, spare = (surplus[np.arange(len(target)), k] for k in (above - 1, above))
            between = np.clip(np.nan_to_num(-short / (spare - short), nan=1), 0, 1)
        moves: Floats = _MOVES[above - 1] + between * np.diff(_MOVES)[above - 1]
        return np.minimum(moves, np.minimum(self._headroom, self._reach))


@bare_kernel
def _tally(
    block: Block,
    multipliers: Floats,
    stretched: Floats,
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
        least = max(top[len(top) - 2], SMALLEST)
        fill_bids(block, t, stretched, bids)
        for offset in range(0, count, MARKS):
            marks = mark_bids(bids, offset, count, least)
            while marks:
                j = offset + lowest_mark(marks)
                marks &= marks - 1
                bidder = block.bidders[j if block.dense else start + j]
                bid = multipliers[bidder] * block.values[start + j]
                value = clicks * block.values[start + j]
                for k in range(len(block.drops)):
                    share, loses = block.drops[k] / best, bid < top[k]
                    moments[bidder, 0] += 0.0 if loses else share * value
                    moments[bidder, 1] += 0.0 if loses else share * value * value
                    ratio = top[k] / bid if loses else bid / top[k + 1]
                    distance = np.float64(ratio).view(np.int64) - _ONE
                    place = int(np.float64(distance).view(np.int64) >> 51) - 2 * (1023 + _NEAREST)
                    cell = np.uint64(min(max(place, 0), _BINS - 1))
                    flips[np.uint64(loses), bidder, cell, 0] += share if place >= 0 else 0.0
                    flips[np.uint64(loses), bidder, cell, 1] += share * value
