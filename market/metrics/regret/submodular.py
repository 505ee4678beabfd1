"""The best fixed multiplier of a bidder with a valuation.

What an auction is worth to a replay depends on what that replay has won. So each multiplier gets a
run of its own, in a market that offers her, alone, the terms that she met.
"""

import math
from typing import TYPE_CHECKING

import numpy as np

from bidsim.agents.fixed_multiplier import FixedMultiplier
from bidsim.market.events import Change
from bidsim.market.metrics.regret.history import History, may_overbid
from bidsim.market.metrics.regret.replay import ROI_TOLERANCE
from bidsim.market.metrics.regret.winnable import LEAST
from bidsim.market.values import Recorded
from bidsim.protocol.book import Book
from bidsim.protocol.errors import InputError
from bidsim.protocol.mechanism import Mechanism, quoted_price, reaches
from bidsim.protocol.plugin import Floats

if TYPE_CHECKING:
    from bidsim.market.market import Market

# Even steps, and finer ones towards 0, where tight budgets have their best multiplier.
_GRID = sorted({LEAST, *(k / 32 for k in range(1, 33)), *(2 ** (-k / 2) for k in range(7, 24))})
_OVERBIDS = [2 ** (k / 4) for k in range(1, 25)]
_ZOOMS = 4


class _Rerun(Mechanism):
    """Sells to a single bidder on recorded terms, each an array of rounds × slots."""

    kind = ""

    thresholds: np.ndarray
    bases: np.ndarray
    shares: np.ndarray

    def clear(self, book: Book) -> None:
        bid, now = book.bids[0], book.round
        for slot in range(len(book.click_rates)):
            if reaches(bid, self.thresholds[now, slot]):
                price = quoted_price(self.bases[now, slot], self.shares[now, slot], bid)
                book.winners[slot], book.prices[slot] = 0, min(max(price, 0.0), bid)
                break


def best_fixed_submodular(history: History) -> tuple[float, ...]:
    """The fields of `Best`, from a grid refined around its best points, of unknown accuracy."""
    if not len(history.rounds):
        return (0.0,) * 5
    if len(history.run.hindsight.slots) > 1:  # a change of slots changes her marginal values
        return (math.nan,) * 5
    clicks = history.bidder.quality * np.array(history.run.own_market.mechanism.click_rates)
    if history.run.own_market.has_rates or not np.allclose(history.clicks, clicks, atol=0):
        raise InputError(
            f"the audit cannot replay {history.run.names[history.index]}, who has a valuation, "
            "under click or conversion rates, drawn clicks, late billing or a lottery"
        )
    market, target = _alone(history), history.roi_target
    results: dict[float, tuple[float, float]] = {}

    def best(objective: int) -> float:
        return max(sorted(results), key=lambda multiplier: results[multiplier][objective])

    trials = {*_GRID, *(_OVERBIDS if may_overbid(history.bidder) else ())}
    for _ in range(1 + _ZOOMS):
        for multiplier in trials - results.keys():
            shading = market.bidders[0].replace(multiplier=multiplier / target)
            run = market.replace(bidders=[shading]).run(trace=1)
            worth, spend = run.by_period["value"] / target, run.by_period["spend"]
            kept = (spend <= worth * (1 + ROI_TOLERANCE)).all()
            utility = run.welfare / target - run.revenue if multiplier <= 1 else 0.0
            results[multiplier] = utility, run.welfare / target if kept else 0.0
        tried, trials = sorted(results), set()
        for k in (tried.index(best(0)), tried.index(best(1))):
            around = tried[max(k - 1, 0)], tried[min(k + 1, len(tried) - 1)]
            trials.update(np.linspace(*around, 9).tolist())
    return results[best(0)][0], best(0), results[best(1)][1], best(1), math.nan


def _alone(history: History) -> "Market":
    bidder, market = history.bidder, history.run.own_market
    # Her periods become hours, each with its own budget.
    periods, hours = np.unique(history.periods, return_inverse=True)
    budgets: Floats = history.budgets[periods]
    shading = FixedMultiplier(
        budget=budgets[0],
        quality=bidder.quality,
        max_bid=bidder.max_bid,
        when_short=bidder.when_short,
        valuation=bidder.valuation,
    )
    mechanism = _Rerun(
        click_rates=market.mechanism.click_rates,
        thresholds=history.thresholds.copy(),
        bases=history.bases.copy(),
        shares=history.shares.copy(),
    )
    values = Recorded(
        values=history.values[:, None].copy(),
        segments=history.segments.astype(np.int64),
        segment_names=market.segment_names,
    )
    changes = [
        Change(at=float(hour), budgets={0: budgets[hour]})
        for hour in np.flatnonzero(budgets[1:] != budgets[:-1]) + 1
    ]
    return type(market)(
        bidders=[shading],
        mechanism=mechanism,
        values=values,
        arrivals=hours,
        period=1.0,
        events=changes,
    )
