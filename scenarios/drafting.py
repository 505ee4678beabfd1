"""A first scenario for a user's own log and campaign report, with the columns that it knows."""

import json
import os
import re
from collections.abc import Container, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tomli_w

from bidsim.protocol.errors import InputError
from bidsim.scenarios.data import CampaignFile, Log
from bidsim.scenarios.data.campaigns import FLIGHT
from bidsim.scenarios.data.cells import Column
from bidsim.scenarios.data.currencies import CODES
from bidsim.scenarios.data.file import MappedFile
from bidsim.scenarios.data.layout import fold, fold_header
from bidsim.scenarios.data.source import LIFETIME, Dataset
from bidsim.scenarios.data.table import note_on, opened

_BIDDER = (
    "campaign name, campaign, campaigns, campaign id, advertiser, advertiser name, advertiser id, "
    "bidder id, bidder name, line item, line item id, ad set name, ad group, ad id, buyer, name"
)
# What exports call each role, the likeliest first. The role's own name comes before them all.
_HEADERS = {
    "auction": "auction id, auctionid, request id, bid request id, impression id, query id, id",
    "bidder": _BIDDER,
    "value": "bid, bid amount, bid price, bid value, bid cpc, cpc bid, final bid, max cpc",
    "time": "timestamp, datetime, date time, event time, auction time, request time, ts, at, date",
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
    "flight_start": "start date, campaign start date, start time, starts, start",
    "flight_end": "end date, campaign end date, end time, stop time, ends, end",
    "status": "ad set delivery, delivery, effective status",
    "strategy": "campaign bid strategy type, campaign bidding strategy",
}
_AMOUNTS = ("value", "paid", "budget", "total_budget", "budget_per_round", "max_bid", "cpa_target")
_SCALES = ("micros?", "cents|pence", "cpm", "000s?|thousands")  # how headers name other units
_UNIX_UNITS = {10: "seconds", 13: "milliseconds", 16: "microseconds"}  # by their number of digits


class _File(NamedTuple):
    reader: MappedFile
    header: list[str]
    cells: dict[str, str]  # of its first row, by header
    columns: dict[str, str]  # the header of each role that was recognised


def draft(log: Path, campaigns: Path | None, folder: Path, options: Mapping[str, Any]) -> str:
    """The text of a scenario to be saved in `folder`.

    `options` are keys that the files need to be read, such as `{"values.encoding": "cp1252"}`.
    """
    keys: dict[str, dict[str, Any]] = {"values": {}, "campaigns": {}}
    for key, value in options.items():
        table, _, name = key.partition(".")
        if table not in keys or "." in name or name in ("", "path", "columns"):
            raise InputError(f"cannot set {key} here; give a key such as values.encoding")
        keys[table][name] = value
    bids = _recognised(Log(path=str(log), **keys["values"]))
    report = None
    if campaigns:
        report = _recognised(CampaignFile(path=str(campaigns), **keys["campaigns"]))
    _settle(bids, report, keys["values"])
    _check_scales(bids, report)

    data = _read(bids, keys["values"])
    lines = [*_market(bids, report, _billing(data)), "", "[values]", 'kind = "log"']
    lines += _file_table("values", bids, keys["values"], folder, ("budget",))
    if report:
        lines += ["", "[campaigns]"]
        if "strategy" in report.columns:
            lines.append('# strategies = { "Target CPA" = "pid" }  # kinds for its own words')
        vital = ("budget", "total_budget", *(FLIGHT if "time" in bids.columns else ()))
        lines += _file_table("campaigns", report, keys["campaigns"], folder, vital)
    return "\n".join([*lines, "", *_bidders(bids, report, data), ""])


def _names(role: str, column: Column) -> list[str]:
    return [fold_header(role), *column.aliases, *filter(None, _HEADERS.get(role, "").split(", "))]


def _recognised(reader: MappedFile) -> _File:
    known = {role: _names(role, column) for role, column in reader.roles.items()}
    with opened(Path(reader.path), reader) as table:
        table.find_layout({name: Column(name) for names in known.values() for name in names})
        header, first = table.layout.header, table.row(table.layout.skipped).cells
    if header is None:
        raise InputError(f"{reader.path} has no header; add one, or map its columns by position")
    free = {_without_unit(name): name for name in reversed(header)}
    columns = {}
    for role, names in known.items():
        if found := next((name for name in names if name in free), None):
            columns[role] = free.pop(found)
    if "multiplier" in columns and "bid" in free:  # it has values too, but `multiplier` is for bids
        columns["value"] = free["bid"]
    return _File(reader, header, dict(zip(header, first, strict=False)), columns)


