"""When auctions arrive."""

import math

import numpy as np

from bidsim.compiler.functions import kernel
from bidsim.market.timeline import MAX_TIMED_ROUNDS
from bidsim.protocol import seeds
from bidsim.protocol.durations import Duration, hours
from bidsim.protocol.errors import InputError
from bidsim.protocol.plugin import Floats, NonNegative, Plugin, Positive


class Arrivals(Plugin):
    """A model of the auctions' times, in hours from the start of the run."""

    kind = ""

    @property
    def counts_rounds(self) -> bool:
        """Whether it decides the number of rounds itself."""
        return False

    def times(self, seed: int, rounds: int | None) -> Floats:
        """The sorted times, followed by the time at which the run ends."""
        raise NotImplementedError


class Poisson(Arrivals):
    """Poisson arrivals for a `duration`, at a mean `rate` of auctions an hour.

    `curve` gives the relative traffic of consecutive hours, and repeats: 24 numbers for a day, 168
    for a week. Without a `rate` there are exactly as many auctions as the market has rounds.
    """

    duration: Duration
    rate: Positive | None = None
    curve: tuple[NonNegative, ...] = (1.0,)

    def validate(self) -> None:
        length = hours(self.duration)
        if not 0 < length <= 10**6:
            raise InputError("duration must be positive, and at most 1,000,000 hours")
        if not any(self.curve[: math.ceil(length)]):
            raise InputError("curve has no traffic within the duration")
        if (self.rate or 0) * length > MAX_TIMED_ROUNDS:
            raise InputError(f"rate × duration is above the limit of {MAX_TIMED_ROUNDS:,} auctions")

    @property
    def counts_rounds(self) -> bool:
        return self.rate is not None

    def times(self, seed: int, rounds: int | None) -> Floats:
        end = hours(self.duration)
        edges = np.minimum(np.arange(math.ceil(end) + 1.0), end)
        weights = np.resize(self.curve, len(edges) - 1) / np.mean(self.curve) * np.diff(edges)
        load = np.concatenate([[0.0], np.cumsum(weights)])
        rng = seeds.generator(seed, seeds.Stream.ARRIVALS)
        count = int(rng.poisson(self.rate * load[-1])) if self.rate else rounds
        if not count:
            raise InputError("no auction arrived; raise the rate or the duration of the arrivals")
        times = rng.standard_exponential(count + 1)
        _spread(times, load, edges)
        return times


@kernel
def _spread(gaps: Floats, load: Floats, edges: Floats) -> None:
    """Turn exponential gaps into times, in place. `load` is the traffic expected by each edge.

    Given their number, Poisson arrivals are sorted uniform draws on the cumulative load.
    """
    slopes, scale = np.diff(edges) / np.diff(load), load[-1] / gaps.sum()
    hour, reached = 0, 0.0
    for k in range(len(gaps) - 1):
        reached += gaps[k] * scale
        while load[hour + 1] <= reached and load[hour + 1] < load[-1]:
            hour += 1
        gaps[k] = min(edges[hour] + (reached - load[hour]) * slopes[hour], edges[hour + 1])
    gaps[-1] = edges[-1]
