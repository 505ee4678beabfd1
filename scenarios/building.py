"""From a scenario's table to its `Market`."""

import math
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from bidsim.market.market import Market
from bidsim.market.rates import RATES
from bidsim.market.timeline import MAX_TIMED_ROUNDS
from bidsim.market.values import Recorded, Values
from bidsim.protocol.errors import InputError
from bidsim.protocol.plugin import are_equal, schema, users_definitions, with_attributes
from bidsim.scenarios.bidder_names import check_have_bids
from bidsim.scenarios.bidders import Draws, build_bidders
from bidsim.scenarios.changes import changed, with_divided_valuation, with_scaled_budgets
from bidsim.scenarios.consistency import (
    check_budget_periods,
    check_cpa_targets,
    check_currencies,
    check_losers,
    check_units,
)
from bidsim.scenarios.data import Dataset
from bidsim.scenarios.data.campaigns import CampaignTable
from bidsim.scenarios.data.clock import hours_at
from bidsim.scenarios.data.layout import fold
from bidsim.scenarios.data_cache import BuiltBidders, DataCache, readers
from bidsim.scenarios.dated_flights import DatedFlights, hours_in, spent_shares
from bidsim.scenarios.imputation import imputed, with_added_auctions
from bidsim.scenarios.sections import Table, build, within


def build_market(table: Table, cache: DataCache, draws: Draws) -> Market:
    """The market that `table` describes, with files from the `cache` and one seed's `draws`."""
    for header in ("[mechanism]", "[values]", "[[bidders]]"):
        if not table.get(header.strip("[]")):
            raise InputError(f"{header} is missing; add that table, with its kind")
    scale = table.get("budget_scale", 1)
    if type(scale) not in (int, float) or not 0 < scale < math.inf:
        raise InputError(f"budget_scale must be a number above zero, not {scale!r}")
    table = _with_named_mechanisms(table)
    files = read_files(table, cache)
    origin = files["values"].origin if "values" in files else None
    check_currencies(files)
    check_units(files)

    logged, share = files, 1.0
    if "values" in files:
        table, files = with_added_auctions(table, files, imputed(table, files, cache))
        table, share = _at_real_size(table, files["values"])

    parts = {key: table[key] for key in schema(Market).model_fields if key in table}
    parts["values"], built = _values_and_bidders(table, files, cache, draws)
    parts["bidders"], own_names = list(built.bidders), [str(each.name) for each in built.bidders]
    names = (files["values"].names if "values" in files else None) or own_names
    parts |= _rates(table, files, names, draws)
    with within("[mechanism]"):
        parts["mechanism"] = build("mechanism", _with_samples(table, "", files, names)["mechanism"])
    parts["events"] = []
    for index, event in enumerate(table.get("events", ())):
        with within(f"events.{index}"):
            event = _with_samples(event, f"events.{index}.", files, names)
            event = build("events", _dated(event, origin))
            parts["events"].append(built.flights.fitted_event(event, own_names))
    if "campaigns" in files:
        for holder in (parts["mechanism"], *parts["events"]):
            for by_bidder in (getattr(holder, key, None) for key in ("boosts", "budgets")):
                if isinstance(by_bidder, dict):
                    check_have_bids(by_bidder, [*names, *own_names], files["campaigns"].parameters)

    if "arrivals.curve" in files:
        parts["arrivals"] = parts["arrivals"] | {"curve": files["arrivals.curve"]}
    if "competing_bids" in files:
        parts["competing_bids"] = _one_column(files["competing_bids"].values)
    for key in ("competing_bids", "arrivals", "targeting"):
        if isinstance(parts.get(key), dict | str):
            with within(f"[{key}]"):
                parts[key] = build(key, parts[key])
    if scale != 1 or share != 1:
        for key in ("bidders", "events"):
            parts[key] = [with_scaled_budgets(each, scale, share) for each in parts[key]]
        parts["bidders"] = [with_divided_valuation(each, share) for each in parts["bidders"]]
    market = Market(**parts)
    check_budget_periods(market, files)
    check_cpa_targets(market, logged)
    check_losers(market, logged)
    return market


def read_files(table: Table, cache: DataCache) -> dict[str, Any]:
    """What each of its data files holds, by the key that names it."""
    files: dict[str, Any] = {}
    for key, reader in readers(table).items():  # the values come first, and give dates their origin
        origin = files["values"].origin if "values" in files else None
        with within(f"[{key}]"):
            files[key] = cache.read(reader, *([origin] if key == "campaigns" else []))
    return files


def _at_real_size(table: Table, data: Dataset) -> tuple[Table, float]:
    """A sample runs for the real auctions, unless `rounds` is set. Gives their share of those too.

    Cut to the sample's size, budgets would buy so few clicks that every result would be off.
    """
    if data.sample_share == 1:
        return table, 1.0
    real = round(data.values.values.shape[0] / data.sample_share)
    if "rounds" not in table and real > MAX_TIMED_ROUNDS:
        raise InputError(
            f"the sample stands for {real:,} auctions, which is above the limit of "
            f"{MAX_TIMED_ROUNDS:,}; set fewer `rounds`, and the budgets are cut to fit them"
        )
    rounds = table.get("rounds", real)
    is_count = type(rounds) in (int, float) and 0 < rounds < math.inf  # `Market` refuses others
    return table | {"rounds": rounds}, rounds / real if is_count else 1.0


