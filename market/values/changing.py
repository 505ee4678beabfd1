"""Value models whose level changes with the round."""

from typing import Annotated, Any

import numpy as np
import pydantic

from bidsim.market.values.generated import Cells, Generated
from bidsim.protocol.errors import InputError
from bidsim.protocol.plugin import Floats, Ints, Positive, Share

Round = Annotated[int, pydantic.Field(ge=0, le=10**12)]


class Changing(Generated):
    """Another `model`'s values, times a positive level for each round."""

    kind = ""
    positional = ("model",)

    model: Generated

    def validate(self) -> None:
        if len({self.model.shape[1], super().shape[1]} - {None}) > 1:
            raise InputError("model and scales list different numbers of bidders")

    def levels(self, rounds: Ints) -> Floats:
        raise NotImplementedError

    def highest_level(self) -> float:
        raise NotImplementedError

    def draw(self, cells: Cells) -> Any:
        levels = self.levels(np.arange(cells.start, cells.stop))
        return self.model.scaled_draw(cells) * cells.by_round(levels)

    def outline(self, bidders: int) -> tuple[Any, Any]:
        eligible, top = self.model.profile(bidders)
        return eligible, top * self.highest_level()

    def count_eligible(self, seed: int, bidders: int, start: int, stop: int) -> Floats | None:
        own = super().count_eligible(seed, bidders, start, stop)
        return None if self.model.count_eligible(seed, bidders, start, stop) is None else own

    @property
    def shape(self) -> tuple[None, int | None]:
        return None, super().shape[1] or self.model.shape[1]

    @property
    def chunk(self) -> int:
        return self.model.chunk


class Drifting(Changing):
    """A `model`'s values, which grow or shrink by `factor` between the rounds `start` and `end`.

    They change by the same share in each of those rounds, and are steady before and after. Without
    an `end` they jump at `start`.
    """

    traits = ("common_name",)

    factor: Positive
    start: Round = 0
    end: Round | None = None

    def validate(self) -> None:
        if self.end is not None and self.end < self.start:
            raise InputError(f"end ({self.end:,}) is before start ({self.start:,})")

    def levels(self, rounds: Ints) -> Floats:
        if self.end is None or self.end == self.start:
            return np.where(rounds < self.start, 1.0, self.factor)
        return self.factor ** np.clip((rounds - self.start) / (self.end - self.start), 0, 1)

    def highest_level(self) -> float:
        return max(self.factor, 1.0)


class Seasonal(Changing):
    """A `model`'s values, times 1 + `amplitude` × sin(2π × (round / `period` + `phase`)).

    `period` is in rounds, and `phase` is the share of a period that has passed at round 0.
    """

    traits = ("common_name",)

    period: Positive
    amplitude: Annotated[float, pydantic.Field(ge=0, lt=1)] = 0.5
    phase: Share = 0.0

    def levels(self, rounds: Ints) -> Floats:
        return 1 + self.amplitude * np.sin(2 * np.pi * (rounds / self.period + self.phase))

    def highest_level(self) -> float:
        return 1 + self.amplitude
