"""The bids that are worth learning about: from a reserve that she knows of to her `max_bid`."""

import math

from bidsim.agents.self_tuning import SelfTuning
from bidsim.protocol.bidder import Setting
from bidsim.protocol.plugin import NonNegative


class RangedBidder(SelfTuning):
    """A learner who spreads her bids from `least_bid` up, and counts on none above `most_bid`.

    `least_bid` is her `known_reserve`. That is by default the reserve of the auction at hand, or
    zero with `theory`. Taking it off both value and bid leaves a win's surplus as it was, so a
    paper's rule applies to what is left. Call `follow_reserve` first in `bid`, and in `learn` too
    if she tolerates delay.
    """

    kind = ""
    money = (*SelfTuning.money, "known_reserve")

    known_reserve: NonNegative | None = None

    def _relies_on_reserve(self) -> bool:
        return self.known_reserve is None and not getattr(self, "theory", False)

    def start_range(self, setting: Setting) -> None:
        """Her range of bids is as wide as it must be under the lowest reserve of the run."""
        self.is_told = self._relies_on_reserve()
        self.lowest_reserve = setting.reserve if self.is_told else self.known_reserve or 0.0
        self.least_bid, self.most_bid = self.lowest_reserve, self.max_bid or math.inf
        self.target = setting.roi_target

    def follow_reserve(self, reserve: float) -> None:
        if self.is_told:
            self.least_bid = max(reserve, self.lowest_reserve)

    @property
    def least_value(self) -> float:
        """A loss at a lower value says nothing of her bid."""
        return self.least_bid * self.target

    def over_reserve(self, share: float, top: float, value: float) -> float:
        """The multiplier that lies a `share` of the way from the reserve's to `top`."""
        if self.least_bid == 0:
            return share * top
        least = min(self.least_value / max(value, self.least_value), top)
        return least + share * (top - least)