def _without_unit(header: str) -> str:
    """All of "Cost (USD)", "cost_usd" and "cost_micros" name the cost."""
    name = fold_header(re.sub(r" *[(\[].*", "", header))
    start, _, last = name.rpartition(" ")
    return start if start and (last.upper() in CODES or _scale(last)) else name


def _scale(header: str) -> str | None:
    return next((x for x in _SCALES if re.search(rf"\b({x})\b", fold_header(header))), None)


def _check_scales(*files: _File | None) -> None:
    headers = (name for x in files if x for role, name in x.columns.items() if role in _AMOUNTS)
    by_scale = {_scale(header): header for header in headers}
    if len(by_scale) > 1:
        one, other, *_ = by_scale.values()
        raise InputError(f"{one!r} and {other!r} are in different units; convert one of them")


def _settle(bids: _File, report: _File | None, keys: dict[str, Any]) -> None:
    """Make the columns of the two files fit together, and name the unit of Unix times."""
    time = bids.cells.get(bids.columns.get("time", ""), "")
    whole = time.partition(".")[0]
    if whole.isdecimal() and len(whole) in _UNIX_UNITS:
        keys.setdefault("time_unit", _UNIX_UNITS[len(whole)])
    if not report:
        return
    has_bid_types = "bid type" in map(fold_header, report.header)
    if has_bid_types and fold_header(report.columns.get("max_bid", "")) == "bid":
        del report.columns["max_bid"]  # some of its bids may be targets
    if "time" not in bids.columns:
        for role in FLIGHT:
            report.columns.pop(role, None)
    # Where the log has campaigns' ids and the report names too, the ids are what they share.
    theirs = {fold_header(name): name for name in report.header}
    if shared := theirs.get(fold_header(bids.columns.get("bidder", "-"))):
        report.columns["bidder"] = shared


class _Billing(NamedTuple):
    by_click: bool = False  # the charges are for clicks that came, and not for each impression
    first_price: bool = False


def _read(bids: _File, keys: Mapping[str, Any]) -> Dataset | None:
    """The log, if it has charges or multipliers to learn from and can be read as it stands."""
    if not bids.columns.keys() & {"paid", "multiplier"}:
        return None
    try:
        return Log(path=bids.reader.path, columns=dict(bids.columns), **keys).read()
    except InputError:
        return None


def _billing(data: Dataset | None) -> _Billing:
    """What the log's charges show, if it has any."""
    if data is None or "paid" not in data.by_bid:
        return _Billing()
    paid = data.by_bid["paid"].tocoo()
    if not paid.nnz:
        return _Billing()
    offered = data.by_bid.get("bid", data.values.values)[paid.row, paid.col]
    rates = data.by_bid.get("pctr", data.by_bid.get("ctr"))
    # An impression costs at most the bid × its click rate, give or take the bidder's quality.
    by_click = (
        rates is not None and np.mean(paid.data > 2 * offered * rates[paid.row, paid.col]) > 0.5
    )
    return _Billing(by_click, bool(np.isclose(paid.data, offered, rtol=0.005).mean() > 0.9))


def _market(bids: _File, report: _File | None, billing: _Billing) -> Iterator[str]:
    given = bids.columns | (report.columns if report else {})
    yield "# `bidsim validate FILE` sets a run beside the real market, and says where they differ."
    yield "seed = 1"
    is_lifetime = re.match(LIFETIME, fold_header(given.get("budget", "")))
    is_daily = "time" in given and "budget" in given and not is_lifetime
    yield f'{"" if is_daily else "# "}period = "daily"  # how often budgets are renewed'
    if billing.by_click:
        yield 'clicks = "drawn"  # since the log charges for clicks that came'
    else:
        yield '# clicks = "drawn"  # in place of expected ones'
    yield '# billing = "impression"  # in place of "click"'
    if not given.keys() & {"ctr", "pctr"}:
        yield "# ctr = 0.03  # without it or a column of that name, every win is one click"
    if "cpa_target" in given and not given.keys() & {"cvr", "pcvr"}:
        yield "# cvr = 0.05  # conversions per click, which CPA targets need"
    yield ""
    yield "# A log says little of the auction's rules. Put the real ones here."
    yield "[mechanism]"
    if billing.first_price:
        yield 'kind = "first_price"  # since the winners in the log paid their bids'
    else:
        yield 'kind = "gsp"  # second price, for one slot or several; or "first_price", "vcg"'
    yield "# click_rates = [1.0, 0.7, 0.5]  # of each slot, from the best down"
    yield "# reserve = 0.1  # or by segment: { shoes = 0.3, default = 0.1 }"


