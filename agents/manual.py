from typing import Self

from bidsim.protocol.bidder import Auction, Bidder
from bidsim.protocol.errors import InputError


class Manual(Bidder):
    """Bids `max_bid` per click whatever her value, for as long as her budget lasts."""

    traits = ("common_name",)
    positional = ("budget", "max_bid")
    source = "industry practice"

    @classmethod
    def example(cls, bidders: int) -> Self:
        return cls(max_bid=0.5)

    def validate(self) -> None:
        if self.max_bid is None:
            raise InputError("give max_bid, the bid that she always makes")

    def bid(self, auction: Auction) -> float:
        return self.max_bid  # type: ignore[return-value]
