"""The built-in mechanisms. Every module here is found by itself, so a new one needs no list edited."""

from typing import TYPE_CHECKING, Any

from bidsim.protocol.mechanism import Mechanism
from bidsim.protocol.plugin import discover

_found = discover(__name__, Mechanism)
globals().update(_found)
__all__ = sorted(_found)

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...
