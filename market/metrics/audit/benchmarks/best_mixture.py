"""Her objective under the best mixture of Lipschitz functions that keeps her budget and ROI."""

import math

import numpy as np

from bidsim.market.metrics.audit.benchmarks import _one_slot
from bidsim.market.metrics.audit.history import History
from bidsim.market.metrics.bid_functions import best_mixture


def wanted(bidder: object) -> bool:
    return hasattr(bidder, "lipschitz")


def columns(history: History) -> dict[str, float]:
    met, bidder, run = _one_slot.auctions(history), history.bidder, history.run
    lower = upper = 0.0 if met else math.nan
    if met:
        target = _one_slot.target(history)
        ends = np.searchsorted(history.periods, np.arange(1, len(history.budgets)))
        periods = zip(history.budgets, *(np.split(part, ends) for part in met), strict=True)
        for budget, values, rivals, shares, clicks in periods:
            if len(values):
                best = best_mixture(
                    values,
                    rivals,
                    budget,
                    target,
                    objective=bidder.objective,
                    lipschitz=getattr(bidder, "lipschitz", 1.0),
                    max_bid=getattr(bidder, "max_bid", None) or 2 * met.values.max() / target,
                    first_price_share=shares,
                    clicks=clicks,
                    steps=_one_slot.steps(len(values), 1024),
                )
                lower, upper = lower + best.lower, upper + best.upper
    earned = (run.value if bidder.objective == "value" else run.utility)[history.index]
    return {"mixture_lower": lower, "mixture_upper": upper, "mixture_regret": upper - earned}
