"""`Run`: the results of one market under one seed."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from bidsim.market import results, tables
from bidsim.market.engine.log import Observer
from bidsim.market.metrics.hindsight import Hindsight
from bidsim.market.metrics.optimum import Optimum
from bidsim.market.metrics.optimum.bracket import check_bound
from bidsim.market.timeline import Timeline
from bidsim.protocol.errors import InputError
from bidsim.protocol.plugin import Floats, Ints

if TYPE_CHECKING:
    import pandas as pd

    from bidsim.market.engine.runner import Engine
    from bidsim.market.market import Market
    from bidsim.market.metrics.equilibria.pacing import Equilibrium
    from bidsim.market.metrics.optimum.ex_ante import ExAnte
    from bidsim.market.simulation import Simulation


class Run:
    """Arrays have an entry for each bidder, and add up over budget periods.

    `by_period` holds the same arrays as periods × bidders, and `trace` the paths over time. The
    methods import their solvers when first called, since SciPy's are slow to load.
    """

    def __init__(
        self,
        market: "Market",
        seed: int,
        timeline: Timeline,
        engine: "Engine",
        hindsight: Hindsight,
        restart: Callable[..., "Simulation"],
    ) -> None:
        self._accounts = accounts = engine.ledger.finish()
        self.own_market, self.seed, self.names = market, seed, market.names
        self.timeline, self.rounds, self.campaigns = timeline, timeline.rounds, accounts.campaigns
        self.trace, self.hindsight, self._restart = engine.trace(timeline), hindsight, restart
        self.replans = accounts.replans  # how changes of budget moved the plans
        self.outcomes = engine.outcomes()
        self.compiled = not engine.state.ran_python  # False if some plug-in ran as plain Python
        self.by_group = engine.by_group()  # empty but in an experiment

    @cached_property
    def market(self) -> "Market":
        """The market as it was run. It is a copy of `own_market`, so editing it changes no run."""
        return self.own_market.detached()

    # These are worked out when first asked for, since together they are a tenth of a short run.

    @cached_property
    def value(self) -> Floats:
        return np.asarray(self._accounts.totals["value"].sum(axis=0))

    @cached_property
    def spend(self) -> Floats:
        spend: Floats = self._accounts.totals["spend"].sum(axis=0)
        if self.campaigns.has_totals:
            spend[self.campaigns.is_total] = self._accounts.spent_of_totals[-1]
        return spend

    @cached_property
    def wins(self) -> Ints:
        return np.asarray(self._accounts.totals["wins"].sum(axis=0))

    @cached_property
    def revenue(self) -> float:
        return float(self.spend.sum())

    @cached_property
    def welfare(self) -> float:
        return float(self.value.sum())

    @cached_property
    def liquid_welfare(self) -> float:
        return float(results.liquid_welfare(self._accounts).sum())

    @cached_property
    def by_period(self) -> dict[str, Any]:
        return results.by_period(self._accounts, self.timeline, self.own_market)

    @cached_property
    def target_value(self) -> Floats:
        """By period: her expected value, as her ROI or CPA target counts it."""
        return results.target_value(self._accounts)

    @cached_property
    def realised_target_value(self) -> Floats:
        return results.target_value(self._accounts, realised=True)

    @cached_property
    def expected_spend(self) -> Floats:
        """By period: the spend that her wins would bring on average."""
        return self._accounts.totals.get("expected_spend", self._accounts.totals["spend"])

    @cached_property
    def budgets(self) -> Floats:
        """Her total budget, or the sum of those of the periods in which she was in flight."""
        summed: Floats = self._summed("budget")
        return np.where(self.campaigns.is_total, self._accounts.budgets[0], summed)

    def _summed(self, name: str) -> Any:
        if name not in self.by_period:
            return np.zeros(len(self.names))
        return self.by_period[name].sum(axis=0)

    @property
    def conversions(self) -> Floats:
        """They count in the period of their click, however late they come. Zero without `cvr`."""
        return np.asarray(self._summed("conversions"))

    @property
    def realised_value(self) -> Floats:
        """What her drawn clicks or conversions were worth. `value` is its expectation."""
        return self._summed("realised_value") if "realised_value" in self.by_period else self.value

    @property
    def unbilled(self) -> Floats:
        """The cost of what was delivered beyond her budget, under a `billing_delay`."""
        return np.asarray(self._summed("unbilled"))

    @property
    def clicks(self) -> Floats:
        return np.asarray(self.by_period["clicks"].sum(axis=0))

    @property
    def utility(self) -> Floats:
        return self.value - self.spend

    @property
    def exhausted(self) -> Floats:
        """When her budget ran out or fell under her reserve, in the first period to end so.

        It is NaN if none did: a stop that a new budget or reserve ends within the period does not
        count. It is in hours if the auctions have times, and otherwise a round.
        """
        times = self.by_period["exhausted"]
        return np.asarray(np.fmin.reduce(np.where(times >= 0, times, np.nan), axis=0))

    @property
    def roi_violation(self) -> Floats:
        """What she spent beyond value / ROI target, under each budget, added up.

        With drawn clicks a day's luck is no breach. So it is taken over the whole run, on realised
        value, and is zero for a bidder without a target.
        """
        spend, drawn = self.by_period["spend"], self.own_market.clicks == "drawn"
        excess = spend - self.realised_target_value / self.campaigns.roi_targets
        daily: Floats = np.where(excess > 1e-9 * spend, excess, 0.0).sum(axis=0)
        whole: Floats = excess.sum(axis=0)
        whole[whole <= 1e-9 * self.spend] = 0.0
        if drawn:
            targeted = [
                bool(each.roi_target or each.cpa_target) for each in self.own_market.bidders
            ]
            return np.where(targeted, whole, 0.0)
        return np.where(self.campaigns.is_total, whole, daily)

    @property
    def cpa_score(self) -> Floats:
        """AuctionNet's score: conversions × min(1, (her CPA target / her realised CPA)²)."""
        targets = np.array([bidder.cpa_target or np.nan for bidder in self.own_market.bidders])
        allowed, spend = targets * self.conversions, self.spend
        penalty = np.divide(allowed, spend, out=np.ones(len(spend)), where=spend > allowed) ** 2
        return np.where(np.isnan(targets), np.nan, self.conversions * penalty)

    @property
    def fill_rate(self) -> float:
        """The share of slots that went to a bidder of this market."""
        return float(self.wins.sum() / self.hindsight.slots_offered().sum())

    @cached_property
    def optimum(self) -> Optimum:
        """The best fractional liquid welfare in hindsight. NaN against outside bids.

        If a bidder has a valuation, it is the best over whole auctions.
        """
        optimum = self.hindsight.optimum(reached=self.by_period["liquid_welfare"].sum(axis=1))
        check_bound(self.liquid_welfare, optimum.upper)
        return optimum

    @property
    def poa(self) -> float:
        """The optimum's upper bound over the liquid welfare: this run's ratio, not a worst case."""
        check_bound(self.liquid_welfare, self.optimum.upper)  # another run may have solved it
        return self._ratio(self.optimum.upper)

    @cached_property
    def poa_range(self) -> tuple[float, float]:
        """Bounds on the same ratio against an optimum that must sell each slot whole."""
        if math.isnan(self.poa):
            return math.nan, math.nan
        least = self.optimum.lower - self.hindsight.rounding_loss()
        return self._ratio(least) if least > 0 else 1.0, self.poa

    def ex_ante_optimum(self, samples: int = 400_000) -> "ExAnte":
        """The best liquid welfare in expectation, under this run's budgets, slots and calendar.

        It is exact for finitely many value profiles, and takes recorded rows as equally likely in
        every round. Other values are drawn afresh, for about `samples` auctions or 16 runs.
        """
        from bidsim.market.metrics.optimum.ex_ante import ex_ante_of_run

        return ex_ante_of_run(self.hindsight, self.seed, samples)

    def integral_optimum(self, seconds: float = 10.0) -> Optimum:
        """The best liquid welfare in hindsight if each slot is sold whole. For small markets."""
        from bidsim.market.metrics.optimum.integral import integral_of_run

        return integral_of_run(self.hindsight, seconds)

    def equilibrium(
        self,
        select: Literal["nearest", "best", "worst"] = "nearest",
        by: Literal["revenue", "liquid_welfare"] = "revenue",
        period: int | None = None,
        seconds: float = 30.0,
    ) -> "Equilibrium":
        """A pacing equilibrium of one budget period's auctions, with this run's `distance` from it.

        At first price there is one. At second price, for small markets, `select` chooses the one
        nearest to the run's bids, or the best or worst `by` a measure. The default `period` is the
        last, or the one before if the run ends with only a small part of it.
        """
        from bidsim.market.metrics.equilibria.pacing import equilibrium_of_run

        return equilibrium_of_run(self, select, by, period, seconds)

    def settling(self, tolerance: float = 0.1) -> "pd.DataFrame":
        """For each bidder, whether her multiplier settled, or cycles, drifts or is chaotic.

        It has settled if it is only noisy, with a `swing`, the standard deviation over the mean,
        within `tolerance`. The run is replayed from its seed with a fine trace.
        """
        from bidsim.market.metrics.equilibria.settling import settling

        return settling(self, tolerance)

    def price_graph(self) -> Any:
        """Who set whose price, as a networkx DiGraph from each winner's runner-up to the winner.

        An edge's `weight` is the money that the winner paid in those `wins`. The runner-up may be
        "(reserve)", "(outside)" or "(nobody)", and tied ones share the credit. At first price a
        winner sets her own price, so the edge says whom she had to beat.
        """
        from bidsim.market.metrics.price_graph import price_graph

        return price_graph(self)

    def _ratio(self, optimum: float) -> float:
        if self.liquid_welfare > 0 and not math.isnan(optimum):
            return max(1.0, optimum / self.liquid_welfare)
        return math.inf if optimum > 0 else math.nan

    def summary(self, optimum: bool = True) -> dict[str, float]:
        """The market-wide numbers, by name. `optimum=False` leaves out those that must solve it."""
        totals = {
            "revenue": self.revenue,
            "welfare": self.welfare,
            "liquid_welfare": self.liquid_welfare,
            "fill_rate": self.fill_rate,
        }
        if self.own_market.has_rates:
            totals["clicks"] = float(self.clicks.sum())
        for name in ("conversions", "realised_value", "unbilled"):
            if name in self.by_period:
                totals[name] = float(self.by_period[name].sum())
        if self.own_market.has_rates:
            totals["roas"] = float(self.realised_value.sum()) / (self.revenue or math.nan)
        if "conversions" in totals:
            totals["cpa"] = self.revenue / (totals["conversions"] or math.nan)
        if not optimum:
            return totals
        bounds = {"optimum_lower": self.optimum.lower, "optimum_upper": self.optimum.upper}
        return totals | bounds | {"poa": self.poa}

    def replay(
        self,
        observer: Observer | None = None,
        quotes: bool = False,
        trace: int = 1,
        max_multiples: Floats | None = None,
    ) -> "Run":
        """Run again from the seed, with so long a `trace`.

        `observer` is shown every bid and, with `quotes`, the terms that the mechanism quotes it.
        `max_multiples`, by bidder, saves time: a bid that lost, and would have lost at so many
        times its value, may then go unquoted.
        """
        if max_multiples is not None and np.shape(max_multiples) != (len(self.names),):
            raise InputError("max_multiples needs one number for each bidder")
        self.own_market.values.check_unchanged()
        simulation = self._restart(trace, quote_all=quotes, max_multiples=max_multiples)
        if observer:
            simulation.watch(observer)
        again = simulation.finish()
        if not (
            np.array_equal(again.spend, self.spend) and np.array_equal(again.value, self.value)
        ):
            raise InputError(
                "this run cannot be replayed from its seed: it was changed while being stepped "
                "through, a plug-in's class has been changed since, or a plug-in draws from "
                "something other than its own generator"
            )
        return again

    def audit(self, benchmarks: str | Sequence[str] = ()) -> "pd.DataFrame":
        """A row for each bidder: her results beside what she could have had against the same bids.

        `attrs` holds the market's `gamma`, and the `guarantees`: for each welfare theorem, whether
        it covers this market and what it promises. `benchmarks` names further ones to compute for
        everyone. The run is replayed from its seed, so it needs no trace.
        """
        from bidsim.market.metrics.audit import audit

        return audit(self, benchmarks).frame()

    def bidders(self, by_period: bool = False) -> "pd.DataFrame":
        """A row for each bidder, or for each bidder in each budget period."""
        return tables.bidders(self, by_period)

    def auctions(self) -> "pd.DataFrame":
        """A row for each slot of each traced auction. `trace="auctions"` traces them all."""
        return tables.auctions(self)

    def periods(self) -> "pd.DataFrame":
        """A row for each budget period."""
        return tables.frame(tables.period_columns(self))

    def table(self, by: str | Sequence[str] = "bidder") -> "pd.DataFrame":
        """Auctions, wins, clicks, conversions, spend and value, from a replay of the run.

        It has a row for each combination that occurs of the keys in `by`: `"bidder"`, `"segment"`,
        `"period"` and `"hour"`, counted from the start. By bidder, `auctions` are those that she
        was eligible for.
        """
        return tables.table(self, by)

    def pacing(self) -> "pd.DataFrame":
        """A row for each bidder and budget period in which she was in flight.

        - `budget`, `spend` and their ratio, `delivery`. Of a total budget, her plan's share.
        - `plan_distance`: the furthest that her spend was from her plan, as a share of `budget`.
        - `exhausted`: when she ran out. `budget_bound`: whether her budget held her back.
        - `unbilled`: the cost of what was delivered beyond her budget.
        - `roas` and `cpa`: realised value / spend, and spend / conversions.
        """
        return tables.pacing(self)

    def _repr_html_(self) -> str:
        return tables.notebook_html(repr(self), [self.bidders()])

    def __repr__(self) -> str:
        return (
            f"Run({len(self.names):,} bidders, {self.rounds:,} rounds, seed {self.seed}: "
            f"revenue {self.revenue:.6g}, liquid welfare {self.liquid_welfare:.6g})"
        )
