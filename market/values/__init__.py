"""Where bidders' values come from: recorded data, or a model that draws them from the seed."""

from bidsim.market.values.base import Values
from bidsim.market.values.generated import Cells, Generated
from bidsim.market.values.models import Constant, Distribution, LogNormal, Uniform
from bidsim.market.values.recorded import Recorded

__all__ = [
    "Cells",
    "Constant",
    "Distribution",
    "Generated",
    "LogNormal",
    "Recorded",
    "Uniform",
    "Values",
]
