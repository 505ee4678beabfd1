"""How close a market's bidders came to their best responses. A finding is as good as they are."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from bidsim.market.market import Market

if TYPE_CHECKING:
    import pandas as pd

CHEAP_BIDS = 2_000_000  # an audit of so many takes about a second
_GOOD_SHARE = 0.9


def is_cheap(market: Market, seed: int) -> bool:
    bids = market.timeline(seed).rounds * market.profile.eligible.sum()
    return bids <= CHEAP_BIDS and not any(bidder.valuation for bidder in market.bidders)


def best_responses(markets: Mapping[str, Market], seed: int) -> "pd.DataFrame":
    """A row for each market, from an audit of one run.

    `share` is the sum of the bidders' objectives over the sum of their best fixed multipliers'.
    `most_regret` names the bidder who has it, and `her_share` is her own.
    """
    import pandas as pd

    rows = [_row(market, seed) for market in markets.values()]
    return pd.DataFrame(rows, index=pd.Index(list(markets), name="side"))


def _row(market: Market, seed: int) -> dict[str, Any]:
    audit = market.run(seed, trace=1).audit()
    valuing = audit["objective"] == "value"
    reached = np.where(valuing, audit["value"], audit["utility"])
    best = np.where(valuing, audit["best_fixed_value"], audit["best_fixed_utility"])
    worst = int(np.argmax(best - reached))
    return {
        "share": _share(reached.sum(), best.sum()),
        "most_regret": market.names[worst],
        "her_share": _share(reached[worst], best[worst]),
    }


def _share(reached: float, best: float) -> float:
    if best == 0:
        return 1.0 if reached >= 0 else -math.inf
    return float(reached / best)


def best_response_note(table: "pd.DataFrame") -> str:
    shares = " and ".join(f"{share:.1%} ({side})" for side, share in table["share"].items())
    note = (
        f"In the first seed, the bidders got {shares} of what their best fixed multipliers would."
    )
    if (table["share"] < _GOOD_SHARE).any():
        note += " Bidders who answered better could change this result."
    return note
