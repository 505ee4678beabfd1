"""`score`: run bidders in the scoreboard's markets, and set each beside her best response."""

import math
import os
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import pandas as pd

import bidsim.agents  # noqa: F401  (importing it registers the built-in kinds)
from bidsim.market.market import Market
from bidsim.market.metrics.audit import best_fixed_results
from bidsim.protocol.bidder import Bidder
from bidsim.protocol.errors import InputError, PluginError, unknown
from bidsim.protocol.plugin import is_built_in, refuse_class, schema
from bidsim.protocol.seeds import check_seed
from bidsim.scenarios.scenario import Scenario, load, packaged
from bidsim.studies.formatting import counted
from bidsim.studies.scoreboard.markets import GROUPS, MARKETS, StandardMarket, Template

BidderSpec = Bidder | str | Mapping[str, Any]
MarketSpec = StandardMarket | Market | Scenario | str | os.PathLike[str]

COLUMNS = (
    *("bidder", "market", "share", "delivery", "roi_violation", "objective"),
    *("group", "opponents", "mechanism", "values", "bidders", "auctions", "budget"),
    *("affordable_wins", "error"),
)
FEW_WINS = 10
# What a market decides for each of its bidders. Her other parameters are part of her rule.
_CAMPAIGN = tuple(
    name for name in schema(Bidder).model_fields if name not in ("plan", "when_short", "max_bid")
)
_SURPRISING = set(_CAMPAIGN) - {"name", "budget", "budget_per_round"}  # if hers is not used


def score(
    bidders: BidderSpec | Iterable[BidderSpec],
    markets: MarketSpec | Iterable[MarketSpec] = MARKETS,
    seed: int = 0,
    progress: Callable[[int, int], object] | None = None,
) -> pd.DataFrame:
    """How near each bidder comes to her best fixed multiplier: a row for each bidder and market.

    - `bidders`: instances, kinds such as `"bg_pacing"`, or tables with a `kind`. Each market sets
      their budgets, targets and flights. A `name` labels her rows.
    - `markets`: by default all the standard ones. Each may be a group of those (`"stationary"`,
      `"drifting"`, `"delayed"`, `"daily"`, `"roi"`), a `StandardMarket`, or your own `Market`,
      `Scenario` or scenario file, in which a copy of her takes over each bidder's campaign.
    - `seed`: fixes the traffic, which is the same for every bidder.
    - `progress`: called with the rows done and the rows in all.

    `share` is the sum of her copies' objectives over the sum of their best fixed multipliers'.
    `delivery` is their spend over their budgets, and `roi_violation` the share of their spend that
    broke their ROI targets. If she cannot be made or cannot run in a market, or if no multiplier
    gains anything there, `error` says why and a warning repeats it; the other rows are kept.
    """
    check_seed(seed)
    templates = [each for spec in _listed(markets) for each in _templates(spec, seed)]
    specs = _listed(bidders)
    if not (specs and templates):
        raise InputError("give at least one bidder and one market to score")
    names = _distinct(template.name for template in templates)
    labels = _distinct(map(_label, specs))
    for label, spec in zip(labels, specs, strict=True):
        if unused := [key for key in _table(spec) if key in _SURPRISING]:
            message = f"each market sets {' and '.join(unused)}, so {label}'s own is not used"
            advice = "to use it, give it to the bidders of a market of your own"
            warnings.warn(f"{message}; {advice}", stacklevel=2)
    rows: list[dict[str, Any]] = []
    for label, spec in zip(labels, specs, strict=True):
        for name, template in zip(names, templates, strict=True):
            rows.append({"bidder": label, "market": name} | _row(spec, template))
            if progress:
                progress(len(rows), len(specs) * len(templates))
    table = pd.DataFrame(rows, columns=list(COLUMNS))
    for message in failures(table):
        warnings.warn(message, stacklevel=2)
    return table


def failures(table: pd.DataFrame) -> list[str]:
    """A sentence for each bidder and each reason that left her without a score."""
    counts = Counter(zip(table["bidder"], table["error"], strict=True))
    markets = counted(table["market"].nunique(), "market")
    return [
        f"{bidder} has no score in {count} of {markets}: {error}"
        for (bidder, error), count in counts.items()
        if error
    ]


