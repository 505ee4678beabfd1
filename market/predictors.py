"""How the platform predicts click and conversion rates."""

from typing import Annotated, Literal

import numpy as np
import pydantic

from bidsim.market.values.generated import Cells, Generated
from bidsim.protocol.plugin import Floats, Plugin, Positive


class Predictor(Plugin):
    """A prediction of each bid's click or conversion rate, as a market's `pctr` or `pcvr`."""

    kind = ""


class Noisy(Predictor):
    """Predicts the true rate × `bias` × exp(σZ − σ²/2), with a standard normal Z for each bid.

    So its mean is the truth × `bias`. Markets that differ only in `sigma` or `bias` share each Z.
    """

    positional = ("sigma", "bias")

    sigma: Annotated[float, pydantic.Field(ge=0, le=10)] = 0.0
    bias: Positive = 1.0

    def predict(self, truth: Floats | float, normals: Floats) -> Floats:
        factors = normals * self.sigma
        factors -= self.sigma**2 / 2
        np.exp(factors, out=factors)
        factors *= truth
        factors *= self.bias
        return factors


class Learned(Predictor):
    """Estimates each bidder's rate in each segment from her own drawn outcomes.

    The estimate is (`weight` + events) / (`weight` / `prior` + exposure): the mean of a gamma
    posterior. For clicks the exposure is the sum of quality × the slot's click rate over her wins,
    and for conversions it is her clicks, counted once their conversions have been reported.

    - `prior`: the rate that it starts from; by default the market's mean true rate.
    - `weight`: how many clicks or conversions the prior is worth.
    - `exploration`: `"greedy"` predicts the estimate. `"thompson"` draws from the posterior for
      each bid, by Wilson and Hilferty's approximation.
    """

    positional = ("prior",)

    prior: Positive | None = None
    weight: Annotated[float, pydantic.Field(ge=1, allow_inf_nan=False)] = 1.0
    exploration: Literal["greedy", "thompson"] = "greedy"


class _Normal(Generated):
    kind = ""
    chunked = False

    def draw(self, cells: Cells) -> Floats:
        return cells.normal()


NORMALS = _Normal()  # a standard normal draw for each bid
