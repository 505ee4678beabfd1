"""The markets that several reproductions share."""

import numpy as np

from bidsim.market.market import Market
from bidsim.market.values import Constant, Uniform
from bidsim.protocol.bidder import Bidder
from bidsim.protocol.mechanism import Mechanism

# A fitted exponent may exceed a theorem's by this much, which is half the way from √T to T^(2/3).
MARGIN = 1 / 12


def random_market(bidder: Bidder, mechanism: Mechanism, rounds: int, seed: int) -> Market:
    """Four copies of a bidder, whose values and budgets differ by up to a factor of 10 and 20."""
    rng = np.random.default_rng(seed)
    scales, rates = 10 ** rng.uniform(-1, 0, 4), 0.4 * 20 ** rng.uniform(-1, 0, 4)
    return Market(
        bidders=[bidder.replace(budget_per_round=rate) for rate in rates.tolist()],
        mechanism=mechanism,
        values=Uniform(scales=tuple(scales / scales.max())),
        rounds=rounds,
    )


def poor_and_rich(bidder: Bidder, mechanism: Mechanism, rich_value: float) -> Market:
    """For each slot, a bidder with a value of 1 and 0.01 a round; and one with no budget.

    If the last shades her bids needlessly, the poor ones take everything and cannot pay for it.
    """
    poor = len(mechanism.click_rates)
    return Market(
        bidders=[bidder.replace(budget_per_round=0.01)] * poor + [bidder],
        mechanism=mechanism,
        values=Constant(value=(1.0,) * poor + (rich_value,)),
        rounds=20_000,
    )
