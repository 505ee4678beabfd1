import numpy as np

from bidsim.agents.first_price.fitted import FittedShading
from bidsim.protocol.bidder import Setting


class LinearShading(FittedShading):
    """Bids θ × value, for the θ in 0, 0.01, …, 1 that would have earned the most so far."""

    def start(self, setting: Setting) -> None:
        super().start(setting)
        self.slopes = np.arange(101) / 100
        self.start_family(len(self.slopes))

    def shaded(self, member: int, value: float) -> float:
        return float(self.slopes[member] * value)
