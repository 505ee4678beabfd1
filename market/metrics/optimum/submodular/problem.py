"""One budget period of a market with valuations."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from bidsim.market.values.base import Block
from bidsim.protocol.plugin import Floats
from bidsim.protocol.valuation import Valuation


class Problem(NamedTuple):
    auctions: Callable[[], Iterable[tuple[Block, Floats]]]  # replays them, with their click rates
    segments: int
    periods: int  # how many such problems share the effort
    reached: float  # the liquid welfare of an allocation that is known already
    # By bidder.
    valuations: list[Valuation | None]
    budgets: Floats
    qualities: Floats
    roi_targets: Floats
