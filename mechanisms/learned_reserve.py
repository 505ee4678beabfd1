from typing import Any, Literal

import numpy as np

from bidsim.mechanisms.samples.ironing import monopoly_index
from bidsim.mechanisms.samples.learned import LearnedMechanism
from bidsim.mechanisms.samples.marginals import Marginal
from bidsim.mechanisms.samples.reserves import joint_reserve, product_reserve, top_two
from bidsim.mechanisms.samples.revenue import second_price_revenue
from bidsim.mechanisms.second_price import SecondPrice
from bidsim.protocol.errors import InputError
from bidsim.protocol.plugin import Floats


class LearnedReserve(LearnedMechanism, SecondPrice):
    """A second-price auction whose `reserve` is learned from past bids. By `method`:

    - `"perm"`: the one reserve that earns most on the product empirical, that is, on all
      recombinations of the columns. It assumes that bidders are independent.
    - `"erm"`: the one reserve that earns most on the rows as they are. It sees correlation, both
      real and accidental.
    - `"monopoly"`: for each bidder, the price that would earn most from her alone.

    Give `samples` (past bids, a column for each bidder) or known `distributions`, as for `Myerson`.
    A `reserve` that you give is a floor under the learned one. Reserves are per click, and are
    chosen as if all qualities were equal.

    >>> auction = LearnedReserve.from_samples([[1, 2], [2, 1]], method="erm")
    >>> auction.reserve, auction.predicted_revenue
    (2.0, 2.0)
    """

    positional = ("samples",)

    method: Literal["perm", "erm", "monopoly"] = "perm"

    def validate(self) -> None:
        learned: Any
        if self.method == "monopoly":
            marginals = [marginal.discrete for marginal in self.marginals]
            learned = [marginal.support[monopoly_index(marginal)] for marginal in marginals]
        elif self.method == "perm":
            learned = product_reserve([marginal.discrete for marginal in self.marginals])
        elif self.samples is None or self.dominated or self.samples.shape[1] < len(self.marginals):
            raise InputError('method "erm" needs plain samples, with a column for each bidder')
        else:
            self._top_two = top_two(self.samples)
            learned = joint_reserve(*self._top_two)
        self._floor, reserve = self.reserve, np.maximum(learned, self.reserve)
        self.reserve = tuple(reserve.tolist()) if reserve.ndim else float(reserve)

    def parameters(self) -> dict[str, Any]:
        # A copy with other samples must start from the floor, not from what this one learned.
        given = super().parameters() | {"reserve": self._floor}
        return {name: value for name, value in given.items() if name != "reserve" or value}

    def revenue_per_click(self, truth: tuple[Marginal, ...], reserves: Floats) -> float:
        return second_price_revenue(reserves, truth)

    @property
    def predicted_revenue(self) -> float:
        """Its revenue under its `marginals` or, for one reserve found by ERM, on the rows."""
        if self.method != "erm" or isinstance(self.reserve, tuple):
            return super().predicted_revenue
        (top, second), reserve = self._top_two, self.reserve
        return float(reserve * top.tail(reserve) + second.excess(reserve)) * self.click_rates[0]
