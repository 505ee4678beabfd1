"""What a reader must be told about the markets and the runs behind a result."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from bidsim import agents
from bidsim.agents.controller import Controller
from bidsim.agents.pacer import Pacer
from bidsim.market.events import Change
from bidsim.market.market import Market
from bidsim.scenarios.imputation import first_few, imputation_notes

if TYPE_CHECKING:
    import pandas as pd

RECORDED = (
    "The data is taken as values. If it holds logged bids, they do not say how bidders would bid "
    "under other rules."
)
BOOTSTRAPPED = (
    "The differences are those of the data as it was recorded. Their intervals and verdicts come "
    "from running both sides again on resamples of it, so they cover its sampling error."
)
RESAMPLED = (
    "Each seed resamples the data. The intervals and verdicts cover the data's own sampling "
    "error, which more seeds do not remove."
)
REPLAYED = (
    "Every seed replays the same recorded auctions, so seeds cannot say how sure these means are. "
    "A comparison of two settings gives intervals that cover the data's sampling error."
)
NOT_SHADING = (
    Pacer,
    Controller,
    agents.TwoMultiplier,
    agents.Knapsack,
    agents.FixedMultiplier,
    agents.Truthful,
)


def poa_note(market: Market) -> str:
    if market.has_outside_bids:
        return "undefined against outside bids"
    sold = "whole-auction" if any(bidder.valuation for bidder in market.bidders) else "fractional"
    return f"this run's ratio to the {sold} hindsight optimum of its own values; not a worst case"


def whole_slots_matter(poa: Any, poa_whole_lower: Any) -> Any:
    """Whether the PoA could be much lower against an optimum that sells each slot whole."""
    return poa > 1.01 * poa_whole_lower


def poa_notes(runs: "pd.DataFrame") -> list[str]:
    """For a sweep's table of runs."""
    if "poa" not in runs:
        return []
    if runs["optimum_upper"].isna().all():
        return ["There is no PoA against outside bids."]
    notes = [
        "The PoA is a run's ratio to its own hindsight optimum, not a worst case. "
        "That optimum is fractional, unless bidders have valuations."
    ]
    if whole_slots_matter(runs["poa"], runs["poa_whole_lower"]).any():
        gap = (1 - runs["poa_whole_lower"] / runs["poa"]).max()
        notes.append(f"If it had to sell each slot whole, the PoA would be up to {gap:.1%} lower.")
    width = (1 - runs["optimum_lower"] / runs["optimum_upper"]).max()
    if width > 1e-5:
        notes.append(f"Some optimum is bracketed only to {width:.1e}, so its PoA may be too high.")
    return notes


def only_replays(record: Mapping[str, Any]) -> bool:
    """Whether all of a study's seeds meet the same recorded auctions."""
    return set(record.get("traffic", ())) == {"replayed"}


def data_notes(record: Mapping[str, Any]) -> list[str]:
    """For a study's record."""
    if only_replays(record):
        return [REPLAYED, RECORDED]
    return [RECORDED] if set(record.get("traffic", ())) - {"drawn"} else []


def recorded_notes(market: Market) -> list[str]:
    return [RECORDED, *imputation_notes(market.recorded)] if market.recorded else []


def warmup_notes(record: Mapping[str, Any]) -> list[str]:
    if not record["warmup"]:
        return []
    return [f"A warmup of {record['warmup']} is left out. So is the PoA, which is of a whole run."]


def event_notes(base: Market, other: Market) -> list[str]:
    """A warning, if a scheduled change undoes the difference between the two auctions."""
    old, new = base.mechanism, other.mechanism
    for event in other.events:
        if isinstance(event, Change) and repr(event) in map(repr, base.events):
            undoes_reserve = event.reserve is not None and repr(old.reserve) != repr(new.reserve)
            if undoes_reserve or (event.mechanism and repr(old) != repr(new)):
                what = "mechanism" if event.mechanism else "reserve"
                return [f"From {event.at} on, a scheduled change gives both sides the same {what}."]
    return []


def target_notes(base: Market, other: Market) -> list[str]:
    """A warning, if the change gives a new target to a bidder who bids her value regardless."""
    old = {each.name: (each.roi_target, each.cpa_target) for each in base.bidders}
    names = [
        each.name
        for each in other.bidders
        if isinstance(each, agents.Truthful)
        and old.get(each.name) not in (None, (each.roi_target, each.cpa_target))
    ]
    if not names:
        return []
    return [f'Truthful bidders ignore targets, so give {first_few(names)} kind = "bg_pacing" too.']


def shading_notes(base: Market, other: Market) -> list[str]:
    """A warning, if the auction changes to or from one that rewards shading, and some never do."""
    old, new = base.mechanism, other.mechanism
    kinds = {each.kind for each in other.bidders if isinstance(each, NOT_SHADING)}
    if not kinds or repr(old) == repr(new) or (old.known_truthful and new.known_truthful):
        return []
    return [
        f"The bidders decide this result: under any auction, {', '.join(sorted(kinds))} bidders "
        "shade at most to keep a budget or target. Repeat it with some who learn to shade, such "
        "as meow."
    ]
