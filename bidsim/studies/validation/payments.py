"""Who paid what in which auction: in a run, and when the logged bids are held again."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bidsim.agents.truthful import Truthful
from bidsim.market.engine.log import Bids
from bidsim.market.events import Change
from bidsim.market.market import Market
from bidsim.market.run import Run
from bidsim.market.simulation import Simulation
from bidsim.protocol.plugin import Floats

_OF_WINS = ("payment", "expected_payment", "expected_clicks")


def run_with_wins(simulation: Simulation) -> tuple[Run, pd.DataFrame]:
    """A run, and a row for each of its wins with the `round`, the `bidder` and what she paid."""
    batches = []

    def keep(bids: Bids) -> None:
        wins = {name: bids.wins[name].copy() for name in ("round", *_OF_WINS)}
        batches.append(wins | {"bidder": bids.bidders[bids.winners]})

    simulation.watch(keep)
    run = simulation.finish()
    wins = {name: np.concatenate([each[name] for each in batches]) for name in batches[0]}
    return run, pd.DataFrame(wins)


class Repriced(NamedTuple):
    """For each real charge, in its unit: by click, or for an impression's clicks."""

    charge: Floats  # what the scenario's auction asks for it; 0 if that sells nothing
    clicks: Floats  # that the charge is for; NaN if the auction sells nothing
    bid: Floats
    paid_clicks: float  # in all, as expected of the logged bids; NaN unless the log is by click


def repriced(
    market: Market, bids: Any, charges: pd.DataFrame, seed: int, tolerance: float
) -> Repriced:
    """The real `charges`, as the market's auction makes them from the very `bids` that were logged.

    Budgets and pacing play no part, so a difference is in the auction's rules. Pacers would hide
    it, since they spend the same budgets under any rules. Bids within the `tolerance` of a tie
    may have been ranked either way.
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
    mechanisms = [fixed.mechanism, *(x.mechanism for x in events if isinstance(x, Change))]
    quotes = all(mechanism.quotes for mechanism in mechanisms if mechanism)
    simulation, tied = Simulation(fixed, seed, trace=1, quote_all=quotes), list[pd.DataFrame]()
    if quotes:
        simulation.watch(lambda seen: tied.append(_slots_by_a_tie(seen, tolerance)))
    sold = run_with_wins(simulation)[1]
    wins = pd.concat([sold, *tied]).query("expected_clicks > 0")
    wins = wins.drop(columns="payment")
    real = charges[["round", "bidder", "real"]].assign(charge=np.arange(len(charges)))
    own = real.merge(wins, on=["round", "bidder"])
    # One who cannot win in this auction is set beside those who do.
    losers = real[~real["charge"].isin(own["charge"])]
    pairs = pd.concat([own, losers.merge(wins.drop(columns="bidder"))], ignore_index=True)

    # A log has either the price of each click that came, or what an impression cost.
    ratios = own["real"] / own["expected_payment"]
    by_click = _misfit(ratios * own["expected_clicks"], own) < _misfit(ratios, own)
    pairs["clicks"] = 1.0 if by_click else pairs["expected_clicks"]
    pairs["asked"] = pairs["expected_payment"] / pairs["expected_clicks"] * pairs["clicks"]

    pairs["distance"] = (pairs["asked"] - pairs["real"]).abs()
    best = pairs.loc[pairs.groupby("charge")["distance"].idxmin()].set_index("charge")
    best = best.reindex(real["charge"])
    own_bids = bids[charges["round"].to_numpy(), charges["bidder"].to_numpy()]
    clicks = best["clicks"].to_numpy()
    expected = sold["expected_clicks"][sold["expected_payment"] > 0].sum() if by_click else np.nan
    return Repriced(best["asked"].fillna(0.0).to_numpy(), clicks, own_bids * clicks, expected)


def _slots_by_a_tie(seen: Bids, tolerance: float) -> pd.DataFrame:
    """As wins, every slot that a bidder could have had, if she nearly ties with another."""
    quotes, bids = seen.quotes, seen.bids[:, None]
    reached = (bids > 0) & (bids * (1 + tolerance) >= quotes["threshold"])
    possible = reached & (bids * (1 - tolerance) <= quotes["ceiling"]) & (quotes["clicks"] > 0)
    possible[possible.sum(axis=1) <= (seen.by_entry("click_rate") > 0)] = False  # no tie
    entries = possible.nonzero()[0]
    clicks = quotes["clicks"][possible] / quotes["chance"][possible]
    prices = quotes["base"][possible] + quotes["share"][possible] * seen.bids[entries]
    rounds = seen.rounds[seen.starts.searchsorted(entries, "right") - 1]
    wins = {"round": rounds, "bidder": seen.bidders[entries], "expected_clicks": clicks}
    return pd.DataFrame(wins | {"expected_payment": clicks * prices})


def _misfit(ratios: "pd.Series[float]", pairs: pd.DataFrame) -> float:
    """How far the charges are from their nearest prices, on average and in logarithms."""
    misses = pd.Series(np.abs(np.log(ratios))).clip(upper=10)
    return float(misses.groupby(pairs["charge"]).min().mean())
