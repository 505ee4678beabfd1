"""Changes to a scenario or a `Market`, by dotted key, and their spelling on a command line."""

import copy
import math
import os
import re
import tomllib
from collections.abc import Mapping
from typing import Any, cast

import numpy as np

from bidsim.market.events import Change
from bidsim.protocol.bidder import Bidder
from bidsim.protocol.errors import InputError, unknown
from bidsim.protocol.levers import updated
from bidsim.protocol.money import with_scaled_money
from bidsim.protocol.plugin import AnyPlugin, Plugin, schema
from bidsim.scenarios.sections import KEYS, LISTS, UNSET, Table, kinds, listed_keys, within

# Two ways to say one thing: giving either replaces the other.
ALTERNATIVES = {"budget": "budget_per_round", "roi_target": "cpa_target"}
ALTERNATIVES |= {second: first for first, second in ALTERNATIVES.items()}
_LEVERS = ("reserve", "boosts")

MAX_DEPTH = 32
TOO_DEEP = f"its tables and lists are nested beyond the limit of {MAX_DEPTH} levels"


def parse_value(text: str) -> Any:
    """A TOML value. A bare word is a string, and `null` is None, which removes a key."""
    text = text.strip()
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except RecursionError:
        raise InputError(TOO_DEEP) from None
    except tomllib.TOMLDecodeError:
        if not text or text[0] in "[{\"'":
            raise InputError(
                f"{text!r} is not a value; write one as in TOML, such as 0.5, first_price, "
                '[1, 0.5] or {kind="uniform"}'
            ) from None
    return {"null": None, "true": True, "false": False}.get(text.lower(), text)


def parse_change(text: str) -> tuple[str, Any]:
    """The key and value of `key=value`."""
    found = re.fullmatch(r'((?:"[^"]*"|[^="])+)=(.*)', text.strip(), re.DOTALL)
    if not found:
        raise InputError(f"{text!r} is not KEY=VALUE, such as mechanism.reserve=0.2")
    with within(key := found[1].strip()):
        return key, parse_value(found[2])


def plain(value: Any, depth: int = 0) -> Any:
    """A copy of `value` in TOML's terms, with dates as text. A table's Nones are left out."""
    if depth > MAX_DEPTH:
        raise InputError(TOO_DEEP)
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, str | int | float):
        return value
    if isinstance(value, Mapping):
        return {str(key): plain(part, depth + 1) for key, part in value.items() if part is not None}
    if isinstance(value, list | tuple | range):
        return [plain(part, depth + 1) for part in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "isoformat"):
        return value.isoformat()
    raise InputError(
        f"a scenario holds only numbers, text, lists and tables, not {value!r:.60}; "
        'name a plug-in by a table such as {"kind": "first_price"}'
    )


def changed(table: Table, changes: Mapping[str, Any]) -> Table:
    """A copy of a scenario's `table` with each dotted key set, or removed if its value is None."""
    table = copy.deepcopy(table)
    _apply(table, changes)
    return table


def replaced(plugin: AnyPlugin, changes: Mapping[str, Any]) -> AnyPlugin:
    """A copy of a `Market`, or another plug-in, with each dotted parameter set."""
    if not changes:
        return plugin
    parameters = _Parameters(plugin)
    _apply(parameters, changes)
    return cast(AnyPlugin, _rebuilt(parameters))


def with_scaled_budgets(plugin: Any, scale: float, share: float = 1.0) -> Any:
    """A bidder or an event, with its budgets multiplied, and cut to a `share` of the rounds."""
    whole = scale * share
    if isinstance(plugin, Change) and plugin.budgets:
        return plugin.replace(budgets={who: old * whole for who, old in plugin.budgets.items()})
    for key, factor in (("budget", whole), ("budget_per_round", scale)):
        if isinstance(plugin, Bidder) and getattr(plugin, key) not in (None, math.inf):
            return plugin.replace(**{key: getattr(plugin, key) * factor})
    return plugin