def _file_table(
    key: str, file: _File, keys: Mapping[str, Any], folder: Path, vital: Container[str]
) -> Iterator[str]:
    """A guess at a `vital` role is left open, so the scenario is refused until it is settled."""
    path = Path(file.reader.path).absolute()
    if path.drive == folder.absolute().drive:
        path = Path(os.path.relpath(path.resolve(), folder.resolve()))
    yield tomli_w.dumps({"path": path.as_posix(), **keys}).rstrip()
    yield ""
    yield f"[{key}.columns]"
    unused = [name for name in file.header if name and name not in file.columns.values()]
    guesses = file.reader.guesses(unused, file.columns)
    for role, column in file.reader.roles.items():
        if role in file.columns:
            yield tomli_w.dumps({role: file.columns[role]}).rstrip()
            if role in ("budget", "status"):
                for rival in (x for x in unused if _without_unit(x) in _names(role, column)):
                    note_on(
                        file.reader.path,
                        f"{role} is read from {file.columns[role]!r}, and not {rival!r}",
                    )
        elif role in guesses and role in vital:
            yield f"# {role} = {_quoted(guesses[role])}  # needed: this, or false"
        elif role in guesses:
            note_on(
                file.reader.path, f"{guesses[role]!r} is left out; map it if it holds the {role}"
            )
            yield f"{role} = false  # or {_quoted(guesses[role])}, if that is what it holds"
        elif not column.if_present:
            yield f'# {role} = ""  # needed: which column holds it?'
    if unused:
        yield "# Not used:"
        yield from (f"#   {_quoted(n)}, such as {_quoted(file.cells.get(n, ''))}" for n in unused)
    others = [role for role in file.reader.roles if role not in {*file.columns, *guesses}]
    if others := [role for role in others if file.reader.roles[role].if_present]:
        yield f"# It may also have: {', '.join(others)}"


def _stop_at_targets(report: _File, data: Dataset | None) -> bool:
    """Whether the log's campaigns with an ROI target bid up to value / target, and never more."""
    wanted = {role: report.columns.get(role) for role in ("bidder", "roi_target")}
    if data is None or "bid" not in data.by_bid or None in wanted.values():
        return False
    reader = report.reader.replace(columns=dict.fromkeys(report.reader.roles, False) | wanted)
    assert isinstance(reader, CampaignFile)
    try:
        campaigns = reader.read(Path.cwd()).parameters
    except InputError:
        return False
    names = data.names or []
    targets = np.array([campaigns.get(name, {}).get("roi_target", 0) for name in names])
    bids, values = data.by_bid["bid"], data.values.values  # they have the same entries
    own = targets[values.indices]
    shares = bids.data * own / values.data
    rounding = 0.02 + 0.005 * own * (1 + 1 / values.data)  # of multipliers and bids, to two places
    return bool(shares.max(initial=0) > 0.98 and (shares <= 1 + rounding).all())


def _bidders(bids: _File, report: _File | None, data: Dataset | None) -> Iterator[str]:
    yield "[[bidders]]"
    has_values = "multiplier" in bids.columns or "value" in fold(bids.columns.get("value", ""))
    if not has_values:
        yield "# Without a `multiplier` the log holds bids that were paced already, so they are"
        yield '# replayed as they are. With values or multipliers, use "bg_pacing".'
        yield 'kind = "truthful"'
    elif report and _stop_at_targets(report, data):
        yield 'kind = "bg_pacing"  # since campaigns in the log bid at most value / target'
    elif report and report.columns.keys() & {"roi_target", "cpa_target"}:
        yield 'kind = "two_multiplier"  # paces her budget and reaches her target'
    else:
        yield 'kind = "bg_pacing"  # paces her budget; `bidsim list` shows the other kinds'


def _quoted(text: str) -> str:
    """The user's text, safe in a comment."""
    return json.dumps("".join(filter(str.isprintable, text[:40])), ensure_ascii=False)
