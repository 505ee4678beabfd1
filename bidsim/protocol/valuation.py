"""What a valuation is: a rule that makes a win's worth depend on the wins before it."""

from bidsim.protocol.plugin import Plugin


class Valuation(Plugin):
    """A bidder's monotone submodular value for the set of auctions that she wins.

    An auction's `amount` is the market's value for it times the clicks won. The bidder is shown her
    marginal value per click in the top slot. State and compilation work as for a bidder.
    """

    kind = ""

    def start(self, segments: int) -> None:
        """Set up the state of having won nothing. Each budget period begins here."""

    def gain(self, segment: int, amount: float) -> float:
        """What winning `amount` in `segment` would add to her value."""
        raise NotImplementedError

    def add(self, segment: int, amount: float) -> None:
        """Record that she won it."""
        raise NotImplementedError
