"""The total price of auctions at given multipliers, which is what certifies them."""

import numpy as np

from bidsim.market.metrics.optimum.auctions import Auctions, Block
from bidsim.market.metrics.optimum.kernels import bare_kernel, fill_bids, rank_bids
from bidsim.protocol.plugin import Floats


def total_price(auctions: Auctions, multipliers: Floats) -> float:
    """The sum over auctions and slots of click rate × the bid that takes the slot."""
    bids = np.empty(len(multipliers))
    return sum(_price(block, multipliers, bids, np.empty(len(block.drops))) for block in auctions)


@bare_kernel
def _price(block: Block, multipliers: Floats, bids: Floats, top: Floats) -> float:
    total = 0.0
    for t in range(len(block.starts) - 1):
        rank_bids(bids, fill_bids(block, t, multipliers, bids), top, len(top))
        price = winning = 0.0
        for k in range(len(top)):
            winning += top[k]
            price += block.drops[k] * winning
        total += price * (block.weights[t] if len(block.weights) else 1.0)
    return total
