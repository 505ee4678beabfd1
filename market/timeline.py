"""A run's clock: when each round falls, and where periods and ticks begin."""

import math
from dataclasses import dataclass

import numpy as np

from bidsim.protocol.durations import hours, parse
from bidsim.protocol.errors import InputError
from bidsim.protocol.plugin import Floats, Ints

MAX_TIMED_ROUNDS = 200_000_000  # their times are held in memory
MAX_MOMENTS = 1_000_000  # periods or ticks


@dataclass(frozen=True)
class Timeline:
    """Time is in hours if the auctions have `times`. Otherwise round t falls at time t."""

    rounds: int
    times: Floats | None  # of each round, then of the end
    end: float

    def time_of(self, moment: float | str) -> float:
        amount, unit = parse(moment)
        if self.times is None and unit == "hours":
            raise InputError(f"{moment!r} needs auctions with times: give the market arrivals")
        if self.times is not None and unit == "rounds":
            return float(self.times[math.ceil(amount)]) if amount <= self.rounds else math.inf
        return amount

    def length_of(self, duration: float | str) -> float:
        return self.time_of(duration) if self.times is None else hours(duration)

    def round_at(self, time: float) -> int:
        """The first round at or after `time`."""
        if self.times is None:
            return math.ceil(min(time, self.rounds))
        return int(np.searchsorted(self.times[:-1], time))

    def round_of(self, moment: float | str) -> int:
        amount, unit = parse(moment)
        if unit == "rounds":
            return math.ceil(min(amount, self.rounds))
        return self.round_at(self.time_of(moment))

    def every(self, interval: float | str) -> tuple[Floats, Ints]:
        """The times and first rounds of the stretches of that length, from the start to the end."""
        amount, unit = parse(interval)
        in_rounds = unit == "rounds" or self.times is None
        span = self.rounds if in_rounds else self.end
        if self.times is None:
            self.time_of(interval)
        if amount < (1 if in_rounds else 0) or span > amount * MAX_MOMENTS:
            raise InputError(
                f"an interval of {interval!r} is too short: it must be at least a round, and fit "
                f"at most {MAX_MOMENTS:,} times into the run"
            )
        starts: Floats = np.arange(math.ceil(span / amount * (1 - 1e-12)), dtype=float) * amount
        if not in_rounds:
            assert self.times is not None
            return starts, np.searchsorted(self.times[:-1], starts)
        firsts = np.unique(np.ceil(starts).astype(np.int64).clip(max=self.rounds - 1))
        return firsts.astype(np.float64) if self.times is None else self.times[firsts], firsts
