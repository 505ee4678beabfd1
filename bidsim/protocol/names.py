"""Match a table's columns to bidders by name, so that their order cannot go wrong unseen."""

from collections.abc import Sequence

from bidsim.protocol.errors import InputError


def column_names(table: object) -> tuple[str, ...]:
    """A DataFrame's labels. An array has none."""
    return tuple(map(str, getattr(table, "columns", ())))


def matching_columns(columns: Sequence[str], names: Sequence[str]) -> list[int]:
    """The column of each bidder, or nothing if the columns serve in the order that they have."""
    places = {name: k for k, name in enumerate(columns)}
    moved = [name for i, name in enumerate(names) if places.get(name, i) != i]
    missing = [name for name in names if name not in places]
    if moved and missing:
        raise InputError(
            f"bidder {moved[0]!r} has a column of her name, but {missing[0]!r} has none; give "
            "each bidder a column of her name, or give an array to match them by position"
        )
    return [places[name] for name in names] if moved else []
