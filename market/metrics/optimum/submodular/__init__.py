"""The optimum of liquid welfare when some bidders have a valuation.

A valuation is defined on the set of auctions won, so this optimum sells each slot whole.
"""

from bidsim.market.metrics.optimum.bracket import Optimum
from bidsim.market.metrics.optimum.submodular import oracle, pools
from bidsim.market.metrics.optimum.submodular.problem import Problem

__all__ = ["Problem", "bracket"]

LEAST_TOLERANCE = 1e-3  # whole auctions leave a gap to any relaxation


def bracket(problem: Problem, tolerance: float) -> Optimum:
    """Exact if few slots are on offer. Otherwise an allocation's welfare and a dual bound."""
    tolerance = max(tolerance, LEAST_TOLERANCE)
    if (exact := oracle.enumerate_all(problem, tolerance)) is not None:
        return exact
    solver = pools if all(map(pools.understands, problem.valuations)) else oracle
    found: Optimum = solver.bracket(problem, tolerance)
    return found