def with_divided_valuation(bidder: Bidder, share: float) -> Bidder:
    """A bidder whose returns diminish as fast over a `share` of the auctions as over all."""
    if bidder.valuation is None or share == 1:
        return bidder
    return bidder.replace(valuation=with_scaled_money(bidder.valuation, share))


class _Parameters(Table):
    """A plug-in's parameters while they change. They are checked together, by `_rebuilt`."""

    def __init__(self, plugin: Plugin) -> None:
        super().__init__({key: getattr(plugin, key) for key in schema(type(plugin)).model_fields})
        self.cls = type(plugin)
        self.copies: dict[str, Any] = {}  # the parts that are its own already


def _editable(node: Any) -> Any:
    return list(map(_own_copy, node)) if isinstance(node, list) else _own_copy(node)


def _own_copy(node: Any) -> Any:
    return _Parameters(node) if isinstance(node, Plugin) else copy.copy(node)


def _rebuilt(node: Any) -> Any:
    if isinstance(node, _Parameters):
        return node.cls(**{key: _rebuilt(part) for key, part in node.items()})
    return [_rebuilt(each) for each in node] if isinstance(node, list) else node


def _apply(root: Table, changes: Mapping[str, Any]) -> None:
    places: dict[object, int] = {}
    # Outer keys go first, and a kind before its parameters, so that neither undoes the other.
    for key in sorted(changes, key=_precedence):
        with within(f"cannot set {key:.200}"):
            path, value = _split(key), changes[key]
            if len(path) > MAX_DEPTH:
                raise InputError(TOO_DEEP)
            if len(path) > 2 and path[0] == "bidders" and isinstance(root.get("bidders"), list):
                path[1] = _numbered(path[1], root["bidders"], places)
            if not isinstance(root, _Parameters):
                value = value if value is None else plain(value)
                if _names_one_bidder(root, path):
                    path, value = ["by_name", *path[1:]], UNSET if value is None else value
            _change(root, "", path, value)


def _split(key: str) -> list[str]:
    """The parts of a dotted key. One in quotes keeps them, and is never a number or a parameter."""
    return re.findall(r'(?:^|\.)("[^"]*"(?=\.|$)|[^.]*)', key)


def _names_one_bidder(table: Table, path: list[str]) -> bool:
    """Whether a path leads to a bidder who has no table of her own, such as one from a file."""
    if len(path) < 3 or path[0] != "bidders" or not isinstance(table.get("bidders"), list):
        return False
    tables, key = table["bidders"], path[1]
    if key.isdecimal() and key == str(int(key)) and int(key) < len(tables):
        return False
    if _place_of(key, tables) is not None:
        return False
    tables = [each for each in tables if isinstance(each, dict)]
    return not any(key in keys for keys in _keys_by_kind("bidders", tables).values())


def _place_of(key: str, items: list[Any]) -> int | None:
    """Of the first table with this name. In a `Market`, a bidder without one is `bidder_0`."""
    name = key.strip('"')
    for index, item in enumerate(items):
        if _name_of(item, index) == name:
            return index
    return None


def _numbered(key: str, items: list[Any], places: dict[object, int]) -> str:
    """A name's number, if it is still where `places` last saw it. That spares a search a key."""
    index = places.get(name := key.strip('"'), len(items))
    if key.isdecimal():
        return key
    if index < len(items) and _name_of(items[index], index) == name:
        return str(index)
    places.update({_name_of(items[k], k): k for k in reversed(range(len(items)))})
    return key


def _name_of(item: Any, index: int) -> str | None:
    if isinstance(item, dict) and isinstance(name := item.get("name"), str) and name:
        return name
    is_bidder = isinstance(item, _Parameters) and issubclass(item.cls, Bidder)
    return f"bidder_{index}" if is_bidder else None


def _precedence(key: str) -> tuple[int, bool, bool]:
    parts = _split(key)
    one_of_list = len(parts) > 2 and parts[0] in LISTS
    depth = len(parts) - 1 if one_of_list else len(parts)
    return depth, parts[-1] != "kind", one_of_list


