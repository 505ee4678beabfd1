from bidsim.protocol.mechanism import Mechanism, Offer


class VCG(Mechanism):
    """The truthful auction for slots: each extra click costs the least bid that would have won it.

    With click rates c and the least bid d[j] that takes slot j, the winner of slot k pays
    Σ_{j ≥ k} (c[j] − c[j+1]) × d[j] in all. Without a reserve that is her externality.
    """

    positional = ("click_rates", "reserve")
    truthful = True

    def price(self, offer: Offer) -> float:
        rates, total, below = offer.click_rates, 0.0, 0.0
        for slot in range(len(rates) - 1, offer.slot - 1, -1):
            total += (rates[slot] - below) * min(offer.thresholds[slot], offer.threshold)
            below = rates[slot]
        return float(total / below)
