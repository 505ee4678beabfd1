"""Guess the multipliers where most bidders win only a few auctions, or a part of one.

Each auction is shared in proportion to bid ** sharpness, so that a bidder's winnings respond
smoothly to her multiplier. Multipliers move until each wins what she wants, and the sharpness then
doubles. They are held as logarithms.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bidsim.market.metrics.optimum.fractional.auctions import AuctionStream, FlatBlock, Indices
from bidsim.market.metrics.optimum.fractional.kernels import (
    SMALLEST,
    bare_kernel,
    fill_bids,
    keep_bids,
)
from bidsim.market.metrics.optimum.ranking import rank_bids
from bidsim.protocol.plugin import Floats

_DOUBLINGS = 16
_SWEEPS = 12  # at each sharpness


class _Shares(NamedTuple):
    won: Floats  # by bidder
    scaling: Floats  # its change with the logarithm of her weight
    bids: Floats  # these four describe the bidders who have a share in one auction
    values: Floats
    weights: Floats
    bidders: Indices


def anneal(
    auctions: AuctionStream, guess: Floats, error: float, target: Floats, log_weight: Floats
) -> tuple[Floats, Floats]:
    """From a guess with about that error, a better one, and its margins below and above."""
    n, live = len(guess), guess > 0
    free = live & np.isfinite(target)
    target, logs = np.where(free, target, 0), np.log(np.where(live, guess, 1))
    shares = _Shares._make([*np.empty((5, n)), np.empty(n, np.uint32)])
    first, drift, before = int(np.clip(-np.log2(error), 0, _DOUBLINGS)), np.zeros(n), np.inf
    for doublings in range(first, _DOUBLINGS + 1):
        sharpness, start, speed = 2.0**doublings, logs, np.zeros(n)
        if doublings > first + 1:  # each doubling moves them half as far as the last
            logs = np.minimum(logs + drift / 2, 0)
        for _ in range(_SWEEPS):
            guess, shares.won[:], shares.scaling[:] = np.exp(logs) * live, 0, 0
            contested = sum(
                _share(block, guess, doublings, shares, np.empty(len(block.drops)))
                for block in auctions
            )
            own, common = _moves(guess, free, target, log_weight, shares, sharpness)
            speed = np.minimum(own, -logs) + 0.7 * speed * (speed * own > 0)
            settled = max(abs(np.minimum(own, -logs)).mean(), abs(common).max() / 20) * sharpness
            logs = np.minimum(logs + speed + common, 0)
            if settled < 0.05:
                break
        drift = logs - start
        few = contested < max(4 * n, auctions.size[1] / 100)
        if doublings >= 5 and (few or contested > 0.9 * before):  # no sharpness parts a tie
            break
        before = contested
    margins = 4 / sharpness + 2 * abs(drift)
    return np.exp(logs) * live, np.array([margins, np.minimum(margins, 0.1 - logs)])


def _moves(
    guess: Floats,
    free: NDArray[np.bool_],
    target: Floats,
    log_weight: Floats,
    shares: _Shares,
    sharpness: float,
) -> tuple[Floats, Floats]:
    """Newton steps: each bidder's own, and one for all whose multipliers are under 1 together."""
    won, scaling = shares.won, shares.scaling
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        wanted = target + log_weight / guess
        own = np.log(wanted / won) / (sharpness * (scaling / won + 0.02) + 1 - target / wanted)
        own = np.clip(0.8 * np.nan_to_num(own, nan=1), -4 / sharpness, 4 / sharpness) * free

        # Moving together, they meet only the bidders at 1 and the log weights, often far weaker.
        paced = free & (guess < 1)
        resisting, moving = (guess * scaling)[~paced].sum(), (guess * scaling)[paced].sum()
        excess = (guess * (won - wanted))[paced].sum() / (
            sharpness * resisting + log_weight[paced].sum()
        )
        common = np.nan_to_num(-np.log(max(1 + excess, 1e-9)) * max(1 - resisting / moving, 0))
    reach = 30 / sharpness
    if guess.max() == 1:
        return own, paced * np.clip(common, -reach, reach)
    return own, paced * min(common, reach - np.log(guess.max()))


@bare_kernel
def _share(
    block: FlatBlock, multipliers: Floats, doublings: int, shares: _Shares, top: Floats
) -> int:
    """Add to `won` and `scaling`. Returns the number of candidates for slots still contested."""
    won, scaling, bids, values, weights, bidders = shares
    least, contested = 0.5 ** (20 / 2**doublings), 0  # a lower ratio of bids gets no share
    for t in range(len(block.starts) - 1):
        count = fill_bids(block, t, multipliers, bids)
        rank_bids(bids, count, top, len(top))
        floor = max(least * top[len(top) - 1], SMALLEST)
        size = np.uint64(keep_bids(block, t, count, floor, bids, values, bidders))
        for k in range(len(top)):
            unit, close = 1 / max(top[k], SMALLEST), 0
            for j in range(size):
                weights[j] = min(max(bids[j] * unit, least * least), 1 / least)
            for _ in range(doublings):
                for j in range(size):
                    weights[j] *= weights[j]
            factor = _fill_places(weights, size, k + 1)
            clicks = block.drops[k] * (block.weights[t] if len(block.weights) else 1.0)
            for j in range(size):
                share = min(factor * weights[j], 1.0)
                won[bidders[j]] += share * clicks * values[j]
                scaling[bidders[j]] += share * (1 - share) * clicks * values[j]
                close += weights[j] > 1e-4
            contested += close if close > k + 1 else 0
    return contested


def _fill_places(weights: Floats, size: np.uint64, places: int) -> float:
    """The factor on the weights at which shares of at most 1 add up to `places`."""
    factor = 0.0
    for _ in range(places):
        rest, left = 0.0, places
        for j in range(size):
            full = factor * weights[j] >= 1
            rest += 0.0 if full else weights[j]
            left -= full
        factor = max(factor, left / rest) if rest > 0 else factor
    return factor
