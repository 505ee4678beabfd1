from bidsim.protocol.mechanism import Mechanism, Offer


class FirstPrice(Mechanism):
    """Each winner pays her own bid. With several slots it is the generalised first-price auction."""

    positional = ("reserve",)

    def price(self, offer: Offer) -> float:
        return offer.bid
