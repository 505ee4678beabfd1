"""Check a market that a user gives as a matrix, for any of the benchmarks that take one."""

from typing import Any

import numpy as np

from bidsim.market.values.base import Grid
from bidsim.market.values.recorded import Recorded
from bidsim.protocol.errors import InputError
from bidsim.protocol.mechanism import check_click_rates
from bidsim.protocol.names import column_names, matching_columns
from bidsim.protocol.plugin import Floats


def checked(values: Any, budgets: Any, click_rates: Any) -> tuple[Grid, Floats, Floats]:
    """A user's matrix, budgets and click rates as arrays, or an error that says what is wrong."""
    grid = Recorded(values=values).values
    rates, limits = _numbers("click_rates", click_rates), _numbers("budgets", budgets)
    check_click_rates(rates.tolist())
    labels = list(map(str, budgets.keys())) if hasattr(budgets, "keys") else []
    if matching_columns(labels, column_names(values)):
        raise InputError("the budgets are not in the order of the values' columns; reindex them")
    if len(limits) != grid.shape[1]:
        raise InputError(
            f"there are {len(limits)} budgets for {grid.shape[1]} bidders; give one for each "
            "column of the values, with inf for no limit"
        )
    if not (limits >= 0).all():
        bidder = np.argmin(limits >= 0)
        raise InputError(
            f"the budget of bidder {bidder} is {limits[bidder]}; give 0 or more, inf for no limit"
        )
    return grid, limits, rates


def _numbers(name: str, numbers: Any) -> Floats:
    try:
        array = np.array(numbers, float)
    except (TypeError, ValueError):
        array = np.empty(())
    if array.ndim != 1:
        raise InputError(f"{name} must be a list of numbers, not {numbers!r:.60}")
    return array
