"""Flights that are given by dates, and the share of a total budget that falls within the run.

Without that share, a budget for ten weeks would all be spent in a log of one.
"""

import logging
import math
import re
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from bidsim.market.events import Change
from bidsim.protocol.durations import parse
from bidsim.scenarios.data.campaigns import FLIGHT, CampaignTable
from bidsim.scenarios.data.clock import hours_at
from bidsim.scenarios.data.layout import fold_header
from bidsim.scenarios.data.source import LIFETIME_BUDGET, Dataset
from bidsim.scenarios.sections import Table


def spent_shares(data: Dataset | None, campaigns: CampaignTable, hours: float) -> dict[str, float]:
    """By name, the share of her budget in the table that a log charges her in its first `hours`."""
    if data is None or data.values.paid is None or data.values.times is None:
        return {}
    paid = data.values.paid[: data.values.times.searchsorted(hours)].sum(axis=0).tolist()
    budgets = (campaigns.parameters.get(name, {}).get("budget") for name in data.names or ())
    each = zip(data.names or (), paid, budgets, strict=True)
    return {name: own / budget for name, own, budget in each if budget}


def hours_in(duration: Any) -> float:
    """Infinite if it is not a time in hours. What it belongs to refuses a wrong one later."""
    amount, unit = parse(duration) if isinstance(duration, int | float | str) else (0, "rounds")
    return math.inf if unit == "rounds" else amount


class DatedFlights:
    """For a run that begins at the midnight `origin`, and lasts so many `hours`.

    `spent` has, by name, the share of her budget that a log shows her to have spent in that time.
    """

    def __init__(
        self, origin: datetime | None, hours: float, budget_header: str, spent: Mapping[str, float]
    ) -> None:
        self._origin, self._hours, self._spent = origin, hours, spent
        self._usual_type = "total" if re.search(LIFETIME_BUDGET, fold_header(budget_header)) else ""
        self._shares: dict[str, float] = {}  # by name, of the total budgets that are cut
        self._uncut = 0

    def fitted(self, parameters: Table) -> Table:
        """A bidder's parameters with dates as times in the run, and a total budget cut to it."""
        times = {}
        for key in FLIGHT:
            if isinstance(text := parameters.get(key), str):
                time = hours_at(text, self._origin, is_end=key == "flight_end")
                if time is not None:
                    times[key] = time
        fitted = parameters | {key: max(time, 0.0) for key, time in times.items()}
        is_total = parameters.get("budget_type", self._usual_type) == "total"
        if not (times and is_total):
            return fitted
        has_budget = type(parameters.get("budget")) in (int, float)
        if "flight_end" not in times:
            self._uncut += has_budget and times["flight_start"] < 0
            return fitted
        start, end = times.get("flight_start"), times["flight_end"]
        if start is None:
            start = hours_in(parameters.get("flight_start", 0.0))
        covered = min(end, self._hours) - max(start, 0.0)
        spent = self._spent.get(parameters["name"], 0.0)
        if 0 < covered < end - start and spent < 1:
            share = self._shares[parameters["name"]] = max(covered / (end - start), spent)
            if has_budget:
                fitted["budget"] *= share
        return fitted

    def fitted_event(self, event: Any, names: list[str]) -> Any:
        """An event, with the new budgets that it gives cut as the old ones were."""
        if not (self._shares and isinstance(event, Change) and event.budgets):
            return event
        name_of = {str(i): name for i, name in enumerate(names)} | {name: name for name in names}
        budgets = {
            who: budget * self._shares.get(name_of.get(str(who), ""), 1.0)
            for who, budget in event.budgets.items()
        }
        return event.replace(budgets=budgets)

    def note(self) -> None:
        """Tell the user what was done to her budgets."""
        tell = logging.getLogger("bidsim").warning
        if self._shares:
            tell(f"cut {len(self._shares):,} of the total budgets to the run's share of the flight")
        if self._uncut:
            tell(
                f"{self._uncut:,} of the total budgets began before the log and have no end date, "
                "so the whole amount is free to spend; give them ends, or these days' amounts"
            )
