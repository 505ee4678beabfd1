"""What a search is after: one metric, under bounds on the relative changes of others."""

import math
import numbers
from collections.abc import Mapping
from typing import NamedTuple

from bidsim.protocol.errors import InputError, unknown
from bidsim.studies.formatting import change, heading

Metrics = Mapping[str, float]


class Bound(NamedTuple):
    metric: str
    sign: int  # 1 for at least, and -1 for at most
    limit: float

    def __str__(self) -> str:
        side = "at least" if self.sign > 0 else "at most"
        return f"{heading(self.metric)} changes by {side} {change(self.limit)}"


class Goal(NamedTuple):
    metric: str
    sign: int  # 1 to maximise, and -1 to minimise
    bounds: list[Bound]

    @property
    def metrics(self) -> list[str]:
        return [self.metric, *(bound.metric for bound in self.bounds)]

    def check(self, base: Metrics) -> None:
        """Against the metrics of the scenario as it stands."""
        for name in self.metrics:
            if name not in base:
                raise InputError(unknown("metric", name, {*base, "poa"}))
            if not math.isfinite(base[name]):
                raise InputError(f"{heading(name)} is undefined in this market")
        for bound in self.bounds:
            if base[bound.metric] == 0:
                raise InputError(f"{bound.metric} is 0 as it stands, so it has no relative change")

    def scores(self, found: Metrics, base: Metrics) -> list[float]:
        """The objective, and each bound's slack. All are relative to the base."""
        moved = {name: (found[name] - base[name]) / (abs(base[name]) or 1) for name in self.metrics}
        slacks = [bound.sign * (moved[bound.metric] - bound.limit) for bound in self.bounds]
        return [
            -math.inf if math.isnan(x) else x for x in (self.sign * moved[self.metric], *slacks)
        ]


def goal_of(
    maximise: str | None, minimise: str | None, at_least: Metrics | None, at_most: Metrics | None
) -> Goal:
    if maximise and minimise:
        raise InputError("give a metric to maximise or one to minimise, not both")
    bounds = []
    for sign, limits in ((1, at_least or {}), (-1, at_most or {})):
        finite = isinstance(limits, Mapping) and all(
            isinstance(x, numbers.Real) and math.isfinite(x) for x in limits.values()
        )
        if not finite:
            raise InputError(
                f'bounds are relative changes, as in {{"welfare": -0.02}}, not {limits!r:.60}'
            )
        bounds += [Bound(name, sign, float(limit)) for name, limit in limits.items()]
    return Goal(minimise or maximise or "revenue", -1 if minimise else 1, bounds)
