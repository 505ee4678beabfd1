"""The built-in valuations, which make a win worth less the more like it a bidder has won."""

from bidsim.agents.valuations.cap import Cap
from bidsim.agents.valuations.concave import Concave
from bidsim.agents.valuations.coverage import Coverage

__all__ = ["Cap", "Concave", "Coverage"]
