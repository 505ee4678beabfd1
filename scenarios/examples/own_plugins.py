"""A bidder and a mechanism of your own, compiled like the built-in ones.

Run it as a script, or name its kinds in any scenario:

    bidsim run first_market --plugin own_plugins.py --set mechanism.kind=midpoint
"""

import bidsim
from bidsim.agents import BGPacing
from bidsim.market.values import Uniform
from bidsim.protocol.bidder import Auction, Bidder, Outcome, Setting
from bidsim.protocol.mechanism import Mechanism, Offer


class Nudger(Bidder):
    """Shades her bid a little more after a win, and a little less after a loss."""

    nudge: float = 0.01

    def start(self, setting: Setting) -> None:
        self.multiplier = 0.5

    def bid(self, auction: Auction) -> float:
        return self.multiplier * auction.value

    def learn(self, outcome: Outcome) -> None:
        factor = 1 - self.nudge if outcome.won else 1 + self.nudge
        self.multiplier = min(1.0, self.multiplier * factor)


class Midpoint(Mechanism):
    """A winner pays halfway between her bid and the least that would have won."""

    def price(self, offer: Offer) -> float:
        return (offer.bid + offer.threshold) / 2


if __name__ == "__main__":
    bidders = [Nudger(budget=1500), BGPacing(budget=1000), BGPacing(budget=5000)]
    run = bidsim.Market(bidders, Midpoint(), Uniform(), rounds=10_000).run(seed=1)
    print(f"compiled: {run.compiled}  wins {run.wins}  PoA {run.poa:.3f}")
