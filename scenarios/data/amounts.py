"""What a header says of a column of money: its unit, and whether it holds bids."""

import re

from bidsim.scenarios.data.layout import fold_header

# The roles of a log or a table of campaigns whose cells are money.
AMOUNTS = (
    "value",
    "bid",
    "paid",
    "budget",
    "total_budget",
    "budget_per_round",
    "max_bid",
    "cpa_target",
)
# How headers name other units than whole money, and how many of each make one.
_UNITS = {"micros?": 1e6, "cents|pence": 100.0, "cpm": 1000.0, "000s?|thousands": 0.001}


def divisor(header: str) -> float:
    """What turns the column's amounts into whole money."""
    words = fold_header(header)
    return next((x for unit, x in _UNITS.items() if re.search(rf"\b({unit})\b", words)), 1.0)


def names_bids(header: str) -> bool:
    return bool(re.search("bid|cpc", fold_header(header)))
