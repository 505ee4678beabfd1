"""Which welfare theorem covers a run, and what it promises there."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from bidsim.market.metrics.guarantees.bounds import additive_error, poa_bound
from bidsim.protocol.plugin import Floats

if TYPE_CHECKING:
    from bidsim.market.run import Run

PACING, COMPETITIVE = "Gaitonde et al.", "Fikioris and Tardos"


@dataclass(frozen=True)
class Guarantee:
    """A theorem's verdict on one run. Where it covers the run, it promises a liquid welfare of
    `optimum` / `factor` − `error`. The three are NaN where it does not."""

    theorem: str
    covers: bool
    statement: str
    obstacles: tuple[str, ...]  # the theorem's conditions that fail
    liquid_welfare: float
    optimum: float = math.nan
    factor: float = math.nan
    error: float = math.nan  # for pacing only its order, whose constant is unknown


def pacing_guarantee(run: "Run") -> Guarantee:
    """Pacers in a core auction with i.i.d. values get half the ex-ante optimum, in expectation."""
    obstacles = (*_departures(run), *_pacing_obstacles(run))
    if obstacles:
        return _uncovered(PACING, obstacles, run)
    bidders, rounds, optimum = len(run.names), run.rounds, run.optimum.upper
    top = float(run.own_market.profile.top.max()) * run.own_market.mechanism.click_rates[0]
    error = bidders * top * math.sqrt(rounds * math.log(bidders * rounds))
    statement = (
        "Everyone paces in a core auction with i.i.d. values, so expected liquid welfare is at "
        "least half the ex-ante optimum, less an error of the order n × top value × √(T ln nT) = "
        f"{_amount(error)}, whose constant is unknown. This run has {_amount(run.liquid_welfare)}. "
        f"Half its hindsight optimum, which on average is at most the ex-ante one, is "
        f"{_amount(optimum / 2)}."
    )
    return Guarantee(PACING, True, statement, (), run.liquid_welfare, optimum, 2.0, error)


def competitive_guarantee(
    run: "Run", utility: Floats, best: Floats, accuracy: Floats, gammas: Floats
) -> Guarantee:
    """Bidders of any kind at first price, with the γ that was measured."""
    obstacles = (*_departures(run), *_competitive_obstacles(run))
    if obstacles:
        return _uncovered(COMPETITIVE, obstacles, run)
    # The theorem allows some regret. That covers the accuracy of the benchmark, and a bidder who
    # gained nothing where she could have gained at most one auction's value.
    top = _top_value(run)
    unbounded = np.isinf(gammas) & ((best > top) | (utility < 0))
    if unbounded.any():
        i = int(unbounded.argmax())
        fault = "lost money" if utility[i] < 0 else "could have gained and gained nothing"
        return _uncovered(COMPETITIVE, (f"γ is infinite: {run.names[i]} {fault}",), run)
    gamma = float(gammas[np.isfinite(gammas)].max(initial=1.0))
    regret = max(0.0, float((best * (1 + np.nan_to_num(accuracy)) - gamma * utility).max()))
    submodular = any(each.valuation for each in run.own_market.bidders)
    factor, welfare = poa_bound(gamma, submodular), run.liquid_welfare
    error = len(run.names) * additive_error(gamma, submodular, top, regret) / factor
    optimum = run.poa_range[0] * welfare if welfare > 0 else 0.0
    promise = optimum / factor - error
    statement = (
        f"Every bidder was γ-competitive at first price, with γ = {gamma:.4g}"
        f"{f', but for a regret of {regret:.3g}' if regret > 1e-3 * top else ''}"
        f"{' (searched on a grid for those with a valuation)' if submodular else ''}. So liquid "
        "welfare is at least the optimum in whole auctions divided by the PoA bound, less an "
        f"additive error: {_amount(optimum)} / {factor:.4g} − {_amount(error)} = {_amount(promise)}"
        f"{'' if promise > 0 else ', which says nothing'}. This run has {_amount(welfare)}."
    )
    return Guarantee(COMPETITIVE, True, statement, (), welfare, optimum, factor, error)


def _uncovered(theorem: str, obstacles: tuple[str, ...], run: "Run") -> Guarantee:
    statement = f"Does not cover this market: {'; '.join(obstacles)}."
    return Guarantee(theorem, False, statement, obstacles, run.liquid_welfare)


def _departures(run: "Run") -> Iterator[str]:
    """What the market has and neither theorem's model does."""
    market, campaigns = run.own_market, run.campaigns
    features = {
        "there are outside bids": market.has_outside_bids,
        "there is a reserve price": market.mechanism.has_reserve,
        **{f"the auction has {lever}": True for lever in market.mechanism.levers},
        "there are click or conversion rates, drawn clicks or late bills": market.has_rates,
        "some bids have a maximum": np.isfinite(campaigns.max_bids).any(),
        "budgets are renewed": len(campaigns.budgets) > 1,
        "events can change the rules": market.events,
        "there are quality scores": (campaigns.qualities != 1).any(),
        "there are ROI targets": (campaigns.roi_targets != 1).any(),
        "some skip a bid that they cannot afford": any(
            each.when_short == "skip" for each in market.bidders
        ),
    }
    return (feature for feature, present in features.items() if present)


