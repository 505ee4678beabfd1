"""From a scenario's table to its `Market`."""

import math
from collections.abc import Sequence
from typing import Any

from bidsim.market.events import Change
from bidsim.market.market import Market
from bidsim.market.values import Recorded, Values
from bidsim.protocol.bidder import Bidder
from bidsim.protocol.errors import InputError
from bidsim.protocol.plugin import schema
from bidsim.scenarios.bidders import build_bidders
from bidsim.scenarios.data import Dataset
from bidsim.scenarios.draws import Draws
from bidsim.scenarios.sections import Table, build, within
from bidsim.scenarios.shelf import Shelf, readers


def assemble(table: Table, shelf: Shelf, draws: Draws) -> Market:
    for key, header in (("mechanism", "[{}]"), ("values", "[{}]"), ("bidders", "[[{}]]")):
        if not table.get(key):
            raise InputError(f"{header.format(key)} is missing; add that table, with its kind")
    scale = table.get("budget_scale", 1)
    if type(scale) not in (int, float) or not 0 < scale < math.inf:
        raise InputError(f"budget_scale must be a number above zero, not {scale!r}")
    files: dict[str, Any] = {}
    for key, reader in readers(table).items():
        # A campaign's dates count from the first day of the values, which are read first.
        origin = [files["values"].origin] if key == "campaigns" and "values" in files else []
        with within(f"[{key}]"):
            files[key] = shelf.read(reader, *origin)

    parts = {key: table[key] for key in schema(Market).model_fields if key in table}
    parts["values"], parts["bidders"] = _values_and_bidders(table, files, draws)
    names = files["values"].names if "values" in files else None
    names = names or [bidder.name for bidder in parts["bidders"]]
    with within("[mechanism]"):
        parts["mechanism"] = build("mechanism", _with_grids(table, "", files, names)["mechanism"])
    parts["events"] = []
    for index, event in enumerate(table.get("events", ())):
        with within(f"events.{index}"):
            event = _with_grids(event, f"events.{index}.", files, names)
            parts["events"].append(build("events", event))

    if "arrivals.curve" in files:
        parts["arrivals"] = parts["arrivals"] | {"curve": files["arrivals.curve"]}
    if "competing_bids" in files:
        parts["competing_bids"] = _one_column(files["competing_bids"].values)
    for key in ("competing_bids", "arrivals", "targeting"):
        if isinstance(parts.get(key), dict | str):
            with within(f"[{key}]"):
                parts[key] = build(key, parts[key])
    if scale != 1:
        for key in ("bidders", "events"):
            parts[key] = [_scaled(each, scale) for each in parts[key]]
    return Market(**parts)


def _values_and_bidders(
    table: Table, files: dict[str, Any], draws: Draws
) -> tuple[Values, list[Bidder]]:
    model, data = table["values"], files.get("values")
    drawn = isinstance(model, dict) and isinstance(model.get("scales"), dict)
    with within("[values]"):
        values = data.values if data else build("values", model | {"scales": 1} if drawn else model)
    names, logged = (data.names or (), data.parameters) if data else ((), {})
    campaigns = files.get("campaigns", {})
    bidders = build_bidders(table["bidders"], values.shape[1], names, logged, campaigns, draws)
    if drawn:
        with within("[values]: scales"):
            values = values.replace(scales=draws.numbers(model["scales"], len(bidders), "scales"))
    return values, bidders


def _with_grids(holder: Any, prefix: str, files: dict[str, Any], names: Sequence[str]) -> Any:
    """A table that holds a mechanism, with the files among its parameters read."""
    for key, data in files.items():
        if key.startswith(f"{prefix}mechanism."):
            grid = {key.rpartition(".")[2]: _in_order(data, names)}
            holder = holder | {"mechanism": holder["mechanism"] | grid}
    return holder


def _in_order(data: Dataset, names: Sequence[str]) -> Any:
    """A file's columns in the market's order, if it calls the bidders by their names."""
    columns = {name: place for place, name in enumerate(data.names or ())}
    if columns.keys().isdisjoint(names):
        return data.values.values
    for name in names:
        if name not in columns:
            raise InputError(f"its file has no column for the bidder {name!r}; add one")
    return data.values.values[:, [columns[name] for name in names]]


def _one_column(bids: Recorded) -> Any:
    if bids.shape[1] != 1 or bids.is_sparse or bids.resample:
        raise InputError("[competing_bids]: give a matrix of one column, with a row for each round")
    return bids.values[:, 0]


def _scaled(plugin: Any, scale: float) -> Any:
    """A bidder or an event, with its budgets multiplied."""
    if isinstance(plugin, Change) and plugin.budgets:
        return plugin.replace(budgets={who: old * scale for who, old in plugin.budgets.items()})
    for key in ("budget", "budget_per_round"):
        if isinstance(plugin, Bidder) and getattr(plugin, key) is not None:
            return plugin.replace(**{key: getattr(plugin, key) * scale})
    return plugin
