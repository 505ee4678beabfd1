"""Questions that recorded data cannot answer. A study's finding says so itself."""

from collections.abc import Container, Sequence
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from bidsim.agents import BGPacing, Truthful
from bidsim.market.levers import Levers
from bidsim.market.market import Market
from bidsim.market.values import Recorded
from bidsim.protocol.book import TOLERANCE
from bidsim.protocol.plugin import Floats, Ints, schema
from bidsim.studies.formatting import counted
from bidsim.studies.sweeps import Sweep
from bidsim.studies.sweeps.warmup import Checkpoint, warmup_time

if TYPE_CHECKING:
    import pandas as pd

_SOME_SPEND = 0.05  # a smaller share of it cannot change a finding much
_MOST_RISE = 10  # how many times her logged bids a pacer may bid, where her values are unknown
_EVEN = 0.25  # the furthest that a pacer strays from even spending, as a share of her budget
_NEAR = 1.05  # data that comes this close to a reserve, and never under it, was cut off there


def unpaced_replay(markets: Sequence[Market], sweep: Sweep, base: "pd.DataFrame") -> str:
    """What to say if the data's bids were paced, or if budgets hold back those who repeat it.

    `base` has the sweep's bidders in the first of the two `markets`.
    """
    data = markets[0].recorded
    if not data:
        return ""
    pairs = zip(markets[0].names, markets[0].bidders, strict=True)
    replaying = [name for name, bidder in pairs if type(bidder) is Truthful]
    held = base[base["name"].isin(replaying) & (base["budget_bound"] >= 0.5)]
    hint = "give pacers their values or logged multipliers"
    if held["spend"].sum() <= _SOME_SPEND * base["spend"].sum():
        if not data.are_bids:
            return ""
        return (  # their real budgets may bind, though those given here do not
            "This holds only if no bid rises above the logged one. Real pacers would answer the "
            f"change, which can undo it; to see that, {hint}."
        )
    names = set(held["name"])
    said = (
        "This holds only if all bids stay as recorded. Budgets hold back "
        f"{counted(len(names), 'bidder')}, whose pacing would answer the change"
    )
    pacers = names & _even_spenders(markets[0], sweep.complete_seeds[0]) if data.are_bids else ()
    if not pacers:
        return f"{said}; to see that, {hint}."
    before, after = (_repaced_revenue(market, pacers, sweep) for market in markets)
    return (
        f"{said}. If those who spend evenly raise their bids as far as it takes, revenue moves by "
        f"about {after / before - 1:+.1%}. The log cannot say how far they would go; {hint}."
    )


def _even_spenders(market: Market, seed: int) -> set[str]:
    """Those who seem to have paced. The others bid until their money ran out."""
    bidders = [each.replace(plan="rounds") for each in market.bidders]
    pacing = market.replace(bidders=bidders).run(seed).pacing()
    distances = pacing.groupby("bidder", observed=True)["plan_distance"].mean()
    return set(distances.index[distances <= _EVEN])


def _repaced_revenue(market: Market, names: Container[str], sweep: Sweep) -> float:
    """In the sweep's first seed, if these bidders pace and may bid above their logged bids."""
    room = {"roi_target": 1 / _MOST_RISE, "cpa_target": None}
    bidders = [
        BGPacing(**{key: getattr(each, key) for key in schema(Truthful).model_fields} | room)
        if name in names and type(each) is Truthful
        else each
        for name, each in zip(market.names, market.bidders, strict=True)
    ]
    simulation = market.replace(bidders=bidders).start(sweep.complete_seeds[0], trace=1)
    start = warmup_time(sweep.record.get("warmup"), simulation.timeline)
    return Checkpoint(simulation, start).after(simulation.finish()).revenue


def _missing_rivals(market: Market) -> str:
    """What to say if the data has several bidders, of whom no two ever meet."""
    data = market.recorded
    if not data or not data.is_sparse or len(market.bidders) < 2 or market.has_outside_bids:
        return ""
    if np.diff(data.values.indptr).max() > 1:
        return ""
    return "No auction of the data has two bids. If it holds only winners, this lacks their rivals."


def limits_of_data(base: Market, other: Market) -> list[str]:
    """What to say of rivals, reserves and caps that the data lacks."""
    found = _missing_rivals(base), _reserve_under_data(base, other), _estimates(base, other)
    return list(filter(None, found))


def _estimates(base: Market, other: Market) -> str:
    """What to say if the change reaches into what was estimated of a log."""
    first, second = base.recorded, other.recorded
    if not (first and second) or first.bids is None or second.bids is None:
        return ""
    if first.bids.nnz != second.bids.nnz:  # they are different logs
        return ""
    if (first.capped, first.exhausted) != (second.capped, second.exhausted):
        return (
            "The two sides differ in the bids that were estimated for the log, which may be what "
            "this shows. Keep the files as they were when it was made, and change budgets and caps "
            "by key, as in bidders.NAME.budget."
        )
    old, new = ({x.name: x.max_bid or np.inf for x in side.bidders} for side in (base, other))
    if any(new.get(name, 0) > old.get(name, np.inf) for name in first.capped):
        return "Bids at the old `max_bid` hide how far they would go, so this is rough at best."
    return ""


def _reserve_under_data(base: Market, other: Market) -> str:
    """What to say if `other` lowers a reserve at which the data was cut off."""
    data = base.recorded
    if not data or base.names != other.names or base.segment_names != other.segment_names:
        return ""
    old, new = (Levers(market.mechanism, market) for market in (base, other))
    if _range(new)[0] >= _range(old)[1]:  # which spares a pass over the data
        return ""
    values = sparse.coo_array(data.values)
    before, after = (_reserves(each, data, values.row, values.col) for each in (old, new))
    lowered = (after < before) & (values.data > 0)
    least = (values.data[lowered] / before[lowered]).min(initial=np.inf)
    if not 1 - TOLERANCE <= least <= _NEAR:
        return ""
    return "The data has no bids under the old reserve, so this misses what a lower one would sell."


def _range(levers: Levers) -> tuple[float, float]:
    reserves = levers.segment_reserves if len(levers.segment_reserves) else levers.reserves
    return reserves.min(), reserves.max()


def _reserves(levers: Levers, data: Recorded, rounds: Ints, bidders: Ints) -> Floats:
    if len(levers.segment_reserves) and data.segments is not None:
        return np.asarray(levers.segment_reserves[data.segments[rounds]])
    return levers.reserves[bidders]
