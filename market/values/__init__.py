"""Where bidders' values come from: recorded data, or a model that draws them from the seed."""

from bidsim.market.values.auctionnet import AuctionNetRates
from bidsim.market.values.base import Values
from bidsim.market.values.changing import Drifting, Seasonal
from bidsim.market.values.generated import Cells, Generated
from bidsim.market.values.models import Constant, Distribution, LogNormal, Uniform
from bidsim.market.values.recorded import Recorded
from bidsim.market.values.stress import Descending, HiddenBid, NormalMixture

__all__ = [
    "AuctionNetRates",
    "Cells",
    "Constant",
    "Descending",
    "Distribution",
    "Drifting",
    "Generated",
    "HiddenBid",
    "LogNormal",
    "NormalMixture",
    "Recorded",
    "Seasonal",
    "Uniform",
    "Values",
]
