"""The Lipschitz bid function with the most surplus in hindsight."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bidsim.market.metrics.bid_functions.paths import Paths, read_auctions
from bidsim.protocol.plugin import Floats


@dataclass(frozen=True)
class BestFunction:
    """The best surplus lies between `lower` and `upper`. Bidding by `bid` earns `lower`."""

    lower: float
    upper: float
    knots: Floats = field(repr=False)
    bids: Floats = field(repr=False)

    def bid(self, values: Any) -> Floats:
        return np.asarray(np.minimum(np.interp(values, self.knots, self.bids), values))


def best_lipschitz(
    values: Any, rivals: Any, *, first_price_share: Any = 1.0, clicks: Any = 1.0, steps: int = 4096
) -> BestFunction:
    """The most surplus of any bid function whose slope is between −1 and 1, with no budget.

    `rivals` is the least bid that wins each round. The winner of one gets `clicks`, and for each
    pays `first_price_share` of her bid and the rest of the rival's. The bracket is at most 2 × the
    top value / `steps` wide for each click on offer, and takes O(rounds + steps²) time after a
    sort.

    >>> best = best_lipschitz([0.5, 0.7], [0.1, 0.4])
    >>> round(best.lower, 2), round(best.upper, 2)
    (0.6, 0.6)
    """
    values, rivals, terms = read_auctions(values, rivals, first_price_share, clicks)
    # Capping a function at the value keeps its slope, and spares it the rounds that cost more.
    paths = Paths(values * (rivals <= values), rivals, terms, 1.0, np.inf, steps)
    bids = paths.best(1.0, 1.0, relaxed=False)[1]
    placed = np.minimum(np.interp(paths.values, paths.knots, bids), paths.values)
    won = placed >= paths.thresholds * (1 - 1e-11)
    lower = float((won * paths.clicks) @ (paths.values - paths.bases - paths.shares * placed))
    upper = paths.best(1.0, 1.0, relaxed=True)[0]
    return BestFunction(lower, max(lower, upper), paths.knots, bids)
