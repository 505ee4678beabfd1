"""The best response at first price to the distribution of the thresholds that she met."""

import numpy as np

from bidsim.market.metrics.audit.benchmarks import _one_slot
from bidsim.market.metrics.audit.history import History
from bidsim.market.metrics.bid_functions import StochasticOracle

wanted = _one_slot.shades_bids


def columns(history: History) -> dict[str, float]:
    met, best = _one_slot.auctions(history), np.nan
    if met and np.allclose(met.shares, 1):
        values = met.values / _one_slot.target(history)
        best = StochasticOracle(met.rivals).utility(values) * float(met.clicks.mean())
    return {"oracle_utility": best, "oracle_regret": best - _one_slot.utility(history)}
