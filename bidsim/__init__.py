"""A simulator of ad markets with budgeted autobidders. Names load on first use."""

import importlib
from typing import Any

__version__ = "0.1.0"

_HOMES = {
    "Bidder": "protocol.bidder",
    "Change": "market.events",
    "Event": "market.events",
    "InputError": "protocol.errors",
    "Learned": "market.predictors",
    "Market": "market.market",
    "Mechanism": "protocol.mechanism",
    "Noisy": "market.predictors",
    "PluginError": "protocol.errors",
    "Poisson": "market.arrivals",
    "RandomTargeting": "market.values.targeting",
    "Relearn": "market.relearning",
    "Run": "market.run",
    "Scenario": "scenarios.scenario",
    "Segments": "market.values.targeting",
    "Signal": "protocol.levers",
    "Valuation": "protocol.valuation",
    "bang_per_buck_counterexample": "studies.properties",
    "bid_log": "studies.bid_log",
    "compare": "studies.comparison",
    "core_counterexample": "studies.properties",
    "ex_ante_optimum": "market.metrics.optimum.ex_ante",
    "experiment": "studies.experiments",
    "integral_optimum": "market.metrics.optimum.integral",
    "load": "scenarios.scenario",
    "check_plugin": "conformance",
    "offline_optimum": "market.metrics.optimum",
    "optimise": "studies.search",
    "poa_bound": "market.metrics.guarantees.bounds",
    "pacing_equilibrium": "market.metrics.equilibria.pacing",
    "load_sweep": "studies.sweeps",
    "score": "studies.scoreboard",
    "run_sweep": "studies.sweeps",
    "sweep": "studies.sweeps",
    "validate": "studies.validation",
    "what_if": "protocol.bidder",
    "worst_case": "studies.worst_case",
}
_MODULES = ("agents", "figures", "mechanisms", "testing", "values")
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"bidsim.{name}")
    if name in _HOMES:
        return getattr(importlib.import_module(f"bidsim.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'bidsim' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*_HOMES, *_MODULES]
