"""From a scenario's table to its `Market`."""

import math
from collections.abc import Sequence
from typing import Any

from bidsim.market.events import Change, Event
from bidsim.market.market import Market
from bidsim.protocol.bidder import Bidder
from bidsim.protocol.errors import InputError
from bidsim.protocol.plugin import schema
from bidsim.scenarios.bidders import build_bidders
from bidsim.scenarios.draws import Draws
from bidsim.scenarios.sections import Table, build, within
from bidsim.scenarios.shelf import Shelf, readers


def assemble(table: Table, shelf: Shelf, draws: Draws) -> Market:
    for key, header in (("mechanism", "[{}]"), ("values", "[{}]"), ("bidders", "[[{}]]")):
        if not table.get(key):
            raise InputError(f"{header.format(key)} is missing; add that table, with its kind")
    parts = {key: table[key] for key in schema(Market).model_fields if key in table}
    with within("[mechanism]"):
        parts["mechanism"] = build("mechanism", table["mechanism"])
    files = {}
    for key, reader in readers(table).items():
        with within(f"[{key}]"):
            files[key] = shelf.read(reader)

    data, scales = files.get("values"), None
    with within("[values]"):
        model = table["values"]
        if not data and isinstance(model, dict) and isinstance(model.get("scales"), dict):
            scales, model = model["scales"], model | {"scales": 1.0}
        values = parts["values"] = data.values if data else build("values", model)
    names, logged = (data.names or (), data.parameters) if data else ((), {})
    campaigns = files.get("campaigns", {})
    bidders = build_bidders(table["bidders"], values.shape[1], names, logged, campaigns, draws)
    if scales:
        with within("[values]: scales"):
            parts["values"] = values.replace(scales=draws.numbers(scales, len(bidders), "scales"))

    if "arrivals.curve" in files:
        parts["arrivals"] = parts["arrivals"] | {"curve": files["arrivals.curve"]}
    if "competing_bids" in files:
        parts["competing_bids"] = _one_column(files["competing_bids"].values.values)
    for key in ("competing_bids", "arrivals", "targeting"):
        if isinstance(parts.get(key), dict | str):
            with within(f"[{key}]"):
                parts[key] = build(key, parts[key])
    events = []
    for index, event in enumerate(table.get("events", ())):
        with within(f"events.{index}"):
            events.append(build("events", event))
    _scale_budgets(table.get("budget_scale", 1), bidders, events)
    return Market(**parts | {"bidders": bidders, "events": events})


def _one_column(grid: Any) -> Any:
    if grid.shape[1] != 1:
        raise InputError(f"[competing_bids]: the file needs one column, not {grid.shape[1]}")
    return (grid.toarray() if hasattr(grid, "toarray") else grid)[:, 0]


def _scale_budgets(scale: Any, bidders: Sequence[Bidder], events: Sequence[Event]) -> None:
    if type(scale) not in (int, float) or not 0 < scale < math.inf:
        raise InputError(f"budget_scale must be a number above zero, not {scale!r}")
    for bidder in bidders:
        if bidder.budget is not None:
            bidder.budget *= scale
        if bidder.budget_per_round is not None:
            bidder.budget_per_round *= scale
    for event in events:
        if isinstance(event, Change) and event.budgets:
            event.budgets = {who: budget * scale for who, budget in event.budgets.items()}