def _change(node: Any, holder: str, path: list[str], value: Any) -> None:
    """Follow `path` down from `node`, which stands under the key `holder`."""
    key, rest = path[0].strip('"'), path[1:]
    if isinstance(node, list):
        _change_list(node, holder, path, value)
    elif not isinstance(node, dict):
        raise InputError(f"{holder} is {node!r:.60}, not a table; set {holder} as a whole")
    elif isinstance(node, _Parameters) and key not in _keys(holder, node):
        raise InputError(
            f"{node.cls.__name__}: {unknown('parameter', key, _keys(holder, node))}. To vary more "
            "than a Market's parameters, use a scenario or a function that returns a Market"
        )
    elif rest:
        node.setdefault(key, [] if key in LISTS and not holder else {})
        if key in _LEVERS and isinstance(node[key], int | float):
            node[key] = updated(node[key], {})
        if isinstance(node, _Parameters):
            if node.copies.get(key) is not node[key]:
                node[key] = node.copies[key] = _editable(node[key])
        elif holder:  # a scenario's sections are copies already
            node[key] = _editable(node[key])
        _change(node[key], "bidders" if holder == "by_name" else key, rest, value)
    elif holder == "bidders":
        counts = [len(node[each]) for each in listed_keys(node)]
        _set(node, holder, key, value)
        if value is not None:
            node.pop(ALTERNATIVES.get(key), None)
        if counts and not listed_keys(node):
            node.setdefault("count", counts[0])  # a list that is gone gave their number
    else:
        _set(node, holder, key, updated(node.get(key), value) if key in _LEVERS else value)


def _set(table: Table, holder: str, key: str, value: Any) -> None:
    if value is None and not isinstance(table, _Parameters):
        if key not in {*table, *_keys(holder, table), "count"}:
            raise InputError(unknown("key", key, {*table, *_keys(holder, table)}))
        table.pop(key, None)
        return
    if key == "kind" and isinstance(value, str) and value in kinds(holder):
        for name in _keys(holder, table) - _keys(holder, {"kind": value}):
            table.pop(name, None)
    table[key] = value


def _change_list(items: list[Any], holder: str, path: list[str], value: Any) -> None:
    key, *rest = path
    if key.isdecimal() and int(key) < len(items):
        index = int(key)
    elif rest and (place := _place_of(key, items)) is not None:
        index = place
    elif key.isdecimal() or not items:
        raise InputError(f"{holder} has no entry {key}: there are {len(items)}, numbered from 0")
    elif not all(isinstance(item, dict) for item in items):
        raise InputError(f"{holder} is a list; set it whole, or an entry by its number from 0")
    else:
        keys = _keys_by_kind(holder, items)
        takers = [item for item in items if key in keys[_kind_of(item)]]
        if not takers and key not in ("kind", "count"):
            known = set[str]().union(*keys.values())
            known |= {name for k, item in enumerate(items) if (name := _name_of(item, k))}
            raise InputError(unknown("key", key, known | {"kind", "count"}))
        for item in takers or items:
            _change(item, holder, path, value)
        return
    if rest:
        _change(items[index], holder, rest, value)
    elif value is None:
        del items[index]
    else:
        items[index] = _own_copy(value)


def _kind_of(table: Table) -> object:
    return table.cls if isinstance(table, _Parameters) else str(table.get("kind"))


def _keys_by_kind(holder: str, tables: list[Table]) -> dict[object, set[str]]:
    """Looking up a kind is slow, and thousands of tables may have the same."""
    one_of_each = {_kind_of(table): table for table in tables}
    return {kind: _keys(holder, table) for kind, table in one_of_each.items()}


def _keys(holder: str, table: Table) -> set[str]:
    """The parameters that a table takes, by its kind."""
    if isinstance(table, _Parameters):
        return set(schema(table.cls).model_fields)
    if not holder:
        return set(KEYS)
    cls = kinds(holder).get(str(table.get("kind")))
    return set(schema(cls).model_fields) if cls else set()
