"""What a reader must be told about the markets behind a result."""

from bidsim import agents
from bidsim.agents.controller import Controller
from bidsim.agents.pacer import Pacer
from bidsim.market.market import Market
from bidsim.market.run import Run

RECORDED = (
    "The data is taken as values. If it holds logged bids, they do not say how bidders would bid "
    "under other rules."
)
REPLAYED = (
    "Every seed replays the same recorded auctions, so the intervals cover only ties and random "
    "draws, not other traffic. Set resample on the values to cover that."
)
_NOT_SHADING = (Pacer, Controller, agents.TwoMultiplier, agents.FixedMultiplier, agents.Truthful)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def describe(run: Run) -> str:
    """Its size, time span, budget periods, mechanism and seed, in one line."""
    auctions, period = counted(run.rounds, "auction"), run.market.period
    timed = run.timeline.times is not None
    parts = [
        counted(len(run.names), "bidder"),
        f"{auctions} over {run.timeline.end:,.6g} hours" if timed else auctions,
        counted(len(run.campaigns.period_times), "budget period"),
    ]
    if isinstance(period, str):
        parts[-1] += f" ({period})"
    elif period:
        parts[-1] += f" ({period:,.10g} {'hours' if timed else 'rounds'})"
    return ", ".join([*parts, run.market.mechanism.kind, f"seed {run.seed}"])


def budget_heading(periods: int) -> str:
    return "budget" if periods <= 1 else "budget, all periods"


def poa_note(market: Market) -> str:
    if market.has_outside_bids:
        return "undefined against outside bids"
    sold = "whole-auction" if any(bidder.valuation for bidder in market.bidders) else "fractional"
    return f"this run's ratio to the {sold} hindsight optimum of its own values; not a worst case"


def shading_notes(base: Market, other: Market) -> list[str]:
    """A warning, if the auction changes to or from one that rewards shading, and some never do."""
    old, new = base.mechanism, other.mechanism
    kinds = {each.kind for each in other.bidders if isinstance(each, _NOT_SHADING)}
    if not kinds or repr(old) == repr(new) or (old.truthful and new.truthful):
        return []
    return [
        f"The bidders decide this result: under any auction, {', '.join(sorted(kinds))} bidders "
        "shade at most to keep a budget or target. Repeat it with some who learn to shade, such "
        "as linear_shading."
    ]
