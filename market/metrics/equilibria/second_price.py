"""Second-price pacing equilibria, by the mixed-integer program of Conitzer et al.

Beyond their program we track each winner's surplus, so that liquid welfare can select one too.
"""

import itertools
from collections.abc import Iterable

import numpy as np

from bidsim.market.metrics.programs import IntegerProgram, distinct_goods
from bidsim.market.values.base import Grid
from bidsim.protocol.errors import InputError
from bidsim.protocol.plugin import Floats, Ints

MAX_BIDS = 80
_SLACK = 1e-4
_HINT = "a second-price equilibrium is PPAD-hard to find, so for a large run see run.settling()"


class Equilibria:
    """All the equilibria of one market, as the feasible set of a program."""

    def __init__(self, blocks: Iterable[tuple[Grid, Floats]], budgets: Floats) -> None:
        goods, self._program = distinct_goods(blocks, MAX_BIDS, _HINT), IntegerProgram()
        if any(len(good.click_rates) > 1 for good in goods):
            raise InputError("a pacing equilibrium is defined for one slot only")
        # Goods are divisible, so identical ones are one large one. No budget means no bid.
        self._funded = budgets > 0
        present = {i for good in goods for i in good.bidders.tolist() if self._funded[i]}
        self._players = np.array(sorted(present), int)
        values = np.zeros((len(goods), len(present)))
        for row, good in zip(values, goods, strict=True):
            funded = self._funded[good.bidders]
            places = np.searchsorted(self._players, good.bidders[funded])
            row[places] = good.values[funded] * good.copies * good.click_rates[0]
        self._unit = values.max(initial=0) or 1.0
        self._values = values = values[values.any(axis=1)] / self._unit
        most = values.sum(axis=0)
        self._budgets = np.minimum(budgets[self._players] / self._unit, 2 * most)
        self._least = np.minimum(1, self._budgets / most)  # any lower, she could not spend it all

        self._multipliers = self._program.variables(np.ones(len(most)))
        self._spend = self._program.variables(values)
        self._surplus = self._program.variables(values)
        for j in range(len(values)):
            self._sell(j)
        exhausted = self._program.variables(np.ones(len(most)), whole=True)
        for i, budget in enumerate(self._budgets):
            spent = self._spend[:, i], 1 / budget
            self._program.require(spent, high=1)
            self._program.require(spent, (exhausted[i], -1), low=0)
            self._program.require(
                (self._multipliers[i], 1), (exhausted[i], 1 - self._least[i]), low=1
            )

    def _sell(self, j: int) -> None:
        """Only top bids share good j, at the second-highest bid."""
        program, row, require = self._program, self._values[j], self._program.require
        who = np.flatnonzero(row)
        second, first = np.sort(np.append(row, 0))[-2:]
        top, price = program.variables([first, second])
        is_top, wins, is_second = program.variables(np.ones((3, len(who))), whole=True)
        spend, surplus = self._spend[j, who], self._surplus[j, who]
        require((spend, 1), (price, -1), low=0, high=0)
        require((surplus, 1), (price, 1), (top, -1), low=0, high=0)
        require((wins, 1), low=1, high=1)
        require((is_second, 1), low=min(1, len(who) - 1), high=1)
        for k, i in enumerate(who):
            bid, least = (self._multipliers[i], row[i]), self._least[i] * row[i]
            behind = max(0, (second if row[i] == first else first) - least)  # the most she trails
            under = max(0, second - least)
            require((spend[k], 1), (is_top[k], -min(row[i], second, self._budgets[i])), high=0)
            require((surplus[k], 1), (wins[k], -row[i]), high=0)
            require(bid, (spend[k], -1), (surplus[k], -1), low=0)  # implied, but it prunes
            require(bid, (top, -1), high=0)
            require(bid, (top, -1), (is_top[k], -behind), low=-behind)
            require(bid, (price, -1), (surplus[k], -1), high=0)
            require(bid, (price, -1), (is_second[k], -under), low=-under)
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
        for hers, seen in zip(self._multipliers, multipliers[self._players], strict=True):
            if not np.isnan(seen):
                self._program.require((hers, 1), (reach, -1), high=seen)
                self._program.require((hers, 1), (reach, 1), low=seen)
        return self._solve((reach, 1), seconds)

    def _solve(self, cost: tuple[Ints, int], seconds: float) -> tuple[Floats, Floats, float]:
        multipliers, spend = self._funded.astype(np.float64), np.zeros(len(self._funded))
        if not len(self._players):
            return multipliers, spend, 0.0
        # An equilibrium always exists, but it is often a single point, which rounding can cut off.
        # And a price can be under the solver's tolerance, unless the constraints are scaled up.
        for scale, presolve in itertools.product((1, 1e3), (False, True)):
            found = self._program.minimise(cost, 1e-6, seconds, presolve, scale)
            if found.status == 1:
                raise InputError(f"the search did not end in {seconds:g} s; allow it more seconds")
            if not found.status and self._holds(found.x[self._multipliers], found.x[self._spend]):
                break
        else:
            raise InputError("the values and budgets span too many orders of magnitude to solve")
        multipliers[self._players] = found.x[self._multipliers].clip(0, 1)
        paid, surplus = (found.x[part].sum(axis=0) for part in (self._spend, self._surplus))
        spend[self._players] = paid.clip(0, self._budgets) * self._unit
        welfare = np.minimum(self._budgets, paid + surplus).sum() * self._unit
        return multipliers, spend, float(welfare)

    def _holds(self, multipliers: Floats, spend: Floats) -> bool:
        """Check the definition in relative terms, since the solver's tolerances are absolute."""
        bids = np.sort(np.column_stack([self._values * multipliers, 0 * spend[:, 0]]))
        outbid = self._values * multipliers < bids[:, -1:] * (1 - _SLACK)
        used = spend.sum(axis=0) / self._budgets
        return bool(
            (abs((spend * ~outbid).sum(axis=1) - bids[:, -2]) <= _SLACK * bids[:, -1]).all()
            and (used <= 1 + _SLACK).all()
            and (np.maximum(used, multipliers) >= 1 - _SLACK).all()
        )
