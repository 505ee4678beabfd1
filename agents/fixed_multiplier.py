from bidsim.protocol.bidder import Auction, Bidder
from bidsim.protocol.plugin import NonNegative


class FixedMultiplier(Bidder):
    """Bids `multiplier` × her value for as long as her budget lasts."""

    positional = ("budget", "multiplier")

    multiplier: NonNegative = 1.0

    def bid(self, auction: Auction) -> float:
        return self.multiplier * auction.value
