"""From `[[bidders]]` tables, and what the data says of them, to a market's bidders."""

import difflib
import re
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

from bidsim.market.values import Cells, Generated
from bidsim.protocol import seeds
from bidsim.protocol.bidder import Bidder
from bidsim.protocol.errors import InputError, unknown
from bidsim.protocol.plugin import class_named, schema
from bidsim.scenarios.bidder_names import check_have_bids, place_bidders
from bidsim.scenarios.changes import ALTERNATIVES
from bidsim.scenarios.data import Dataset
from bidsim.scenarios.data.campaigns import CampaignTable
from bidsim.scenarios.data.layout import fold
from bidsim.scenarios.dated_flights import DatedFlights
from bidsim.scenarios.sections import UNSET, Table, is_single, kinds, within

_NOT_PARAMETERS = ("kind", "status", "strategy")


class Draws:
    """Numbers drawn from a value model once for each bidder, such as budgets, for one seed.

    Each place in the file has its own stream, so that changing one leaves the others alone.
    """

    def __init__(self, seed: int) -> None:
        self.seed, self.used = seed, False

    def numbers(self, distribution: Table, count: int, place: str) -> list[float]:
        self.used = True
        model = Generated.build(distribution)
        if model.shape[1] not in (None, count):
            raise InputError(f"the distribution lists {model.shape[1]} bidders, not {count}")
        stream = seeds.Stream.BUDGETS
        own = seeds.sequence(self.seed, stream, zlib.crc32(place.encode())).generate_state(1, "u8")
        return list(model.scaled_draw(Cells(int(own[0]), stream, 0, 1, count))[0].tolist())


def build_bidders(
    scenario: Table,
    width: int | None,
    data: Dataset | None,
    file: CampaignTable,
    flights: DatedFlights,
    draws: Draws,
) -> list[Bidder]:
    """The bidders, in the order of the values' columns, of which there may be a fixed `width`.

    A bidder's parameters come from the values' `data`, then her row of the campaigns' `file`, then
    her table, then the scenario's `by_name`. Each takes precedence over those before it.
    """
    tables, by_name, campaigns = scenario["bidders"], scenario.get("by_name", {}), file.parameters
    names, logged = (data.names or (), data.parameters) if data else ((), {})
    classes, known = [], kinds("bidders")
    for index, table in enumerate(tables):
        with within(f"bidders.{index}"):
            classes.append(class_named(table, known))
    groups = place_bidders(tables, width, names, campaigns)
    if isinstance(by_name, dict):
        check_have_bids(by_name, names, campaigns)
    _check_by_name(by_name, [name for group in groups for _, name in group], len(tables))

    bidders = {}
    for index, (table, cls, group) in enumerate(zip(tables, classes, groups, strict=True)):
        label = f"bidders.{index}"
        with within(label):
            shared, varying = _split(table, cls, len(group), draws, label)
        for k, (place, name) in enumerate(group):
            row = names[place] if names else name
            parameters = _merged(
                {key: column[place] for key, column in logged.items()},
                campaigns.get(row, {}) | file.dates.get(row, {}),
                shared | {key: column[k] for key, column in varying.items()},
                own := by_name.get(name, {}),
            )
            try:
                kind = own.get("kind") or _strategy(parameters, table) or table["kind"]
                hers = cls
                if kind != table["kind"]:  # she keeps what both kinds have
                    hers = class_named({"kind": kind}, known)
                    dropped = table.keys() - own.keys() - schema(hers).model_fields.keys()
                    parameters = {key: parameters[key] for key in parameters.keys() - dropped}
                bidders[place] = _bidder(hers, parameters | {"name": name}, flights)
            except InputError as error:
                raise InputError(f"{label} ({name}): {error}") from None
    ordered = [bidders[place] for place in range(len(bidders))]
    if campaigns:
        _check_campaigns(campaigns, names or [str(each.name) for each in ordered], ordered)
    return ordered


def _strategy(parameters: Table, table: Table) -> str | None:
    """The kind that her row gives her, unless her table names her or a manual bid is missing."""
    kind = parameters.get("strategy")
    return None if "name" in table or (kind == "manual" and "max_bid" not in parameters) else kind


