import functools
from typing import Literal

import numpy as np

from bidsim.agents.valuations.pooled import EXPONENTIAL, LOGARITHMIC, Layout, Pooled
from bidsim.protocol.errors import InputError
from bidsim.protocol.plugin import Positive


class Concave(Pooled):
    """Diminishing returns within each segment, as when an audience tires of an ad.

    Wins that add up to x in a segment are worth `scale` × ln(1 + x / `scale`) or, with
    `curve = "exponential"`, `scale` × (1 − exp(−x / `scale`)), which never passes `scale`. Either
    way her first small win has its full value. `scale` is in money: one number, or one for each
    segment in the order of `market.segment_names`.
    """

    positional = ("scale", "curve")
    money = ("scale",)

    scale: Positive | tuple[Positive, ...]
    curve: Literal["log", "exponential"] = "log"

    def layout(self, segments: int) -> Layout:
        if isinstance(self.scale, tuple) and len(self.scale) != segments:
            raise InputError(
                f"Concave: scale lists {len(self.scale)} numbers, but the market has {segments} "
                "segments; give one for each, or a single number"
            )
        curve = LOGARITHMIC if self.curve == "log" else EXPONENTIAL
        return _pool_each(segments)._replace(sizes=np.zeros(segments) + self.scale, curve=curve)


@functools.lru_cache(maxsize=4)
def _pool_each(segments: int) -> Layout:
    ones = np.ones(segments)
    return Layout(np.arange(segments + 1), np.arange(segments), ones, ones, LOGARITHMIC)
