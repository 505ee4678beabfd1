"""The built-in mechanisms. Each module here is found by itself, so there is no list to edit."""

from typing import TYPE_CHECKING, Any

from bidsim.protocol.mechanism import Mechanism
from bidsim.protocol.plugin import discover

_found = discover(__name__, Mechanism)
globals().update(_found)
__all__ = sorted(_found)

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...
