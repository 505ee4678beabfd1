"""Which column of a user's file holds what, by its header."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from bidsim.protocol.errors import InputError
from bidsim.scenarios.data import dates
from bidsim.scenarios.data.amounts import AMOUNTS, divisor, names_bids
from bidsim.scenarios.data.campaigns import FLIGHT, column_of_periods
from bidsim.scenarios.data.cells import Column
from bidsim.scenarios.data.currencies import CODES
from bidsim.scenarios.data.file import MappedFile
from bidsim.scenarios.data.layout import fold_header
from bidsim.scenarios.data.table import note_on, opened

_BIDDER = (
    "campaign name, campaign, campaigns, campaign id, line item, line item id, ad set name, "
    "advertiser, advertiser name, advertiser id, bidder id, bidder name, ad group, ad id, buyer, "
    "name"
)
_BID = "bid, bid amount, bid price, bid value, bid cpc, cpc bid, final bid, max cpc"
# What exports call each role, the likeliest first. The role's own name comes before them all.
_HEADERS = {
    "auction": "auction id, auctionid, request id, bid request id, impression id, query id, id",
    "bidder": _BIDDER,
    "value": _BID,
    "bid": _BID,
    "time": "timestamp, datetime, date time, event time, auction time, request time, ts, at, "
    "created at, logged at, date",
    "time_of_day": "hr, event hour, auction hour, request hour",
    "segment": "keyword, search term, query, category, placement, ad unit, audience",
    "multiplier": "pacing multiplier, pacing factor, pacing, bid multiplier",
    "paid": "cost, spend, amount paid, price paid, payment, charge, charged, amount charged",
    "ctr": "click rate, true ctr",
    "pctr": "predicted ctr, p ctr, pclick, predicted click rate",
    "cvr": "conversion rate, true cvr",
    "pcvr": "predicted cvr, p cvr, predicted conversion rate",
    "budget": "daily budget, budget amount, campaign budget, campaign budget amount, average daily "
    "budget, avg. daily budget, campaign daily budget, ad set budget, lifetime budget, "
    "total budget",
    "budget_type": "ad set budget type, budget period",
    "total_budget": "campaign lifetime budget, campaign total budget",
    "roi_target": "target roas, roas target, troas, target roi, roas goal, target acos",
    "cpa_target": "target cpa, tcpa, cost per result goal",
    "max_bid": "maximum bid, max cpc bid, maximum cpc bid limit, default max. cpc, bid cap, "
    "default bid, bid",
    "quality": "quality factor",
    "flight_start": "start date, campaign start date, start time, starts at, starts, start",
    "flight_end": "end date, campaign end date, end time, stop time, ends at, ends, end",
    "status": "ad set delivery, delivery, effective status, is active, active, is enabled, "
    "enabled, is paused, paused",
    "strategy": "campaign bid strategy type, campaign bidding strategy",
}
_DAYS = "(event |auction |request |log |report )?(date|day)|dt|ds"  # headers of a column of dates
_DATE = r"^(19|20)\d{6}|\d[-/.] ?\d+[-/.] ?\d|[A-Za-z]{3}.*\d\d"
_PLAIN_UNITS = (100, 1e6)  # cents and micros. What a CPM is for each click, only the user knows.
_UNIX_UNITS = {10: "seconds", 13: "milliseconds", 16: "microseconds"}  # by their number of digits


class File(NamedTuple):
    reader: MappedFile
    header: list[str]
    cells: dict[str, str]  # of its first row, by header
    columns: dict[str, str]  # the header of each role that was recognised
    left_out: dict[str, str]  # the same, where the column turned out to hold something else


def headers_of(role: str, column: Column) -> list[str]:
    return [fold_header(role), *column.aliases, *filter(None, _HEADERS.get(role, "").split(", "))]


def recognised(reader: MappedFile) -> File:
    known = {role: headers_of(role, column) for role, column in reader.roles.items()}
    with opened(Path(reader.path), reader) as table:
        table.find_layout({name: Column(name) for names in known.values() for name in names})
        header, first = table.layout.header, table.row(table.layout.skipped).cells
        if header is None:
            raise InputError(
                f"{reader.path} has no header; add one, or map its columns by position"
            )
        free = {without_unit(name): name for name in reversed(header)}
        columns: dict[str, str] = {}
        for role, names in known.items():
            if found := next((name for name in names if name in free), None):
                columns[role] = free.pop(found)
        periods = column_of_periods(table, columns.get("budget", ""), columns.values())
    if periods and "budget_type" in known:
        columns.setdefault("budget_type", periods)
    if "bid" in columns and names_bids(columns["value"]):
        del columns["bid"]
    elif "bid" in columns and "multiplier" in columns:  # that is for bids, and gives the values
        columns["value"] = columns.pop("bid")
    return File(reader, header, dict(zip(header, first, strict=False)), columns, {})


def without_unit(header: str) -> str:
    """All of "Cost (USD)", "cost_usd" and "cost_micros" name the cost."""
    name = fold_header(re.sub(r" *[(\[].*", "", header))
    start, _, last = name.rpartition(" ")
    return start if start and (last.upper() in CODES or divisor(last) != 1) else name


def convert_units(files: Mapping[str, File | None], keys: dict[str, dict[str, Any]]) -> None:
    """Turn cents and micros into whole money, unless all amounts are in the same unit."""
    found = {
        key: {role: divisor(name) for role, name in file.columns.items() if role in AMOUNTS}
        for key, file in files.items()
        if file
    }
    if len({x for divisors in found.values() for x in divisors.values()}) > 1:
        for key, divisors in found.items():
            if plain := {role: x for role, x in divisors.items() if x in _PLAIN_UNITS}:
                keys[key].setdefault("divide_by", plain)


def settle(bids: File, report: File | None, keys: dict[str, Any]) -> None:
    """Make the columns of the two files fit together, and name the unit of Unix times."""
    _pair_date_and_time(bids)
    time = bids.cells.get(bids.columns.get("time", ""), "")
    whole = time.partition(".")[0]
    # Unix times start with 1 from 2001 to 2033. Other such numbers are likelier to spell dates.
    if re.fullmatch(r"1\d+", whole) and len(whole) in _UNIX_UNITS and "date_format" not in keys:
        keys.setdefault("time_unit", _UNIX_UNITS[len(whole)])
    if not report:
        return
    if "time" not in bids.columns:
        for role in FLIGHT:
            report.columns.pop(role, None)
    # Where the log has campaigns' ids and the report names too, the ids are what they share.
    theirs = {fold_header(name): name for name in report.header}
    if shared := theirs.get(fold_header(bids.columns.get("bidder", "-"))):
        report.columns["bidder"] = shared


def _pair_date_and_time(bids: File) -> None:
    """Map a time of day beside a column of whole days, and only there."""
    columns, cells = bids.columns, bids.cells
    days = (name for name in bids.header if re.fullmatch(_DAYS, without_unit(name)))
    day = next((name for name in days if re.search(_DATE, cells.get(name, ""))), None)
    if day and "time" not in columns:
        columns["time"] = day
    elif day and re.fullmatch(dates.TIME_OF_DAY, cells.get(columns["time"], "")):
        columns["time"], columns["time_of_day"] = day, columns["time"]
    cell = cells.get(columns.get("time", ""), "")
    # Some programs write a day as its midnight, but only a header such as Date says that they did.
    has_time = r"[1-9]\d?:|:\d?[1-9]|\d{9}" if columns.get("time") == day else r":|\d{9}|[AP]M"
    if not re.search(_DATE, cell) or re.search(has_time, cell):
        columns.pop("time_of_day", None)
    elif "time_of_day" not in columns and ":" not in cell:
        note_on(
            bids.reader.path,
            f"{columns['time']!r} seems to hold whole days, so auctions fall at midnight; if "
            "a column has their hours, map it to time_of_day",
        )
