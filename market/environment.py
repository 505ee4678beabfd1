"""SimPy's environment, with times that rounding does not move across a period's start."""

import bisect
from collections.abc import Sequence
from typing import Any

import simpy
from simpy.events import NORMAL, Event, Process


class Environment(simpy.Environment):
    def __init__(self, period_times: Sequence[float]) -> None:
        super().__init__()
        self._period_times = period_times

    def schedule(self, event: Event, priority: Any = NORMAL, delay: float = 0) -> None:
        if delay:
            # Waiting 1/6 hour over and over must end at the renewal, and not a hair before it.
            time = self.now + delay
            k = bisect.bisect_left(self._period_times, time * (1 - 1e-11))
            if k < len(self._period_times) and self._period_times[k] <= time * (1 + 1e-11):
                delay = max(self._period_times[k] - self.now, 0.0)
        elif isinstance(event, Process) and not event.ok:
            event.callbacks.append(_raise_unless_handled)
        super().schedule(event, priority, delay)


def _raise_unless_handled(event: Any) -> None:
    """SimPy would raise a copy, and some exceptions cannot be copied."""
    if not event.defused:
        raise event.value
