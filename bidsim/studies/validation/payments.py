"""Who paid what in which auction: in a run, and when the logged bids are held again."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bidsim.agents.truthful import Truthful
from bidsim.market.engine.log import Bids
from bidsim.market.events import Change
from bidsim.market.market import Market
from bidsim.market.run import Run
from bidsim.protocol.plugin import Floats

_OF_WINS = ("payment", "expected_payment", "expected_clicks")


def run_with_wins(market: Market, seed: int) -> tuple[Run, pd.DataFrame]:
    """A run, and a row for each of its wins with the `round`, the `bidder` and what she paid."""
    simulation, batches = market.start(seed, trace=1), []

    def keep(bids: Bids) -> None:
        wins = {name: bids.wins[name].copy() for name in ("round", *_OF_WINS)}
        batches.append(wins | {"bidder": bids.bidders[bids.winners]})

    simulation.watch(keep)
    run = simulation.finish()
    wins = {name: np.concatenate([each[name] for each in batches]) for name in batches[0]}
    return run, pd.DataFrame(wins)


class Repriced(NamedTuple):
    """For each real charge. All three are in its unit: by click, or for an impression's clicks."""

    charge: Floats  # what the scenario's auction asks for it; 0 if that sells nothing
    clicks: Floats  # that the charge is for; NaN if the auction sells nothing
    bid: Floats


def repriced(market: Market, bids: Any, charges: pd.DataFrame, seed: int) -> Repriced:
    """The real `charges`, as the market's auction makes them from the very `bids` that were logged.

    Budgets and pacing play no part, so a difference is in the auction's rules. Pacers would hide
    it, since they spend the same budgets under any rules.
    """
    assert market.recorded
    events = [
        event.replace(budgets=None) if isinstance(event, Change) else event
        for event in market.events
    ]
    fixed = market.replace(
        bidders=[Truthful(name=each.name, quality=each.quality) for each in market.bidders],
        values=market.recorded.replace(values=bids),
        events=events,
        **dict.fromkeys(("cvr", "pcvr", "targeting"), None),
        **dict.fromkeys(("delay", "billing_delay", "conversion_delay"), 0.0),
    )
    wins = run_with_wins(fixed, seed)[1].query("expected_clicks > 0")
    real = charges[["round", "bidder", "real"]].assign(charge=np.arange(len(charges)))
    pairs = real.merge(wins, on="round", suffixes=("", "_won"))
    is_own = pairs["bidder"] == pairs["bidder_won"]

    # A log has either the price of each click that came, or what an impression cost.
    ratios = (pairs["real"] / pairs["expected_payment"])[is_own]
    by_click = (ratios * pairs["expected_clicks"][is_own] - 1).abs().median() < (
        ratios - 1
    ).abs().median()
    pairs["clicks"] = 1.0 if by_click else pairs["expected_clicks"]
    pairs["asked"] = pairs["expected_payment"] / pairs["expected_clicks"] * pairs["clicks"]

    # If she does not win, a tie may have fallen the other way, so the nearest price counts.
    pairs["distance"] = (pairs["asked"] - pairs["real"]).abs().where(~is_own, -1.0)
    best = pairs.loc[pairs.groupby("charge")["distance"].idxmin()].set_index("charge")
    best = best.reindex(real["charge"])
    own_bids = bids[charges["round"].to_numpy(), charges["bidder"].to_numpy()]
    clicks = best["clicks"].to_numpy()
    return Repriced(best["asked"].fillna(0.0).to_numpy(), clicks, own_bids * clicks)
