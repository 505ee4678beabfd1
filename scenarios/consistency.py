"""Whether a scenario's files agree with each other, and with its budget period."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from bidsim.market.market import Market
from bidsim.protocol.durations import parse
from bidsim.protocol.errors import InputError
from bidsim.scenarios.data import currencies
from bidsim.scenarios.data.amounts import divisor
from bidsim.scenarios.data.file import CPA_NEEDS
from bidsim.scenarios.data.layout import fold_header
from bidsim.scenarios.data.source import LIFETIME_BUDGET, RENEWED

_MANY_CHARGES = 100  # fewer may lack rivals by chance


def check_currencies(files: Mapping[str, Any]) -> None:
    """Refuse `files`, which are readings by their keys, that show different currencies."""
    keys = {sign: key for key, data in files.items() for sign in getattr(data, "currencies", ())}
    if pair := currencies.clash(keys):
        one, other = (f"[{keys[sign]}] is in {sign!r}" for sign in pair)
        raise InputError(f"{one}, but {other}; convert all amounts to one currency")


def check_units(files: Mapping[str, Any]) -> None:
    """Refuse money whose headers show different units, such as micros beside dollars."""
    if "values" in files and files["values"].values.competing_bids is not None:
        return  # logged prices, which have their values' unit
    found = [
        (key, role, header)
        for key in ("values", "campaigns")
        if key in files
        for role, header in files[key].units.items()
    ]
    if len({divisor(header) for *_, header in found}) > 1:
        key = next(key for key, _, header in found if divisor(header) != 1)
        own = {role: x for each, role, x in found if each == key and divisor(x) != 1}
        entries = ", ".join(f"{role} = {divisor(x):.10g}" for role, x in own.items())
        raise InputError(
            f"[{key}]: the unit of {', '.join(map(repr, own.values()))} is not that of all other "
            f"amounts; to have whole money, add divide_by = {{ {entries} }}"
        )


def check_losers(market: Market, files: Mapping[str, Any]) -> None:
    """Refuse a log of winners alone. A run would lack the bids that set their prices."""
    data = files.get("values")
    if not data or "paid" not in data.by_bid or market.has_outside_bids:
        return
    paid, bids = data.by_bid["paid"], data.values.values
    charges, sizes = np.diff(paid.indptr), np.diff(bids.indptr)
    if paid.nnz < _MANY_CHARGES or (sizes > charges)[charges > 0].any():
        return
    winners, segments, count = paid.tocoo(), data.values.segments, np.int64(paid.shape[1])
    where = 0 if segments is None else segments[winners.row]
    by_segment = np.bincount(np.unique(where * count + winners.col) // count)
    if by_segment.max() > sizes.max():  # or else there may be a slot for everyone
        raise InputError(
            f"[values]: all bids are charged in the {np.count_nonzero(charges):,} auctions with a "
            "charge, so the log seems to hold only winners. Export the losing bids too, with "
            "nothing paid, since they set the prices; if none lost, add paid = false to `columns`"
        )


def check_budget_periods(market: Market, files: Mapping[str, Any]) -> None:
    """Refuse budgets that a file calls daily if they are not renewed daily, and the reverse."""
    for key in ("values", "campaigns"):
        header = files[key].budget_header if key in files else ""
        words = fold_header(header)
        if market.period is None and re.search(rf"{RENEWED}|\b(day|week|month)\b", words):
            raise InputError(
                f"[{key}]: column {header!r} would have to last the whole run, since the scenario "
                'has no `period`; set one, such as period = "daily" or "1000 rounds"'
            )
        is_longer = re.search("week|month", words) and "daily" not in words
        if is_longer and parse(market.period or 0) == (24, "hours"):
            raise InputError(f"[{key}]: column {header!r} would be renewed daily; change `period`")
        is_lifetime = re.search(LIFETIME_BUDGET, words) and market.period is not None
        if is_lifetime and not any(each.budget_type == "total" for each in market.bidders):
            raise InputError(
                f"[{key}]: column {header!r} would be renewed in every period; set budget_type = "
                '"total" in [[bidders]], or remove the scenario\'s `period`'
            )
    rows = files["campaigns"].parameters.values() if "campaigns" in files else ()
    if any(row.get("budget_type") == "daily" for row in rows) and not _renews_daily(market):
        raise InputError(
            '[campaigns] has daily budgets, which would not be renewed daily; set period = "daily"'
            ", or leave the column out with budget_type = false in `columns`"
        )


def check_cpa_targets(market: Market, files: Mapping[str, Any]) -> None:
    """Refuse CPA targets that would have a platform's bids read as conversions per click."""
    data = files.get("values")
    is_from_platform = data and data.by_bid.keys() & {"bid", "paid"}
    has_targets = market.cvr is None and market.bidders[0].cpa_target  # then all have one
    if is_from_platform and has_targets and files["values"].values.values.max() > 1:
        raise InputError(f"[values] has amounts above 1, so they seem to be money. {CPA_NEEDS}")


def _renews_daily(market: Market) -> bool:
    """Whether a period is a day. Where time counts rounds, any period may stand for one."""
    timeline = market.timeline(0)
    if timeline.times is None:
        return True
    if market.period is None:
        return timeline.end <= 24
    length, unit = parse(market.period)
    return unit == "rounds" or length == 24
