"""The most utility of any 1-Lipschitz function of value / ROI target, with no budget."""

import math

from bidsim.market.metrics.audit.benchmarks import _one_slot
from bidsim.market.metrics.audit.history import History
from bidsim.market.metrics.bid_functions import best_lipschitz

wanted = _one_slot.shades_bids


def columns(history: History) -> dict[str, float]:
    lower = upper = math.nan
    if met := _one_slot.auctions(history):
        best = best_lipschitz(
            met.values / _one_slot.target(history),
            met.rivals,
            first_price_share=met.shares,
            clicks=met.clicks,
            steps=_one_slot.steps(len(met.values), 4096),
        )
        lower, upper = best.lower, best.upper
    regret = upper - _one_slot.utility(history)
    return {"lipschitz_lower": lower, "lipschitz_upper": upper, "lipschitz_regret": regret}
