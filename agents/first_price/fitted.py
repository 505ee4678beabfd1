"""Following the leader in a fixed family of bid functions."""

import numpy as np

from bidsim.agents.first_price.learner import HAN_ADVERSARIAL, BidLearner, lost_tie
from bidsim.protocol.bidder import Auction, Outcome, in_slot


class FittedShading(BidLearner):
    """Bids by the member of a family that would have earned the most so far. Ties go low.

    Under a reserve, she bids that and a member's share of her margin over it.
    """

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
        margin = max(auction.value / self.target - self.least_bid, 0.0)
        return min(self.least_bid + self.shaded(self._leader, margin), self.most_bid)

    def observe(self, outcome: Outcome) -> None:
        scores, offers, value = self.scores, self.offers, outcome.value / self.target
        least, most = self.least_bid, self.most_bid
        if value < outcome.threshold or value < least:
            return
        beaten = lost_tie(outcome)
        for k in range(len(offers)):
            offers[k] = self.shaded(k, value - least)
        if least > 0 or most < value or beaten > 0:  # most auctions need no second pass
            for k in range(len(offers)):
                offer = min(least + offers[k], most)
                offers[k] = offer if offer > beaten else 0.0
        for slot in range(outcome.slots):
            quote = outcome.quotes[slot]
            if value >= quote.threshold:
                for k in range(len(scores)):
                    clicks, payment = in_slot(quote, offers[k])
                    scores[k] += clicks * value - payment
        self._leader = int(scores.argmax())
