"""The value models, under the short name that users import."""

from bidsim.market.values import *  # noqa: F403
from bidsim.market.values import __all__ as __all__
