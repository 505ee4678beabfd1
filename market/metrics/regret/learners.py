"""The benchmarks over bid functions, as columns of the audit."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bidsim.market.metrics.bid_functions import StochasticOracle, best_lipschitz, best_mixture
from bidsim.market.metrics.regret.history import History
from bidsim.protocol.bidder import Bidder
from bidsim.protocol.plugin import Floats


class _OneSlot(NamedTuple):
    values: Floats
    rivals: Floats
    shares: Floats  # of her own bid in the price; the rest is the rival's
    clicks: Floats


def _one_slot(history: History) -> _OneSlot | None:
    """None unless she had auctions, all for one slot, at prices between first and second, and
    was shown her true values."""
    if history.thresholds.shape[1] > 1 or history.bidder.valuation or not len(history.values):
        return None
    if history.run.own_market.pcvr is not None or history.shares.max() > 1 + 1e-9:
        return None
    rivals = history.thresholds[:, 0]
    offered = np.isfinite(rivals)
    shares = np.where(offered, history.shares[:, 0], 1.0).clip(0, 1)
    bases = (1 - shares[offered]) * rivals[offered]
    if (np.abs(history.bases[offered, 0] - bases) > 1e-9 * rivals[offered]).any():
        return None
    return _OneSlot(history.values, rivals, shares, history.clicks[:, 0])


def _results(history: History) -> tuple[float, float]:
    """Her own value and spend."""
    run, i = history.run, history.index
    return float(run.target_value[:, i].sum()), float(run.expected_spend[:, i].sum())


def _utility(history: History) -> float:
    value, spend = _results(history)
    return value / history.roi_target - spend


def _steps(rounds: int, most: int) -> int:
    """A grid whose search, which takes steps² time, keeps in proportion to the rounds."""
    return min(max(math.isqrt(rounds) * most // 128, 256), most)


def _oracle(history: History) -> dict[str, float]:
    """The best response at first price to the distribution of the thresholds that she met."""
    met, best = _one_slot(history), math.nan
    if met and np.allclose(met.shares, 1) and np.allclose(met.clicks, met.clicks[0], atol=0):
        values = met.values / history.roi_target
        best = StochasticOracle(met.rivals).utility(values) * float(met.clicks.mean())
    return {"oracle_utility": best, "oracle_regret": best - _utility(history)}


def _lipschitz(history: History) -> dict[str, float]:
    """The most utility of any 1-Lipschitz function of value / ROI target, with no budget."""
    lower = upper = math.nan
    if met := _one_slot(history):
        best = best_lipschitz(
            met.values / history.roi_target,
            met.rivals,
            first_price_share=met.shares,
            clicks=met.clicks,
            steps=_steps(len(met.values), 4096),
        )
        lower, upper = best.lower, best.upper
    regret = upper - _utility(history)
    return {"lipschitz_lower": lower, "lipschitz_upper": upper, "lipschitz_regret": regret}


def _mixture(history: History) -> dict[str, float]:
    """Her objective under the best mixture of Lipschitz functions that keeps her budget and ROI."""
    met, bidder, target = _one_slot(history), history.bidder, history.roi_target
    lower = upper = 0.0 if met else math.nan
    if met:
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
                    max_bid=bidder.max_bid or 2 * met.values.max() / target,
                    first_price_share=shares,
                    clicks=clicks,
                    steps=_steps(len(values), 1024),
                )
                lower, upper = lower + best.lower, upper + best.upper
    value, spend = _results(history)
    earned = value if bidder.objective == "value" else value - spend
    return {"mixture_lower": lower, "mixture_upper": upper, "mixture_regret": upper - earned}


BENCHMARKS: dict[str, Callable[[History], dict[str, float]]] = {
    "best_lipschitz": _lipschitz,
    "best_mixture": _mixture,
    "stochastic_oracle": _oracle,
}


def usual_benchmarks(bidder: Bidder) -> tuple[str, ...]:
    """Those that she gets without asking: the ones that her kind of learner is measured against."""
    if hasattr(bidder, "lipschitz"):
        return ("best_mixture",)
    return ("best_lipschitz", "stochastic_oracle") if hasattr(bidder, "bid_function") else ()
