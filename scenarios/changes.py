"""Changes to a scenario's table, by dotted key, and their spelling on a command line."""

import copy
import os
import tomllib
from collections.abc import Mapping
from typing import Any

import numpy as np

from bidsim.protocol.errors import InputError, unknown
from bidsim.protocol.plugin import schema
from bidsim.scenarios.sections import KEYS, LISTS, Table, kinds, listed_keys, within

# Two ways to say one thing: giving either replaces the other.
ALTERNATIVES = {"budget": "budget_per_round", "roi_target": "cpa_target"}
ALTERNATIVES |= {second: first for first, second in ALTERNATIVES.items()}


def parse_value(text: str) -> Any:
    """A TOML value. A bare word is a string, and `null` is None, which removes a key."""
    text = text.strip()
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        if not text or text[0] in "[{\"'":
            raise InputError(
                f"{text!r} is not a value; write one as in TOML, such as 0.5, first_price, "
                '[1, 0.5] or {kind="uniform"}'
            ) from None
    return {"null": None, "true": True, "false": False}.get(text.lower(), text)


def parse_change(text: str) -> tuple[str, Any]:
    """The key and value of `key=value`."""
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise InputError(f"{text!r} is not KEY=VALUE, such as mechanism.reserve=0.2")
    with within(key.strip()):
        return key.strip(), parse_value(value)


def plain(value: Any) -> Any:
    """A copy of `value` in TOML's terms, with dates as text. A table's Nones are left out."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, str | int | float):
        return value
    if isinstance(value, Mapping):
        return {str(key): plain(part) for key, part in value.items() if part is not None}
    if isinstance(value, list | tuple | range):
        return [plain(part) for part in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "isoformat"):
        return value.isoformat()
    raise InputError(
        f"a scenario holds only numbers, text, lists and tables, not {value!r:.60}; "
        'name a plug-in by a table such as {"kind": "first_price"}'
    )


def changed(table: Table, changes: Mapping[str, Any]) -> Table:
    """A copy of `table` with each dotted key set to its value, or removed if that is None."""
    table = copy.deepcopy(table)
    # Outer keys go first, and a kind before its parameters, so that neither undoes the other.
    for key in sorted(changes, key=_precedence):
        with within(f"cannot set {key}"):
            _change(table, "", key.split("."), changes[key])
    return table


def _precedence(key: str) -> tuple[int, int]:
    parts = key.split(".")
    one_of_list = len(parts) > 2 and parts[0] in LISTS
    return len(parts) - one_of_list, 2 * (parts[-1] != "kind") + one_of_list


def _change(node: Any, holder: str, path: list[str], value: Any) -> None:
    """Follow `path` down from `node`, which stands under the key `holder`."""
    key, *rest = path
    if isinstance(node, list):
        _change_list(node, holder, path, value)
    elif not isinstance(node, dict):
        raise InputError(f"{holder} is {node!r}, not a table; set {holder} as a whole")
    elif rest:
        _change(node.setdefault(key, [] if key in LISTS and not holder else {}), key, rest, value)
    elif holder == "bidders":
        counts = [len(node[each]) for each in listed_keys(node)]
        _set(node, holder, key, value)
        if value is not None:
            node.pop(ALTERNATIVES.get(key), None)
        if counts and not listed_keys(node):
            node.setdefault("count", counts[0])  # a list that is gone gave their number
    else:
        _set(node, holder, key, value)


def _set(table: Table, holder: str, key: str, value: Any) -> None:
    old = _parameters(holder, table.get("kind")) if holder else set(KEYS)
    if value is None:
        if key not in {*table, *old, "count"}:
            raise InputError(unknown("key", key, {*table, *old}))
        table.pop(key, None)
        return
    if key == "kind" and isinstance(value, str) and value in kinds(holder):
        for name in old - _parameters(holder, value):
            table.pop(name, None)
    table[key] = plain(value)


def _change_list(items: list[Any], holder: str, path: list[str], value: Any) -> None:
    key, *rest = path
    names = [item.get("name") if isinstance(item, dict) else None for item in items]
    if key.isdecimal() and int(key) < len(items):
        index = int(key)
    elif key in names and rest:
        index = names.index(key)
    elif key.isdecimal() or not items:
        raise InputError(f"{holder} has {len(items)} entries, numbered from 0")
    elif not all(isinstance(item, dict) for item in items):
        raise InputError(f"{holder} is a list; set it whole, or an entry by its number from 0")
    else:
        takers = [item for item in items if key in _parameters(holder, item.get("kind"))]
        if not takers and key not in ("kind", "count"):
            known = {name for item in items for name in _parameters(holder, item.get("kind"))}
            known |= {name for name in names if isinstance(name, str)}
            raise InputError(unknown("key", key, known | {"kind", "count"}))
        for item in takers or items:
            _change(item, holder, path, value)
        return
    if rest:
        _change(items[index], holder, rest, value)
    elif value is None:
        del items[index]
    else:
        items[index] = plain(value)


def _parameters(holder: str, kind: object) -> set[str]:
    cls = kinds(holder).get(kind) if isinstance(kind, str) else None
    return set(schema(cls).model_fields) if cls else set()
