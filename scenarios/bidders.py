"""From `[[bidders]]` tables, and what the data says of them, to a market's bidders."""

from collections.abc import Mapping, Sequence
from typing import Any

from bidsim.protocol.bidder import Bidder
from bidsim.protocol.errors import InputError, unknown
from bidsim.protocol.plugin import schema
from bidsim.scenarios import roster
from bidsim.scenarios.changes import ALTERNATIVES
from bidsim.scenarios.draws import Draws
from bidsim.scenarios.sections import Table, class_of, is_single, within


def build_bidders(
    tables: Sequence[Table],
    width: int | None,
    names: Sequence[str],
    logged: Mapping[str, Sequence[Any]],
    campaigns: Mapping[str, Table],
    draws: Draws,
) -> list[Bidder]:
    """The bidders, in the order of the values' columns.

    The values fix their `width` and `names`, if any, and `logged` parameters by column. A
    campaign's parameters take precedence over those, and a table's over both.
    """
    classes = []
    for index, table in enumerate(tables):
        with within(roster.label(index)):
            classes.append(class_of("bidders", table))
    seats = roster.seats(tables, width, names, campaigns)
    if campaigns:
        _check_campaigns(campaigns, names or [seat.name for group in seats for seat in group])

    bidders = {}
    for index, (table, cls, group) in enumerate(zip(tables, classes, seats, strict=True)):
        label = roster.label(index)
        with within(label):
            shared, varying = _split(table, cls, len(group), draws, label)
        for k, (place, name) in enumerate(group):
            parameters = _merged(
                {key: column[place] for key, column in logged.items()},
                campaigns.get(names[place] if names else name, {}),
                shared | {key: column[k] for key, column in varying.items()},
            )
            try:
                bidders[place] = cls(**parameters | {"name": name})
            except InputError as error:
                raise InputError(f"{label} ({name}): {error}") from None
    return [bidders[place] for place in range(len(bidders))]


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
    return merged


def _check_campaigns(campaigns: Mapping[str, Table], names: Sequence[str]) -> None:
    """A row without a bidder is harmless, unless some bidder is left without a row."""
    bidders, without = set(names), [name for name in names if name not in campaigns]
    for name in campaigns:
        if without and name not in bidders:
            raise InputError(
                f"[campaigns]: {unknown('bidder', name, without[:20])} "
                f"(bidders without a row: {len(without):,}); correct the name or remove the row"
            )