def groups(table: pd.DataFrame) -> "pd.Series[str]":
    """Each row's group, as ordered categories, with the markets of few wins set apart."""
    labels = table["group"].mask(table["affordable_wins"] < FEW_WINS, "few wins")
    present = [group for group in (*GROUPS, "few wins", "own") if (labels == group).any()]
    return labels.astype(pd.CategoricalDtype(present, ordered=True))


def _listed(given: Any) -> list[Any]:
    several = isinstance(given, Iterable) and not isinstance(given, str | Mapping)
    return list(given) if several else [given]


def _distinct(names: Iterable[str]) -> list[str]:
    """The names, with a number after each repeat."""
    distinct: list[str] = []
    for name in names:
        distinct.append(f"{name} ({len(distinct) + 1})" if name in distinct else name)
    return distinct


def _templates(spec: MarketSpec, seed: int) -> list[Template]:
    if isinstance(spec, str) and spec in GROUPS:
        return [each.template(seed) for each in MARKETS if each.group == spec]
    if isinstance(spec, StandardMarket):
        return [spec.template(seed)]
    if isinstance(spec, Market):
        return [
            Template(
                "market", spec, len(spec.bidders), seed, {"group": "own", "opponents": "copies"}
            )
        ]
    if not isinstance(spec, Scenario | str | os.PathLike):
        raise InputError(f"expected a market, a scenario or a group of markets, not {spec!r}")
    if (
        isinstance(spec, str)
        and spec.isidentifier()
        and not (spec in packaged() or os.path.isfile(spec))
    ):
        raise InputError(unknown("group or scenario", spec, [*GROUPS, *packaged()]))
    scenario = spec if isinstance(spec, Scenario) else load(spec)
    (template,) = _templates(scenario.market(seed), seed)
    return [template._replace(name=scenario.name)]


def _table(spec: BidderSpec) -> Mapping[str, Any]:
    refuse_class(spec)
    if isinstance(spec, str):
        return {"kind": spec}
    if isinstance(spec, Bidder):
        return {"kind": spec.kind or type(spec).__name__} | spec.parameters()
    if not isinstance(spec, Mapping):
        raise InputError(f"expected a bidder or her kind, not {spec!r}")
    return spec


def _label(spec: BidderSpec) -> str:
    """Her name or else her kind, with the parameters that she was given."""
    spec = _table(spec)
    given = [f"{key}={value}" for key, value in spec.items() if key not in ("kind", *_CAMPAIGN)]
    kind = f"{spec.get('kind')}({', '.join(given)})" if given else spec.get("kind")
    return str(spec.get("name") or kind)


def _row(spec: BidderSpec, template: Template) -> dict[str, Any]:
    market = template.market
    row = template.features | {
        "mechanism": market.mechanism.kind,
        "bidders": len(market.bidders),
        "auctions": market.timeline(template.seed).rounds,
    }
    try:
        if not isinstance(spec, Bidder):
            spec = Bidder.build(_table(spec))
        return row | _results(spec, template)
    except (InputError, PluginError) as error:
        return row | {"error": str(error).removeprefix("Market: ")}
    except Exception as error:  # as from her `start`, which is plain Python
        if is_built_in(type(spec)):
            raise
        return row | {"error": f"{type(error).__name__}: {error}"}


def _results(bidder: Bidder, template: Template) -> dict[str, Any]:
    market, own = template.market, slice(template.copies)
    copies = [
        bidder.replace(
            max_bid=each.max_bid or bidder.max_bid,
            **{name: getattr(each, name) for name in _CAMPAIGN},
        )
        for each in market.bidders[own]
    ]
    run = market.replace(bidders=copies + market.bidders[own.stop :]).run(template.seed, trace=1)
    audit, objective = best_fixed_results(run, range(template.copies)), bidder.objective
    budgets, spend = run.budgets[own], run.spend[own]
    limited, best = budgets < math.inf, audit[f"best_fixed_{objective}"].sum()
    error = ""
    if math.isnan(best):
        error = "the audit finds no best fixed multiplier for a valuation when the slots change"
    elif best <= 0:
        error = f"no fixed multiplier gains any {objective} here, so there is no share to give"
    return {
        "share": _ratio(audit[objective].sum(), best),
        "delivery": _ratio(spend[limited].sum(), budgets[limited].sum()),
        "roi_violation": run.roi_violation[own].sum() / (spend.sum() or 1.0),
        "objective": objective,
        "error": error,
    }


def _ratio(part: float, whole: float) -> float:
    return part / whole if whole > 0 else math.nan
