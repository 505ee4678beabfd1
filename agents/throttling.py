from typing import Annotated

import pydantic

from bidsim.agents.controller import Controller
from bidsim.protocol.bidder import Auction, Setting

_LONGEST_WAIT = 0.03  # of her run


class Throttling(Controller):
    """Paces by entering only some auctions, at random, and bids her full value in those.

    On each tick she sets her probability of entering as a self-tuning pacer would set her
    multiplier. It starts at `initial_probability`, if that is given, and never falls under
    `min_probability`. With an ROI target she bids value / target. She does not pick the cheap
    auctions, so a tight budget buys her far less than it buys a pacer who shades.
    """

    source = "industry practice"

    initial_probability: Annotated[float, pydantic.Field(gt=0, le=1)] | None = None
    min_probability: Annotated[float, pydantic.Field(ge=0, le=1)] = 0.0

    def start(self, setting: Setting) -> None:
        self.rng, self.target = setting.generator(), setting.roi_target
        self.start_pacing(setting, initial=self.initial_probability)
        self.act()

    def _allow_for_delay(self, delay: float, horizon: float) -> None:
        # Entering too often for a while makes no win dearer, so more care would only leave money.
        self._wait = min(delay, _LONGEST_WAIT * horizon)

    def bid(self, auction: Auction) -> float:
        return auction.value / self.target if self.rng.random() < self.probability else 0.0

    def act(self) -> None:
        self.probability = max(self.affordable, self.min_probability)

    def largest_payment(self) -> float:
        return self._top_value  # entering less often makes no win cheaper
