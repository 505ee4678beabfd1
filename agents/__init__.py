"""The built-in bidders. Every module here is found by itself, so a new one needs no list edited."""

from typing import TYPE_CHECKING, Any

from bidsim.protocol.bidder import Bidder
from bidsim.protocol.plugin import discover

_found = discover(__name__, Bidder)
globals().update(_found)
__all__ = sorted(_found)

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...
