"""The best bid functions in hindsight, which learners of bid functions are measured against."""

from bidsim.market.metrics.bid_functions.lipschitz import BestFunction, best_lipschitz
from bidsim.market.metrics.bid_functions.mixture import BestMixture, best_mixture
from bidsim.market.metrics.bid_functions.oracle import StochasticOracle

__all__ = ["BestFunction", "BestMixture", "StochasticOracle", "best_lipschitz", "best_mixture"]
