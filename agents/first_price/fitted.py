"""Following the leader in a fixed family of bid functions."""

import numpy as np

from bidsim.agents.first_price.learner import HAN_ADVERSARIAL, BidLearner, lost_tie
from bidsim.protocol.bidder import Auction, Outcome, in_slot


class FittedShading(BidLearner):
    """Bids by the member of a family that would have earned the most so far. Ties go low."""

    kind = ""
    feedback = "full"
    source = f"A baseline of {HAN_ADVERSARIAL}"

    _leader: int = 0

    def start_family(self, members: int) -> None:
        self.scores, self.offers = np.zeros((2, members))

    def shaded(self, member: int, value: float) -> float:
        """One member's bid, which is at most `value`."""
        raise NotImplementedError

    def unpaced_bid(self, auction: Auction) -> float:
        return self.shaded(self._leader, auction.value / self.target)

    def observe(self, outcome: Outcome) -> None:
        scores, offers, value = self.scores, self.offers, outcome.value / self.target
        if value < outcome.threshold:
            return
        beaten = lost_tie(outcome)
        for k in range(len(offers)):
            offer = self.shaded(k, value)
            offers[k] = offer if offer > beaten else 0.0
        for slot in range(outcome.slots):
            quote = outcome.quotes[slot]
            if value >= quote.threshold:
                for k in range(len(scores)):
                    clicks, payment = in_slot(quote, offers[k])
                    scores[k] += clicks * value - payment
        self._leader = int(scores.argmax())