def _hours(table: Table, data: Dataset | None) -> float:
    """The length of a run on data with times: that of its arrivals, or the days that it replays."""
    if data is None or data.values.times is None:
        return math.inf
    if isinstance(arrivals := table.get("arrivals"), dict) and "duration" in arrivals:
        with within("[arrivals]"):
            return hours_in(arrivals["duration"])
    rounds, whole = table.get("rounds"), data.values.values.shape[0]
    # `Market` refuses a wrong `rounds` later.
    is_cut = isinstance(rounds, int | float) and 1 <= rounds < whole and not data.values.resample
    return 24 * (float(data.values.times[int(table["rounds"] if is_cut else whole) - 1]) // 24 + 1)


def _values_and_bidders(
    table: Table, files: dict[str, Any], cache: DataCache, draws: Draws
) -> tuple[Values, BuiltBidders]:
    model, data = table["values"], files.get("values")
    drawn = isinstance(model, dict) and isinstance(model.get("scales"), dict)
    with within("[values]"):
        values = data.values if data else build("values", model | {"scales": 1} if drawn else model)
    built = _bidders(table, values.shape[1], files, cache, draws)
    if drawn:
        with within("[values]: scales"):
            scales = draws.numbers(model["scales"], len(built.bidders), "scales")
            values = values.replace(scales=scales)
    return values, built


def _bidders(
    table: Table, width: int | None, files: dict[str, Any], cache: DataCache, draws: Draws
) -> BuiltBidders:
    """Most cells of a study have the bidders of the last one, and thousands are slow to build."""
    read = data, campaigns = files.get("values"), files.get("campaigns")
    length = _hours(table, data)
    text = repr((table["bidders"], table.get("by_name"), width))  # unlike ==, it tells 1 from true
    source, last = (text, length, id(data), id(campaigns), users_definitions()), cache.bidders
    if (
        last is None
        or last.source != source
        or last.seed not in (None, draws.seed)
        or not are_equal(last.attributes, with_attributes(last.bidders))
    ):
        own, file = Draws(draws.seed), campaigns or CampaignTable({})
        spent = spent_shares(data, file, length)
        flights = DatedFlights(data.origin if data else None, length, file.budget_header, spent)
        bidders = build_bidders(table, width, data, file, flights, own)
        if last is None:
            flights.note()
        seed = own.seed if own.used else None
        last = BuiltBidders(tuple(bidders), flights, source, read, seed, with_attributes(bidders))
        cache.bidders = last
    draws.used |= last.seed is not None
    return last


def _rates(table: Table, files: dict[str, Any], names: Sequence[str], draws: Draws) -> Table:
    """The click and conversion rates. The scenario's own keys replace a log's columns."""
    logged = files["values"].by_bid if "values" in files else {}
    rates = {name: table.get(name, logged.get(name)) for name in RATES}
    for name, given in rates.items():
        with within(f"[{name}]"):
            if name in files:
                rates[name] = _in_order(files[name], names)
            elif isinstance(given, dict) and isinstance(given.get("scales"), dict):
                scales = draws.numbers(given["scales"], len(names), f"{name}.scales")
                rates[name] = given | {"scales": scales}
    for truth in ("ctr", "cvr"):  # a real log has only predictions, which then stand for the truth
        if rates[truth] is None:
            rates[truth] = logged.get(f"p{truth}")
    return rates


def _with_named_mechanisms(table: Table) -> Table:
    """A change to a mechanism's bare name keeps the parameters that both kinds have."""
    events = dict(enumerate(table.get("events", ())))
    changes = {k: e for k, e in events.items() if isinstance(e, dict) and e.get("kind") == "change"}
    named = [k for k, event in changes.items() if isinstance(event.get("mechanism"), str)]
    for index in named:
        kind, others = changes[index]["mechanism"], [e for k, e in changes.items() if k != index]
        with within(f"events.{index}"):
            if any("reserve" in e or isinstance(e.get("mechanism"), dict) for e in others):
                raise InputError(
                    "other events change the reserve or the mechanism too, so say which parameters "
                    f'hold, as in mechanism = {{ kind = "{kind}", reserve = 0.2 }}'
                )
            mechanism = changed(table, {"mechanism.kind": kind})["mechanism"]
        events[index] = changes[index] | {"mechanism": mechanism}
    return table | {"events": list(events.values())}


def _dated(event: Any, origin: datetime | None) -> Any:
    """An event, with a date in its `at` turned into the market's time."""
    at = event.get("at") if isinstance(event, dict) else None
    time = hours_at(at, origin) if isinstance(at, str) else None
    if time is not None and time < 0:
        raise InputError(f"{at!r} comes before the auctions, which begin on {origin:%Y-%m-%d}")
    return event if time is None else event | {"at": time}


def _with_samples(holder: Any, prefix: str, files: dict[str, Any], names: Sequence[str]) -> Any:
    """A table that holds a mechanism, with the files among its parameters read."""
    for key, data in files.items():
        if key.startswith(f"{prefix}mechanism."):
            grid = {key.rpartition(".")[2]: _in_order(data, names)}
            holder = holder | {"mechanism": holder["mechanism"] | grid}
    return holder


def _in_order(data: Dataset, names: Sequence[str]) -> Any:
    """A file's columns in the market's order, if it calls the bidders by their names."""
    columns = {fold(name): place for place, name in enumerate(data.names or ())}
    columns |= {name: place for place, name in enumerate(data.names or ())}
    places = [columns.get(name, columns.get(fold(name))) for name in names]
    if set(places) == {None}:
        return data.values.values
    if None in places:
        missing = names[places.index(None)]
        raise InputError(f"its file has no values of the bidder {missing!r}; add some")
    return data.values.values[:, places]


def _one_column(bids: Recorded) -> Any:
    if bids.shape[1] != 1 or bids.is_sparse or bids.resample:
        raise InputError("[competing_bids]: give a matrix of one column, with a row for each round")
    return bids.values[:, 0]
