"""The built-in bidders. Each module here is found by itself, so there is no list to edit."""

from typing import TYPE_CHECKING, Any

from bidsim.protocol.bidder import Bidder
from bidsim.protocol.plugin import discover

_found = discover(__name__, Bidder)
globals().update(_found)
__all__ = sorted(_found)

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...