def _bidder(cls: type[Bidder], parameters: Table, flights: DatedFlights) -> Bidder:
    status = parameters.get("status", "enabled")
    if status not in ("enabled", "paused"):
        raise InputError(unknown("status", status, ("enabled", "paused")))
    if status == "paused":
        parameters |= {"flight_start": 0, "flight_end": 0}
    parameters = flights.fitted(parameters)
    return cls(**{key: parameters[key] for key in parameters if key not in _NOT_PARAMETERS})


def _check_by_name(by_name: Any, names: Sequence[str], tables: int) -> None:
    if not isinstance(by_name, dict) or not all(isinstance(own, dict) for own in by_name.values()):
        raise InputError("by_name holds a table for each bidder, such as [by_name.acme]")
    if name := min(by_name.keys() - set(names), default=None):
        if name.isdecimal():
            problem = f"no bidder is named {name!r}, and the {tables} tables are numbered from 0"
            raise InputError(problem)
        near = difflib.get_close_matches(name, names[:10_000], n=1, cutoff=0) or [""]
        raise InputError(f"no bidder is named {name!r}; did you mean {near[0]!r}?")


def _split(
    table: Table, cls: type, count: int, draws: Draws, label: str
) -> tuple[Table, dict[str, list[Any]]]:
    """The parameters that a table's bidders share, and those that differ between them."""
    shared, varying, known = {}, {}, {"kind", "count", *schema(cls).model_fields}
    for key, value in table.items():
        if key not in known:
            raise InputError(f"{cls.__name__}: {unknown('key', key, known)}")
        if isinstance(value, dict) and is_single(cls, key):
            with within(key):
                varying[key] = draws.numbers(value, count, f"{label}.{key}")
        elif isinstance(value, list) and is_single(cls, key):
            varying[key] = value
        elif key not in ("kind", "count"):
            shared[key] = value
    return shared, varying


def _merged(*layers: Table) -> Table:
    merged: Table = {}
    for layer in layers:
        given = {key: value for key, value in layer.items() if value is not None}
        merged = {key: merged[key] for key in merged if ALTERNATIVES.get(key) not in given} | given
    return {key: value for key, value in merged.items() if value != UNSET}


def _check_campaigns(
    campaigns: Mapping[str, Table], names: Sequence[str], bidders: Sequence[Bidder]
) -> None:
    """Refuse a bidder without a row, if that leaves her unlimited or her name seems misspelt."""
    without = {name: b for name, b in zip(names, bidders, strict=True) if name not in campaigns}
    spare: dict[str, dict[str, str]] = {}  # by their digits, since adv12 is no slip for adv13
    for name in sorted(campaigns.keys() - set(names)):
        spare.setdefault(_digits(name), {})[fold(name)] = name
    count = f" ({len(without):,} bidders have none)" if len(without) > 1 else ""
    for name in list(without)[:100]:
        rows = spare.get(_digits(name), {})
        if near := difflib.get_close_matches(fold(name), rows, n=1, cutoff=0.8):
            raise InputError(
                f"[campaigns] has no row for the bidder {name!r}{count}, but one for "
                f"{rows[near[0]]!r}; spell the name one way, or add a row"
            )
    if len(without) == len(names):
        raise InputError(
            f"[campaigns] names none of the bidders: it has {next(iter(campaigns))!r} where they "
            f"have names such as {names[0]!r}; map `bidder` to a column of those names"
        )
    budgeted = any(row.keys() & {"budget", "budget_per_round"} for row in campaigns.values())
    for name, bidder in without.items():
        if budgeted and bidder.budget is None and bidder.budget_per_round is None:
            raise InputError(
                f"[campaigns] has no row for the bidder {name!r}{count}, so her budget would be "
                "unlimited; add a row, with an empty budget for no limit, or give her a "
                "[[bidders]] table with a budget"
            )


def _digits(name: str) -> str:
    return re.sub(r"\D", "", name).lstrip("0")
