"""All that one bidder was up against in a run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from bidsim.market.engine.log import Bids
from bidsim.market.metrics.audit.gather import by_bidder
from bidsim.protocol.bidder import Bidder
from bidsim.protocol.plugin import Floats, Ints

if TYPE_CHECKING:
    from bidsim.market.run import Run

_TERMS = ("threshold", "clicks", "base", "share")


@dataclass(frozen=True)
class History:
    """The auctions that a bidder was eligible for, with the other bids as they were.

    A bid b takes the first slot whose threshold it reaches, and pays clicks × (base + share × b).
    A slot that an auction did not offer has an infinite threshold.
    """

    run: "Run"
    index: int
    # By auction.
    rounds: Ints
    segments: Ints
    values: Floats  # per click, before any valuation
    # By auction and slot.
    thresholds: Floats
    clicks: Floats
    bases: Floats
    shares: Floats

    @property
    def bidder(self) -> Bidder:
        return self.run.market.bidders[self.index]

    @property
    def periods(self) -> Ints:
        """Each auction's budget period."""
        return np.searchsorted(self.run.campaigns.bounds, self.rounds, "right") - 1

    @property
    def budgets(self) -> Floats:
        """By budget period."""
        return self.run.hindsight.budgets[:, self.index]


def histories(run: "Run", bidders: Sequence[int] | None = None) -> Iterator[History]:
    """The history of each bidder, or of those with these indices, from a replay of the run."""
    slots = max(len(rates) for _, rates in run.hindsight.slots)
    valuing = any(each.valuation for each in run.market.bidders)

    def extract(bids: Bids, wanted: Any) -> tuple[Ints, Floats]:
        values = _plain_values(run, bids) if valuing else bids.values
        entries = np.flatnonzero(wanted[bids.bidders] & (values > 0))
        auctions = np.repeat(np.arange(len(bids.rounds)), np.diff(bids.starts))[entries]
        rows = np.zeros((len(entries), 3 + len(_TERMS) * slots))
        rows[:, :3].T[:] = bids.rounds[auctions], bids.segments[auctions], values[entries]
        rows[:, 3 : 3 + slots] = np.inf
        for k, term in enumerate(_TERMS):
            part = bids.quotes[term][entries]
            rows[:, 3 + k * slots :][:, : part.shape[1]] = part
        return bids.bidders[entries], rows

    for i, rows in by_bidder(run, range(len(run.names)) if bidders is None else bidders, extract):
        rounds, segments = rows[:, :2].T.astype(np.int64, order="C")
        terms = (part.copy() for part in np.split(rows[:, 3:], len(_TERMS), axis=1))
        yield History(run, i, rounds, segments, rows[:, 2].copy(), *terms)


def _plain_values(run: "Run", bids: Bids) -> Floats:
    """The tape shows marginal values, so read the same entries again from the market's source."""
    blocks = run.hindsight.traffic.blocks(int(bids.rounds[0]), int(bids.rounds[-1]) + 1)
    grids = [block.values for _, block in blocks]
    return np.concatenate([g.ravel() if isinstance(g, np.ndarray) else g.data for g in grids])
