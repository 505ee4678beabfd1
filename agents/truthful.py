from bidsim.protocol.bidder import Auction, Bidder


class Truthful(Bidder):
    """Bids her value for as long as her budget lasts."""

    def bid(self, auction: Auction) -> float:
        return auction.value
