from typing import ClassVar

from bidsim.protocol.mechanism import Mechanism, Offer


class GSP(Mechanism):
    """The generalised second-price auction: each winner pays the least bid that keeps her slot.

    Per click that is the larger of her reserve and the next score divided by her own quality.
    """

    traits: ClassVar[tuple[str, ...]] = ("core", "second_price")
    positional: ClassVar[tuple[str, ...]] = ("click_rates", "reserve")

    def price(self, offer: Offer) -> float:
        return offer.threshold
