"""The offline optimum of liquid welfare, as a certified bracket."""

from bidsim.market.metrics.optimum.bracket import Optimum
from bidsim.market.metrics.optimum.welfare import offline_optimum, solve

__all__ = ["Optimum", "offline_optimum", "solve"]
