"""The best Lipschitz bid function on a grid, by dynamic programming over cells of values.

A path is linear on each cell of values, and moves by −1, 0 or 1 steps of bid across it. Every
function f within the slope limit has a path g with f ≤ g ≤ f + 2 steps. So paths give a lower bound
as they are, and an upper bound if each round may lower its bid by up to two steps.
"""

import math
from typing import Any

import numpy as np

from bidsim.compiler.functions import kernel
from bidsim.market.values.recorded import per_round
from bidsim.protocol.book import TOLERANCE
from bidsim.protocol.errors import InputError
from bidsim.protocol.plugin import Floats, Ints

NEVER = 1e300  # stands for an infinite rival bid
MAX_STEPS = 2**14  # the search keeps one byte for each pair of steps


class Paths:
    """Auctions by value. A winning bid b gets `clicks`, at `bases` + `shares` × b each."""

    def __init__(
        self,
        values: Floats,
        thresholds: Floats,
        terms: tuple[Floats, Floats, Floats],
        slope: float,
        max_bid: float,
        steps: int,
    ) -> None:
        if not (1 <= steps <= MAX_STEPS and 0 < slope < math.inf):
            raise InputError(f"steps must be from 1 to {MAX_STEPS:,}, and lipschitz above zero")
        live = np.flatnonzero((values > 0) & (thresholds <= max_bid))
        live = live[np.argsort(values[live])]
        self.values, self.thresholds = values[live], thresholds[live]
        self.clicks, self.bases, self.shares = (part[live] for part in terms)
        top_bid, top_value = self.thresholds.max(initial=0.0), self.values.max(initial=0.0)
        self.step = float(max(top_bid, slope * top_value) or 1.0) / steps
        self.heights = math.ceil(top_bid / self.step) + 2
        places = self.values * (slope / self.step)
        self.cells = np.minimum(places.astype(np.int64), steps - 1)
        self.offsets = places - self.cells
        self.knots = np.arange(self.cells.max(initial=0) + 2) * (self.step / slope)
        self.starts = np.searchsorted(self.cells, np.arange(len(self.knots)))

    def best(self, gain: float, cost: float, relaxed: bool) -> tuple[float, Floats]:
        """The most gain × value − cost × payment of any path, and that path's bids at `knots`.

        If `relaxed`, the amount is an upper bound on that of any function.
        """
        path = np.zeros(len(self.knots), np.int64)
        total = _search(
            self.starts,
            self.offsets,
            self.thresholds * ((1 - TOLERANCE) / self.step),
            self.clicks * (gain * self.values - cost * self.bases),
            self.clicks * self.shares * (cost * self.step),
            2.0 if relaxed else 0.0,
            np.zeros((len(self.knots), self.heights), np.int8),
            np.zeros((4, self.heights + 2)),
            path,
        )
        return total, np.asarray(path * self.step, np.float64)

    def outcome(self, bids: Floats) -> tuple[float, float]:
        """The value won and the amount paid by the path with these bids at `knots`."""
        placed = bids[self.cells] + np.diff(bids)[self.cells] * self.offsets
        clicks = self.clicks * (placed >= self.thresholds * (1 - 2 * TOLERANCE))
        return float(clicks @ self.values), float(clicks @ (self.bases + self.shares * placed))


def read_auctions(
    values: Any, rivals: Any, first_price_share: Any, clicks: Any
) -> tuple[Floats, Floats, tuple[Floats, Floats, Floats]]:
    """Users' arrays, checked, as the first arguments of `Paths`. An infinite rival never loses."""
    values = per_round("values", values, None)

    def spread(name: str, given: Any) -> Floats:
        whole = np.full(len(values), given) if np.ndim(given) == 0 else given
        return per_round(name, whole, len(values))

    rivals = spread("rivals", np.minimum(rivals, NEVER))
    shares = spread("first_price_share", first_price_share)
    if (shares > 1 + 1e-9).any():
        raise InputError("first_price_share must be between 0 and 1")
    return values, rivals, (spread("clicks", clicks), (1 - shares) * rivals, shares)


@kernel
def _search(
    starts: Ints,
    offsets: Floats,
    thresholds: Floats,
    gains: Floats,
    costs: Floats,
    discount: float,
    moves: Any,
    work: Floats,
    path: Ints,
) -> float:
    """Bids are in steps. A winning bid b earns gain − cost × b, and may fall by `discount`."""
    heights = moves.shape[1]
    # Place k + 1 is height k, so that both ends have a neighbour.
    levels, tilts, before, after = work[0], work[1], work[2], work[3]
    for cell in range(len(starts) - 1):
        after[:] = -np.inf
        for move in (0, -1, 1):
            # Each round adds a linear function of the height on a range of heights.
            for t in range(starts[cell], starts[cell + 1]):
                rise = move * offsets[t]
                first = max(math.ceil(thresholds[t] - rise), 0)
                if first < heights:
                    # Within `discount` of the threshold she may pay just that, or choose to lose.
                    near = max(gains[t] - costs[t] * thresholds[t], 0.0)
                    sure = min(max(math.ceil(thresholds[t] - rise + discount), 0), heights)
                    levels[first] += near
                    levels[sure] += gains[t] - costs[t] * (rise - discount) - near
                    tilts[sure] -= costs[t]
            level = tilt = 0.0
            for k in range(heights):
                level += levels[k]
                tilt += tilts[k]
                levels[k] = tilts[k] = 0.0
                total = before[k + 1] + level + tilt * k
                if total > after[k + 1 + move] and 0 <= k + move < heights:
                    after[k + 1 + move], moves[cell, k + move] = total, move
        before, after = after, before
    path[-1] = best = before[1:-1].argmax()
    for cell in range(len(starts) - 2, -1, -1):
        path[cell] = path[cell + 1] - moves[cell, path[cell + 1]]
    return float(before[best + 1])
