"""The built-in value models."""

import math
from statistics import NormalDist
from typing import Annotated, Any

import numpy as np
import pydantic

from bidsim.market.values.generated import Cells, Generated
from bidsim.protocol.distributions import SciPyDistribution
from bidsim.protocol.errors import InputError
from bidsim.protocol.plugin import Floats, NonNegative, Share

_TOP_QUANTILE = 0.9999


class Constant(Generated):
    """The same `value` in every round: one number, or one for each bidder."""

    traits = ("iid",)
    positional = ("value",)
    chunked = False

    value: NonNegative | tuple[NonNegative, ...] = 1.0

    def validate(self) -> None:
        if len({len(part) for part in (self.value, self.scales) if isinstance(part, tuple)}) > 1:
            raise InputError("value and scales list different numbers of bidders")

    @property
    def shape(self) -> tuple[None, int | None]:
        return (None, len(self.value)) if isinstance(self.value, tuple) else super().shape

    def draw(self, cells: Cells) -> Any:
        return cells.by_bidder(self.value)

    def outline(self, bidders: int) -> tuple[float, Any]:
        return 1.0, np.asarray(self.value)


class Uniform(Generated):
    """Independent values, uniform between `low` and `high`."""

    traits = ("iid",)
    positional = ("low", "high")
    chunked = False

    low: NonNegative = 0.0
    high: NonNegative = 1.0

    def validate(self) -> None:
        if self.low > self.high:
            raise InputError(f"low ({self.low}) is above high ({self.high})")

    def scaled_draw(self, cells: Cells) -> Floats:
        scales = np.asarray(self.scales)  # scaling the bounds saves a pass over the values
        return cells.uniform(self.low * scales, self.high * scales)

    def outline(self, bidders: int) -> tuple[float, float]:
        return 1.0, self.high


class LogNormal(Generated):
    """Values whose logarithms are normal, with mean `mu` and standard deviation `sigma`.

    Two bidders' logarithms in one round have the given `correlation`, through a common factor.
    """

    traits = ("iid",)
    kind = "lognormal"
    positional = ("mu", "sigma")
    chunked = False
    is_bounded = False

    mu: Annotated[float, pydantic.Field(ge=-100, le=100)] = 0.0
    sigma: Annotated[float, pydantic.Field(ge=0, le=20)] = 1.0
    correlation: Share = 0.0

    def draw(self, cells: Cells) -> Floats:
        logs = cells.normal()
        logs *= self.sigma * math.sqrt(1 - self.correlation)
        common = self.sigma * math.sqrt(self.correlation) * cells.round_normal()
        logs += cells.by_round(self.mu + common) if self.correlation else self.mu
        return np.exp(logs, out=logs)

    def outline(self, bidders: int) -> tuple[float, float]:
        return 1.0, math.exp(NormalDist().inv_cdf(_TOP_QUANTILE) * self.sigma + self.mu)


class Distribution(Generated):
    """Independent values from a SciPy `distribution` on the non-negative numbers.

    Give the distribution itself, or its name in `scipy.stats` with its `args`: a list, or a table
    of keywords such as `{ a = 2, scale = 0.5 }`.
    """

    traits = ("iid",)
    kind = "scipy"
    positional = ("distribution",)

    distribution: Any
    args: tuple[float, ...] | dict[str, float] = ()

    def validate(self) -> None:
        self.scipy = SciPyDistribution(self.distribution, self.args)

    @property
    def is_bounded(self) -> bool:
        return bool(self.scipy.high < math.inf)

    def draw(self, cells: Cells) -> Any:
        # Drawing bidder by bidder leaves the others' values alone when one is added.
        return self.scipy.sample(cells.shape[::-1], cells.generator()).T

    def outline(self, bidders: int) -> tuple[float, float]:
        top = self.scipy.high if self.is_bounded else self.scipy.quantile(_TOP_QUANTILE)
        return 1 - float(self.scipy.frozen.cdf(0)), float(top)
