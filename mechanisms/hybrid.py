from bidsim.protocol.mechanism import Mechanism, Offer
from bidsim.protocol.plugin import Share


class Hybrid(Mechanism):
    """Between first and second price: a winner pays q × her bid + (1 − q) × the second price.

    q is `first_price_share`. With several slots the second price is GSP's.
    """

    traits = ("core",)
    positional = ("first_price_share", "reserve")

    first_price_share: Share = 0.5

    def price(self, offer: Offer) -> float:
        return self.first_price_share * offer.bid + (1 - self.first_price_share) * offer.threshold
