"""The offline optimum of liquid welfare as a certified bracket, and the first-price equilibrium.

Both come down to one multiplier a bidder. `search` guesses them from a sample, `screening` settles
the auctions that the guess decides, `interior` shares out the rest, and `prices` checks the result
against every auction.
"""

from bidsim.market.metrics.optimum.bracket import Optimum
from bidsim.market.metrics.optimum.first_price import FirstPriceSolution, solve_first_price
from bidsim.market.metrics.optimum.welfare import offline_optimum, solve

__all__ = ["FirstPriceSolution", "Optimum", "offline_optimum", "solve", "solve_first_price"]
