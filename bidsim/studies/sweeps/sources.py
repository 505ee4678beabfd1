"""What a study's markets come from: a scenario, a `Market`, or a function of parameters."""

import inspect
import operator
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from bidsim.market.market import Market
from bidsim.protocol.errors import InputError
from bidsim.protocol.plugin import Plugin, is_built_in
from bidsim.scenarios.changes import replaced
from bidsim.scenarios.scenario import Scenario, load
from bidsim.scenarios.sections import FAMILIES, kinds

Source = Scenario | str | os.PathLike[str] | Market | Callable[..., Market]
Opened = Scenario | Market | Callable[..., Market]
Maker = Callable[[int], Market]  # from the seed


def opened(source: Source) -> Opened:
    if isinstance(source, str | os.PathLike):
        return load(source)
    if isinstance(source, Scenario):
        # It may have read its files long ago, and a study records them as they are now.
        return Scenario(source.table, source.folder, source.name)
    if isinstance(source, Market) or callable(source):
        return source
    raise InputError(
        "a study needs a scenario, its file or name, a Market, or a function that returns one; "
        f"not {source!r:.60}"
    )


def name_of(source: Opened) -> str:
    if isinstance(source, Scenario):
        return source.name
    return str(getattr(source, "__name__", "market"))


def takes_seed(source: Opened) -> bool:
    return callable(source) and "seed" in inspect.signature(source).parameters


def maker(source: Opened, changes: Mapping[str, Any]) -> Maker:
    """The markets of one point of a grid. Those that do not depend on the seed are built once."""
    if isinstance(source, Scenario):
        return source.with_changes(changes).market
    if isinstance(source, Market):
        market = replaced(source, changes)
        return lambda seed: market
    signature, seeded = inspect.signature(source), takes_seed(source)
    try:
        signature.bind(**changes, **{"seed": 0} if seeded else {})
    except TypeError as error:
        raise InputError(f"{name_of(source)}{signature} does not fit the grid: {error}") from None
    if seeded:
        return lambda seed: _checked(source(**changes, seed=seed))
    market = _checked(source(**changes))
    return lambda seed: market


def _checked(market: object) -> Market:
    if not isinstance(market, Market):
        raise InputError(f"the function must return a Market, not {market!r:.60}")
    return market


def users_classes(tables: Any) -> list[type[Plugin]]:
    """The classes, other than bidsim's own, that scenario tables name by their kind."""
    named = set(_kinds_in(tables))
    registries = [*map(kinds, FAMILIES), Plugin.kinds()]
    found = (cls for each in registries for kind, cls in each.items() if kind in named)
    by_kind = operator.attrgetter("kind")
    return sorted((cls for cls in dict.fromkeys(found) if not is_built_in(cls)), key=by_kind)


def _kinds_in(node: Any) -> Iterator[str]:
    if isinstance(node, Mapping):
        for key, part in node.items():
            if str(key).rpartition(".")[2] == "kind" and isinstance(part, str):
                yield part
            if key == "strategies" and isinstance(part, Mapping):
                yield from part.values()
            yield from _kinds_in(part)
    elif isinstance(node, list | tuple):
        for part in node:
            yield from _kinds_in(part)
