from itertools import pairwise
from typing import Annotated, Self

import numpy as np
import pydantic

from bidsim.protocol.bidder import Auction, Bidder, Setting
from bidsim.protocol.errors import InputError
from bidsim.protocol.plugin import NonNegative


class Scripted(Bidder):
    """Follows a script of `bids`, or of `multipliers` on her value, whatever happens.

    With `starts`, each entry holds from its start, a round counted from 0, until the next one's.
    Without, each holds for one round and the script repeats. The engine still enforces her budget.
    """

    bids: tuple[NonNegative, ...] = ()
    multipliers: tuple[NonNegative, ...] = ()
    starts: tuple[Annotated[int, pydantic.Field(ge=0, le=2**62)], ...] = ()

    @classmethod
    def example(cls, bidders: int) -> Self:
        return cls(multipliers=(1.0, 0.5, 0.0))

    def validate(self) -> None:
        if bool(self.bids) == bool(self.multipliers):
            raise InputError("give a list of either bids or multipliers")
        if self.starts and len(self.starts) != len(self.bids or self.multipliers):
            raise InputError("give one of starts for each entry of the script")
        if any(self.starts[:1]) or any(a >= b for a, b in pairwise(self.starts)):
            raise InputError("starts must begin with 0 and rise")

    def start(self, setting: Setting) -> None:
        self.script = np.array(self.bids or self.multipliers)
        self.firsts = np.array(self.starts, np.int64)
        self.relative = float(bool(self.multipliers))
        self.place = 0.0

    def bid(self, auction: Auction) -> float:
        place = int(self.place) if len(self.firsts) else auction.round % len(self.script)
        while place + 1 < len(self.firsts) and self.firsts[place + 1] <= auction.round:
            place += 1
        self.place = place
        return float(self.script[place] * (auction.value if self.relative else 1.0))
