"""Questions that recorded data cannot answer. A study's finding says so itself."""

from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from bidsim.agents import Truthful
from bidsim.market.levers import Levers
from bidsim.market.market import Market
from bidsim.market.values import Recorded
from bidsim.protocol.book import TOLERANCE
from bidsim.protocol.plugin import Floats, Ints
from bidsim.studies.formatting import counted

if TYPE_CHECKING:
    import pandas as pd

_SOME_SPEND = 0.05  # a smaller share of it cannot change a finding much
_NEAR = 1.05  # data that comes this close to a reserve, and never under it, was cut off there


def unpaced_replay(market: Market, bidders: "pd.DataFrame") -> str:
    """What to say if bidders repeat recorded bids, though budgets hold them back in these runs."""
    if not market.recorded:
        return ""
    pairs = zip(market.names, market.bidders, strict=True)
    replaying = [name for name, bidder in pairs if type(bidder) is Truthful]
    held = bidders[bidders["name"].isin(replaying) & (bidders["budget_bound"] >= 0.5)]
    if held["spend"].sum() <= _SOME_SPEND * bidders["spend"].sum():
        return ""
    return (
        "This holds only if all bids stay as recorded. Budgets hold back "
        f"{counted(held['name'].nunique(), 'bidder')}, whose pacing would answer the change; to "
        "see that, give pacers their values or logged multipliers."
    )


def reserve_under_data(base: Market, other: Market) -> str:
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
