"""Search values and budgets for the market in which given bidders lose the most liquid welfare."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bidsim.market.campaigns import roi_target
from bidsim.market.run import Run
from bidsim.protocol.bidder import Bidder
from bidsim.protocol.errors import InputError
from bidsim.protocol.mechanism import Mechanism
from bidsim.protocol.plugin import Floats, Plugin, refuse_class
from bidsim.scenarios.scenario import Scenario

# Shorter runs and smaller budgets give high ratios that come from the first rounds alone.
LEAST_ROUNDS, LEAST_WINS = 2_000, 10
MOST_UNKNOWNS = 60
LONGER, FRESH_SEEDS = 10, 8  # the horizon and the runs that confirm a find

_REPLACED = {"budget", "budget_per_round", "flight_start", "flight_end", "max_value"}
_CEILING = 1e6  # stands for an infinite PoA, which the optimiser cannot compare


@dataclass(frozen=True)
class WorstCase:
    """The worst market found. A search gives no proof that there is none worse."""

    scenario: Scenario  # at the longer horizon, with the first fresh seed
    poa: float  # confirmed: the mean optimum over the mean liquid welfare, on the fresh seeds
    poas: tuple[float, ...]  # on each of those
    search_poa: float  # at the search's own horizon and seed
    values: Floats  # segments × bidders
    budgets_per_round: Floats
    trials: int


def worst_case(
    bidders: Sequence[Bidder],
    mechanism: Mechanism,
    *,
    segments: int = 1,
    rounds: int = LEAST_ROUNDS,
    trials: int = 1_500,
    seed: int = 0,
    progress: Callable[[int, int], object] | None = None,
) -> WorstCase:
    """Find a high PoA by differential evolution from random starts, and confirm it.

    - `bidders`, `mechanism`: who plays. Their own budgets, flights and `max_value` are dropped.
    - `segments`: how many equally likely kinds of auction there are. The search sets each bidder's
      value in each, the largest being 1, and her budget, which buys at least 10 auctions.
    - `rounds`: a market scores the lower of its PoA over so many, and over ten times as many.
    - `trials`: about how many markets to try. `seed` fixes the starts and the runs.
    - `progress`: called with the markets tried and `trials`.
    """
    from scipy.optimize import differential_evolution

    _check_plugins(bidders, mechanism)
    _check(len(bidders), segments, rounds, trials, seed)
    space = _Space(bidders, mechanism, segments, rounds)
    done = 0

    def poa(point: Floats, length: int) -> float:
        return min(space.scenario(point, length, seed).run(trace=1).poa, _CEILING)

    def loss(point: Floats) -> float:
        nonlocal done
        done += 1
        if progress:
            progress(min(done, trials), trials)
        short = poa(point, rounds)
        return -(min(short, poa(point, LONGER * rounds)) if short > 1.01 else short)

    lows, highs = np.transpose(space.bounds)
    poa(highs, rounds)  # an error in the input would reach the user wrapped in the optimiser's
    size = max(5, min(10 * len(lows), trials // 10))
    rng = np.random.default_rng(seed)
    point = differential_evolution(
        loss,
        space.bounds,
        init=rng.uniform(lows, highs, (size, len(lows))),
        maxiter=trials // size - 1,
        tol=0,
        recombination=0.9,
        polish=False,
        rng=rng,
    ).x

    found = space.scenario(point, LONGER * rounds, seed + 1)
    runs = [found.run(seed + 1 + k, trace=1) for k in range(FRESH_SEEDS)]
    confirmed = _pooled_poa(runs)
    description = f"The worst market that a search found: a PoA of {confirmed:.4f}"
    return WorstCase(
        found.with_changes({"description": description}),
        confirmed,
        tuple(run.poa for run in runs),
        space.scenario(point, rounds, seed).run(trace=1).poa,
        *space.decode(point),
        done,
    )


def _check_plugins(bidders: Sequence[Bidder], mechanism: Mechanism) -> None:
    if not isinstance(bidders, Sequence):
        raise InputError(f"give a list of bidders, not {bidders!r}")
    for given, family in [*((each, Bidder) for each in bidders), (mechanism, Mechanism)]:
        refuse_class(given)
        if not isinstance(given, family):
            raise InputError(f"expected a {family.__name__}, not {given!r}")


def _check(bidders: int, segments: int, rounds: int, trials: int, seed: int) -> None:
    limits = {
        "the number of bidders": (bidders, 1),
        "segments": (segments, 1),
        "rounds": (rounds, LEAST_ROUNDS),
        "trials": (trials, 10),
        "seed": (seed, 0),
    }
    for name, (given, least) in limits.items():
        if not isinstance(given, int | np.integer) or given < least:
            raise InputError(f"{name} must be a whole number from {least:,}, not {given!r}")
    if bidders * (segments + 1) > MOST_UNKNOWNS:
        raise InputError(
            f"{bidders:,} bidders have {bidders * (segments + 1):,} values and budgets to search, "
            f"above the limit of {MOST_UNKNOWNS}; use fewer bidders or segments"
        )


class _Space:
    """A point holds the logarithms of the values, segment by segment, and then of the budgets."""

    def __init__(
        self, bidders: Sequence[Bidder], mechanism: Mechanism, segments: int, rounds: int
    ) -> None:
        self.mechanism, self.segments = _table(mechanism), segments
        self.bidders = [
            {key: part for key, part in _table(each).items() if key not in _REPLACED}
            for each in bidders
        ]
        worths = [each.quality * mechanism.click_rates[0] / roi_target(each) for each in bidders]
        top, least = math.log(max(1.0, *worths)), math.log(LEAST_WINS / rounds)
        self.bounds = [(least, 0.0)] * (segments * len(bidders))
        self.bounds += [(top + least, top)] * len(bidders)

    def decode(self, point: Floats) -> tuple[Floats, Floats]:
        amounts = np.exp(point).reshape(self.segments + 1, -1)
        return amounts[:-1] / amounts[:-1].max(), amounts[-1]

    def scenario(self, point: Floats, rounds: int, seed: int) -> Scenario:
        values, rates = (part.tolist() for part in self.decode(point))
        names = [each.get("name", f"bidder_{i}") for i, each in enumerate(self.bidders)]
        table: dict[str, Any] = {"rounds": rounds, "seed": seed, "mechanism": self.mechanism}
        table["values"] = {"kind": "constant", "value": values[0] if self.segments == 1 else 1.0}
        if self.segments > 1:
            weights = (dict(zip(names, row, strict=True)) for row in values)
            eligibility = {f"segment_{k}": row for k, row in enumerate(weights)}
            table["targeting"] = {"kind": "segments", "bidders": eligibility}
        table["bidders"] = [
            each | {"name": name, "budget_per_round": rate}
            for each, name, rate in zip(self.bidders, names, rates, strict=True)
        ]
        return Scenario(table, name="worst case")


def _table(plugin: Plugin) -> dict[str, Any]:
    """A plug-in as a scenario names it."""
    family = next(cls for cls in type(plugin).__mro__ if Plugin in cls.__bases__)
    if issubclass(family, Plugin) and family.kinds().get(plugin.kind) is not type(plugin):
        raise InputError(f"a scenario cannot name {type(plugin).__name__}; give it its own kind")
    parameters = plugin.parameters().items()
    nested = {key: _table(part) if isinstance(part, Plugin) else part for key, part in parameters}
    return {"kind": plugin.kind} | nested


def _pooled_poa(runs: Sequence[Run]) -> float:
    welfare = sum(run.liquid_welfare for run in runs)
    return max(1.0, sum(run.optimum.upper for run in runs) / welfare) if welfare else runs[0].poa
