import math

import numpy as np

from bidsim.agents.first_price.fitted import FittedShading
from bidsim.protocol.bidder import Setting


class NonlinearShading(FittedShading):
    """Bids ln(1 + θ₁θ₂v) / θ₂, for the pair that would have earned the most so far.

    v is her value as a share of `max_value`. The slope at zero, θ₁, is one of 0.04, 0.08, …, 1, and
    the bend θ₂ one of 13 log-spaced numbers from 0.01, which is nearly linear, to 100.
    """

    def start(self, setting: Setting) -> None:
        super().start(setting)
        slopes, bends = np.meshgrid(np.arange(1, 26) / 25, np.logspace(-2, 2, 13), indexing="ij")
        self.slopes, self.bends = slopes.ravel(), bends.ravel() / self.unit
        self.start_family(len(self.slopes))

    def shaded(self, member: int, value: float) -> float:
        bend: float = self.bends[member]
        return math.log1p(self.slopes[member] * bend * value) / bend
