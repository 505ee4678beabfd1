"""Second-price pacing equilibria, by the mixed-integer program of Conitzer et al.

Beyond their program we track each winner's surplus, so that liquid welfare can select one too.
"""

from collections.abc import Iterable

import numpy as np

from bidsim.market.metrics.programs import Program, distinct_goods
from bidsim.market.values.base import Grid
from bidsim.protocol.errors import InputError
from bidsim.protocol.plugin import Floats, Ints

MAX_BIDS = 120
_CURE = "a second-price equilibrium is PPAD-hard to find, so for a large run see run.settling()"


class Equilibria:
    """All the equilibria of one market, as the feasible set of a program."""

    def __init__(self, blocks: Iterable[tuple[Grid, Floats]], budgets: Floats) -> None:
        goods, self._program = distinct_goods(blocks, MAX_BIDS, _CURE), Program()
        if any(len(good.click_rates) > 1 for good in goods):
            raise InputError("a second-price pacing equilibrium is defined for one slot only")
        # Goods are divisible, so identical ones are one large one. No budget means no bid.
        self._funded = budgets > 0
        self._players = np.unique([i for g in goods for i in g.bidders if self._funded[i]]).astype(
            int
        )
        values = np.zeros((len(goods), len(self._players) + 1))  # the last bids zero on everything
        for row, good in zip(values, goods, strict=True):
            funded = self._funded[good.bidders]
            places = np.searchsorted(self._players, good.bidders[funded])
            row[places] = good.values[funded] * good.copies * good.click_rates[0]
        self._unit = values.max(initial=0) or 1.0
        self._values = values = values[values.any(axis=1)] / self._unit
        ample = 2 * values.sum(axis=0) + 1
        self._budgets = np.minimum(np.append(budgets[self._players] / self._unit, np.inf), ample)

        self._multipliers = self._program.variables(np.ones(len(ample)))
        self._spend = self._program.variables(values)
        self._surplus = self._program.variables(values)
        for j in range(len(values)):
            self._sell(j)
        exhausted = self._program.variables(np.ones(len(ample)), whole=True)
        for i, budget in enumerate(self._budgets):
            self._program.require((self._spend[:, i], 1 / budget), high=1)
            self._program.require((self._spend[:, i], 1 / budget), (exhausted[i], -1), low=0)
            self._program.require((self._multipliers[i], 1), (exhausted[i], 1), low=1)

    def _sell(self, j: int) -> None:
        """Only top bids share good j, at the second-highest bid."""
        program, row, require = self._program, self._values[j], self._program.require
        who, big = [*np.flatnonzero(row), -1], row.max()
        top, price = program.variables([big, big])
        is_top, wins, is_second = program.variables(np.ones((3, len(who))), whole=True)
        spend, surplus = self._spend[j, who], self._surplus[j, who]
        require((spend, 1), (price, -1), low=0, high=0)
        require((surplus, 1), (price, 1), (top, -1), low=0, high=0)
        require((wins, 1), low=1, high=1)
        require((is_second, 1), low=1, high=1)
        for k, i in enumerate(who):
            bid = self._multipliers[i], row[i]
            require((spend[k], 1), (is_top[k], -min(row[i], self._budgets[i])), high=0)
            require((surplus[k], 1), (wins[k], -row[i]), high=0)
            require(bid, (top, -1), high=0)
            require(bid, (top, -1), (is_top[k], -big), low=-big)
            require(bid, (price, -1), (wins[k], -row[i]), high=0)
            require(bid, (price, -1), (is_second[k], -big), low=-big)
            require((wins[k], 1), (is_top[k], -1), high=0)
            require((wins[k], 1), (is_second[k], 1), high=1)

    def extreme(self, by: str, best: bool, seconds: float) -> tuple[Floats, Floats, float]:
        """The multipliers, spend and liquid welfare of the best or the worst."""
        program, sign = self._program, -1 if best else 1
        if by == "revenue":
            return self._solve((self._spend, sign), seconds)
        # One who paces spends her budget on at least as much value, so the budget is what counts.
        # For anyone else, value is spend plus surplus.
        welfare = program.variables(self._budgets)
        capped = program.variables(np.ones(len(welfare)), whole=True)
        for i, most in enumerate(self._values.sum(axis=0)):
            gap = (self._spend[:, i], 1), (self._surplus[:, i], 1), (welfare[i], -1)
            program.require(*gap, low=0)
            program.require(*gap, (capped[i], -most), high=0)
            program.require((welfare[i], 1), (capped[i], -self._budgets[i]), low=0)
        return self._solve((welfare, sign), seconds)

    def nearest(self, multipliers: Floats, seconds: float) -> tuple[Floats, Floats, float]:
        """The same for the one whose largest difference from `multipliers` is least."""
        reach = self._program.variables([1 + np.nanmax(multipliers, initial=0)])
        for hers, seen in zip(self._multipliers, multipliers[self._players], strict=False):
            if not np.isnan(seen):
                self._program.require((hers, 1), (reach, -1), high=seen)
                self._program.require((hers, 1), (reach, 1), low=seen)
        return self._solve((reach, 1), seconds)

    def _solve(self, cost: tuple[Ints, int], seconds: float) -> tuple[Floats, Floats, float]:
        found = self._program.minimise(cost, 1e-6, seconds)
        if found.status == 1:
            raise InputError(f"the search did not end in {seconds:g} s; allow it more seconds")
        if found.status:
            raise InputError("the values and budgets span too many orders of magnitude to solve")
        multipliers, spend = self._funded * 1.0, np.zeros(len(self._funded))
        multipliers[self._players] = found.x[self._multipliers[:-1]].clip(0, 1)
        paid, surplus = (found.x[part].sum(axis=0) for part in (self._spend, self._surplus))
        spend[self._players] = paid[:-1].clip(0, self._budgets[:-1]) * self._unit
        return (
            multipliers,
            spend,
            float(np.minimum(self._budgets, paid + surplus).sum() * self._unit),
        )