def _competitive_obstacles(run: "Run") -> Iterator[str]:
    mechanism = run.own_market.mechanism
    if not mechanism.declares("first_price"):
        yield "the auction is not first price"
    elif len(mechanism.click_rates) > 1:
        yield "there are several slots"


def _pacing_obstacles(run: "Run") -> Iterator[str]:
    market = run.own_market
    pacers: list[Any] = market.bidders
    if not all(each.declares("gradient_pacer") for each in pacers):
        yield "not everyone is a built-in gradient pacer"
        return
    features = {
        "the auction is not known to be a core auction": not market.mechanism.declares("core"),
        "feedback is delayed": market.is_delayed,
        "bidders misjudge their traffic": market.forecast_error,
        "some campaigns have flights": not run.campaigns.all_in_flight,
        "some values are not additive": any(each.valuation for each in pacers),
        "some tune themselves, where it needs a fixed step or theory = true": any(
            each.tunes_itself for each in pacers
        ),
        "some pace to the remaining budget": any(each.pace_remaining for each in pacers),
        "some multipliers start above 0": any(each.initial_multiplier for each in pacers),
        "some plans are even over time, not over rounds": run.timeline.times is not None
        and any(each.plan == "even" for each in pacers),
        "the values are not known to be i.i.d.": not market.values.is_iid,
        "the values are unbounded": market.values.is_iid and not market.values.is_bounded,
    }
    found = [feature for feature, present in features.items() if present]
    yield from found or _constant_obstacles(run)


def _constant_obstacles(run: "Run") -> Iterator[str]:
    """In units of her top payment, the proof needs step ≤ 1 and a cap of at least 1 / ρ − 1."""
    tops = run.own_market.profile.top * run.own_market.mechanism.click_rates[0] * (1 - 1e-9)
    start = run.own_market.start(run.seed, trace=1)
    limited = np.flatnonzero((run.budgets > 0) & np.isfinite(run.budgets)).tolist()
    states = {i: start.state(i) for i in limited}
    for i in limited:
        if not 0 < states[i].step_size * tops[i] <= 1 and tops[i] > 0:
            yield (
                f"{run.names[i]}'s step is not between 0 and 1 / her top value, "
                "as it is with theory = true"
            )
            break
    for i in limited:
        if states[i].cap < tops[i] * run.rounds / run.budgets[i] - 1:
            yield f"the cap on {run.names[i]}'s multiplier is under top value × rounds / budget − 1"
            break


def _top_value(run: "Run") -> float:
    """The most that one auction was worth to anyone."""
    tops = run.hindsight.top_values[0].copy()  # a market that is covered has one period
    segments = len(run.own_market.segment_names)
    for i, bidder in enumerate(run.own_market.bidders):
        if bidder.valuation:  # a win adds most when it is her first
            valuation = bidder.valuation.replace()
            valuation.start(segments)
            tops[i] = max(valuation.gain(segment, tops[i]) for segment in range(segments))
    return float(tops.max())


def _amount(money: float) -> str:
    return f"{money:,.0f}" if 1e3 <= abs(money) < 1e15 else f"{money:.4g}"
