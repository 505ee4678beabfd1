import functools

import numpy as np

from bidsim.agents.valuations.pooled import CAPPED, Layout, Pooled
from bidsim.protocol.plugin import Positive


class Cap(Pooled):
    """Wins add up to at most `limit` in each budget period, as for a seller with limited stock.

    Unlike a budget it limits her value and not her payments: once it is reached she stops bidding.
    """

    positional = ("limit",)
    money = ("limit",)

    limit: Positive

    def layout(self, segments: int) -> Layout:
        return _one_pool(segments)._replace(sizes=np.array([self.limit]))


@functools.lru_cache(maxsize=4)
def _one_pool(segments: int) -> Layout:
    pools = np.zeros(segments, np.int64)
    return Layout(np.arange(segments + 1), pools, np.ones(segments), np.ones(1), CAPPED)
