"""Pacing equilibria of a market in hindsight, and a run's distance from them.

Each bidder bids a fixed share of her value, auctions are divisible among the top bids, budgets
hold, and whoever has budget left bids her full value.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from bidsim.agents.roi.primal_dual import PrimalDual
from bidsim.agents.target import TargetPacer
from bidsim.market.engine.log import Bids
from bidsim.market.events import Change
from bidsim.market.metrics.equilibria.second_price import Equilibria
from bidsim.market.metrics.equilibria.settling import window
from bidsim.market.metrics.inputs import checked
from bidsim.market.metrics.optimum import solve_first_price
from bidsim.market.metrics.optimum.fractional.auctions import AuctionStream
from bidsim.market.metrics.regret.history import may_overbid
from bidsim.protocol.durations import parse
from bidsim.protocol.errors import InputError, unknown
from bidsim.protocol.mechanism import Mechanism
from bidsim.protocol.plugin import Floats

if TYPE_CHECKING:
    from bidsim.market.run import Run

Measure = Literal["revenue", "liquid_welfare"]


@dataclass(frozen=True, eq=False)
class Equilibrium:
    """Arrays have an entry for each bidder.

    From a run, `distances` says by how much her bids differed on average from the equilibrium's,
    as a share of her values, once she had had time to learn.
    """

    multipliers: Floats  # the share of value / ROI target that she bids
    spend: Floats
    liquid_welfare: float
    distances: Floats | None = None

    @property
    def revenue(self) -> float:
        return float(self.spend.sum())

    @property
    def distance(self) -> float:
        """The largest of `distances`."""
        return np.nan if self.distances is None else float(np.fmax.reduce(self.distances))


def pacing_equilibrium(
    values: Any,
    budgets: Any,
    mechanism: Mechanism,
    select: Literal["best", "worst"] = "best",
    by: Measure = "revenue",
    seconds: float = 30.0,
) -> Equilibrium:
    """A pacing equilibrium for a matrix of rounds × bidders, at first or second price.

    At first price it is unique, and any size will do. At second price there can be several, so
    `select` and `by` choose one; the limit is 80 bids, counting identical auctions once.

    >>> from bidsim.mechanisms import SecondPrice
    >>> pacing_equilibrium([[1, 0.5]], [0.25, 1], SecondPrice()).multipliers.round(6).tolist()
    [0.5, 1.0]
    """
    _check(mechanism, select, ("best", "worst"), by)
    grid, limits, rates = checked(values, budgets, mechanism.click_rates)
    if mechanism.declares("first_price"):
        return _first_price(AuctionStream.of(lambda: [(grid, rates)]), limits)
    return Equilibrium(*Equilibria([(grid, rates)], limits).extreme(by, select == "best", seconds))


def equilibrium_of_run(
    run: "Run", select: str, by: Measure, period: int | None, seconds: float
) -> Equilibrium:
    market, hindsight = run.own_market, run.hindsight
    hindsight.require_plain("a pacing equilibrium", "see run.settling()")
    _check(market.mechanism, select, ("nearest", "best", "worst"), by)
    features = {
        "predicted rates": market.pctr is not None or market.pcvr is not None,
        "a billing_delay": parse(market.billing_delay)[0] > 0,
        "a max_bid": np.isfinite(run.campaigns.max_bids).any(),
        "a total budget": run.campaigns.is_total.any(),
    }
    if obstacles := [feature for feature, present in features.items() if present]:
        raise InputError(
            f"a pacing equilibrium is not computed for a market with {obstacles[0]}, which its "
            "definition leaves out; see run.settling()"
        )
    # At first price she pays what she bids, so her target itself stops her multiplier at 1.
    if market.mechanism.declares("second_price"):
        for name, bidder in zip(run.names, market.bidders, strict=True):
            if isinstance(bidder, TargetPacer | PrimalDual) and may_overbid(bidder):
                raise InputError(
                    f"in a pacing equilibrium nobody bids above value / target, but at second "
                    f"price {name} bids more than that to reach her target; see run.settling()"
                )
    for event in market.events:
        if type(event) is not Change or event.mechanism or event.reserve is not None:
            raise InputError("a pacing equilibrium needs one mechanism, but an event may change it")
    periods, lengths = len(hindsight.budgets), np.diff(run.campaigns.bounds)
    if period is None:
        period = -2 if periods > 1 and 2 * lengths[-1] < lengths[-2] else -1
    if not -periods <= period < periods:
        raise InputError(f"there is no period {period}; the run has {periods}, from 0")
    period %= periods
    blocks, budgets = hindsight.blocks(period), hindsight.budgets[period]
    if market.mechanism.declares("first_price"):
        found = _first_price(hindsight.stream(hindsight.groups()[period]), budgets)
    elif select == "nearest":
        every = Equilibria(blocks, budgets)
        found = Equilibrium(*every.nearest(_gaps(run, period, np.zeros(len(budgets))), seconds))
    else:
        found = Equilibrium(*Equilibria(blocks, budgets).extreme(by, select == "best", seconds))
    return replace(found, distances=_gaps(run, period, found.multipliers))


def _check(mechanism: Mechanism, select: str, choices: Sequence[str], by: str) -> None:
    if not isinstance(mechanism, Mechanism) or not any(
        map(mechanism.declares, ("first_price", "second_price"))
    ):
        raise InputError(f"pacing equilibria need FirstPrice() or SecondPrice(), not {mechanism!r}")
    if mechanism.has_reserve or mechanism.levers:
        lever = "a reserve" if mechanism.has_reserve else mechanism.levers[0]
        raise InputError(f"pacing equilibria are computed for auctions without {lever}")
    if select not in choices:
        raise InputError(unknown("select", select, choices))
    if by not in ("revenue", "liquid_welfare"):
        raise InputError(unknown("measure", by, ["revenue", "liquid_welfare"]))


def _first_price(auctions: AuctionStream, budgets: Floats) -> Equilibrium:
    if auctions.slots > 1:
        raise InputError("a pacing equilibrium is defined for one slot only")
    found = solve_first_price(auctions, budgets)
    if found.error > 1e-4:
        raise InputError(f"the equilibrium's conditions could be met only to {found.error:.1e}")
    # One who paces has more value than budget, and anyone else pays all of her value.
    return Equilibrium(found.multipliers, found.spend, float(found.spend.sum()))


def _gaps(run: "Run", period: int, multipliers: Floats) -> Floats:
    """Σ |bid − multiplier × value| / Σ value by bidder, over the later part of her period.

    It reads the bids themselves, so it serves bidders that keep no multiplier, and it counts a
    cycle around the equilibrium as a distance from it.
    """
    campaigns, sums = run.campaigns, np.zeros((2, len(multipliers)))
    first, end = window(campaigns.first_rounds[period], campaigns.end_rounds[period])

    def watch(bids: Bids) -> None:
        if bids.rounds[-1] >= first.min() and bids.period == period:
            rounds, who = bids.rounds.repeat(np.diff(bids.starts)), bids.bidders
            inside = (first[who] <= rounds) & (rounds < end[who])
            values = bids.values / campaigns.roi_targets[who]
            gaps = abs(bids.bids - multipliers[who] * values)
            sums[:] += [np.bincount(who, part * inside, len(first)) for part in (gaps, values)]

    run.replay(watch)
    with np.errstate(invalid="ignore"):
        return np.asarray(sums[0] / sums[1])
