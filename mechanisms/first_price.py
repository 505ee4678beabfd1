from bidsim.protocol.mechanism import Mechanism, Offer


class FirstPrice(Mechanism):
    """Each winner pays her own bid. With several slots, this is generalised first price."""

    traits = ("core", "first_price")
    positional = ("reserve",)

    def price(self, offer: Offer) -> float:
        return offer.bid
