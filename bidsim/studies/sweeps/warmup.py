"""A run's results without its first part, in which the bidders adapt."""

import copy

import numpy as np

from bidsim.market.run import Run
from bidsim.market.simulation import Simulation
from bidsim.market.timeline import Timeline
from bidsim.protocol.errors import InputError
from bidsim.protocol.plugin import Floats

Warmup = float | str | None  # a time, written as a `Market`'s period is

_AMOUNTS = ("value", "spend", "wins", "clicks", "conversions", "realised_value", "unbilled")


def warmup_time(warmup: Warmup, timeline: Timeline) -> float:
    if not isinstance(warmup, str | int | float | None):
        raise InputError(f'warmup is a time, such as "1 day" or "500 rounds", not {warmup!r}')
    time = timeline.time_of(warmup or 0)
    if timeline.round_at(time) >= timeline.rounds:
        raise InputError(f"a warmup of {warmup!r} leaves nothing of the run; shorten it")
    if timeline.times is None and 0 < time < 1:
        raise InputError(f"a warmup of {warmup!r} is less than a round; it is a time, not a share")
    return time


class Checkpoint:
    """Advances a simulation to `time`, and notes the bidders' totals there."""

    def __init__(self, simulation: Simulation, time: float) -> None:
        simulation.advance(time)
        self._period, self._round = simulation.period, simulation.round
        self._totals = {name: simulation.so_far(name) for name in _AMOUNTS}

    def after(self, run: Run) -> Run:
        """The finished run with only what came later in its totals. Its trace is the whole run's.

        In the period that is cut, a budget is what was left of it.
        """
        later, now = copy.copy(run), self._period
        later.by_period = parts = {name: part.copy() for name, part in run.by_period.items()}
        for name in parts.keys() & self._totals.keys():
            parts[name][now] -= self._totals[name] - parts[name][:now].sum(axis=0)
        for name, part in parts.items():
            part[:now] = -1 if name == "exhausted" else 0
        spent = run.by_period["spend"][now] - parts["spend"][now]
        parts["budget"][now] = np.maximum(parts["budget"][now] - spent, 0)

        def cut(whole: Floats, like: str) -> Floats:
            before = run.by_period.get(like, run.by_period["value"])
            return np.asarray(whole * parts.get(like, parts["value"]) / np.where(before, before, 1))

        later.target_value = cut(run.target_value, "value")
        later.realised_target_value = cut(run.realised_target_value, "realised_value")
        willing, total = later.target_value / run.campaigns.roi_targets, run.campaigns.is_total
        later.budgets = np.where(total, parts["budget"].max(axis=0), parts["budget"].sum(axis=0))
        reached = np.diff(np.minimum(later.budgets, willing.cumsum(axis=0)), axis=0, prepend=0)
        parts["liquid_welfare"] = np.where(total, reached, np.minimum(parts["budget"], willing))
        later.value, later.spend, later.wins = (parts[x].sum(0) for x in ("value", "spend", "wins"))
        later.revenue, later.welfare = float(later.spend.sum()), float(later.value.sum())
        later.liquid_welfare, later.outcomes = float(parts["liquid_welfare"].sum()), {}
        return later

    def fill_rate(self, later: Run) -> float:
        bounds = later.campaigns.bounds
        shares = np.diff(bounds.clip(self._round)) / np.diff(bounds).clip(1)
        return float(later.wins.sum() / (shares @ later.hindsight.slots_offered()))
