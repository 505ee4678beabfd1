"""The most liquid welfare that a market allows, as a certified bracket.

`fractional` may split auctions and `integral` may not; `ex_ante` caps expected values;
`submodular` serves bidders with a valuation.
"""

from bidsim.market.metrics.optimum.bracket import Optimum
from bidsim.market.metrics.optimum.fractional.first_price import solve_first_price
from bidsim.market.metrics.optimum.fractional.welfare import offline_optimum, solve, solve_each

__all__ = ["Optimum", "offline_optimum", "solve", "solve_each", "solve_first_price"]
