import math
from typing import Annotated

import pydantic

from bidsim.agents.controller import Controller
from bidsim.protocol.bidder import Auction, Setting

_CATCH_UP_TICKS = 4


class Throttling(Controller):
    """Paces by entering only some auctions, at random, and bids her full value in those.

    On each tick her probability of entering is multiplied by what she should have spent over what
    she did, where "should" makes up a quarter of her backlog. It at most doubles in a tick, and
    never falls under `min_probability`. She starts slowly, at `initial_probability`, unless her
    budget is unlimited. With an ROI target she bids value / target.
    """

    source = "industry practice"

    initial_probability: Annotated[float, pydantic.Field(gt=0, le=1)] = 0.1
    min_probability: Annotated[float, pydantic.Field(gt=0, le=1)] = 0.001

    def start(self, setting: Setting) -> None:
        self.rng, self.target = setting.generator(), setting.roi_target
        self.probability = 1.0 if setting.budget == math.inf else self.initial_probability

    def bid(self, auction: Auction) -> float:
        return auction.value / self.target if self.rng.random() < self.probability else 0.0

    def control(self, spent: float, planned: float, usual: float) -> None:
        should = max(planned + self._backlog / _CATCH_UP_TICKS, planned / 4)
        factor = should / spent if should < 2 * spent else 2.0
        self.probability = min(max(self.probability * factor, self.min_probability), 1.0)
