"""An experiment within one run: auctions fall into groups, and each group into an arm."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from bidsim.protocol.plugin import Ints

if TYPE_CHECKING:
    from bidsim.market.market import Market

NOT_HELD = -1  # in place of an arm: the auction has no bidders, and counts in nobody's plan
GROUP_TOTALS = ("wins", "clicks", "conversions", "spend", "value", "realised_value")


class Split(NamedTuple):
    """The bidders, their budgets and the traffic are the market's, and shared by all arms.

    The run's `by_group` has the number of `auctions` held and the `GROUP_TOTALS` of each group.
    """

    arms: Sequence["Market"]  # each gives its mechanism, its rates, `clicks` and `billing`
    groups: Callable[[int, int], Ints]  # of the rounds from a start up to a stop; always the same
    arm_of_group: Ints

    def held(self, start: int, stop: int) -> Any:
        """Whether each of those rounds is held."""
        return self.arm_of_group[self.groups(start, stop)] != NOT_HELD
