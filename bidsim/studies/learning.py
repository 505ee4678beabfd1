"""Experiments with one learner against outside bids at first price, and their figures."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, Literal, get_args

import numpy as np
from matplotlib.axes import Axes

from bidsim.market.engine.log import Bids
from bidsim.market.market import Market
from bidsim.market.metrics.bid_functions import (
    BestFunction,
    StochasticOracle,
    best_lipschitz,
    best_mixture,
)
from bidsim.market.values import Descending, NormalMixture, Uniform
from bidsim.mechanisms.first_price import FirstPrice
from bidsim.protocol.bidder import Bidder
from bidsim.protocol.errors import InputError, unknown
from bidsim.protocol.mechanism import Mechanism
from bidsim.protocol.plugin import Floats
from bidsim.studies.figures import style

Instance = Literal["uniform", "descending", "curved"]
Learners = Mapping[str, Bidder]  # by label

UNIFORM = Uniform()


def alone(
    bidder: Bidder, mechanism: Mechanism, rounds: int, rivals: Any = UNIFORM, values: Any = UNIFORM
) -> Market:
    """One bidder against outside bids."""
    return Market(
        bidders=[bidder], mechanism=mechanism, values=values, rounds=rounds, competing_bids=rivals
    )


def market(learner: Bidder, instance: Instance, rounds: int, seed: int = 0) -> Market:
    """A market that reveals no more than the learner needs.

    - `"uniform"`: her values and the rival bids are independent and uniform on [0, 1].
    - `"descending"`: `Descending` values, against rival bids from a `NormalMixture`.
    - `"curved"`: uniform values v, against 0.3v + 0.1 + 0.1 sin 6v ± 0.02, both drawn from `seed`.
    """
    values: Any
    rivals: Any
    if instance == "uniform":
        values = rivals = UNIFORM
    elif instance == "descending":
        values, rivals = Descending(rounds=rounds), NormalMixture()
    elif instance == "curved":
        values, rivals = curved(rounds, seed)
        values = values[:, None]
    else:
        raise InputError(unknown("instance", instance, get_args(Instance)))
    return alone(learner, FirstPrice(), rounds, rivals, values).replace(feedback=learner.feedback)


def regret(learner: Bidder, instance: Instance, rounds: int, seeds: int) -> float:
    """Her mean pseudo-regret against the stochastic oracle, over this many seeds.

    On `"curved"`, where rival bids depend on her value, it is her regret against the best
    1-Lipschitz function in hindsight.
    """
    total = 0.0

    def watch(seen: Bids) -> None:
        nonlocal total
        total += _oracle(instance).regret(seen.values, seen.bids)

    for seed in range(seeds):
        simulation = market(learner, instance, rounds, seed).start(seed)
        if instance == "curved":
            total += _best_on_curved(rounds, seed).lower - simulation.finish().utility[0]
        else:
            simulation.watch(watch)
            simulation.finish()
    return float(total / seeds)


def plot_regrets(
    ax: Axes, learners: Learners, instance: Instance, horizons: Sequence[int], seeds: int
) -> dict[str, float]:
    """Draw regret against horizon, and return the slope of each least-squares line in log-log."""
    regrets = {
        name: [regret(learner, instance, rounds, seeds) for rounds in horizons]
        for name, learner in learners.items()
    }
    return plot_growth(ax, horizons, regrets)


def growth(horizons: Any, amounts: Any) -> float:
    """The exponent of the power of the horizon that fits the amounts best."""
    return float(np.polyfit(np.log(horizons), np.log(amounts), 1)[0])


def plot_growth(ax: Axes, horizons: Sequence[int], regrets: Mapping[str, Any]) -> dict[str, float]:
    """Draw each learner's regrets at these horizons, and return their `growth`."""
    slopes = {name: growth(horizons, each) for name, each in regrets.items()}
    for marker, (name, slope) in zip(style.MARKERS, slopes.items(), strict=False):
        label = f"{name}: {slope:.2f}"
        ax.loglog(horizons, regrets[name], marker=marker, markersize=4, label=label)
    ax.set_xticks(horizons)
    ax.set_xticks([], minor=True)
    style.count_ticks(ax.xaxis)
    ax.legend(title="fitted slope", fontsize=8, title_fontsize=8, frameon=False)
    return slopes


def plot_bid_functions(ax: Axes, learners: Learners, rounds: int) -> dict[str, float]:
    """Draw what each learned on `"curved"`, and return her share of the best function's surplus."""
    best, values, shares = _best_on_curved(rounds, 0), np.linspace(0.005, 1, 200), {}
    met, rivals = curved(rounds, 0)
    ax.scatter(met[:3000], rivals[:3000], s=2, color="#CCCCCC", label="rival bids")
    ax.plot(values, best.bid(values), color="black", linewidth=1, label="best Lipschitz")
    for index, (name, learner) in enumerate(learners.items()):
        simulation = market(learner, "curved", rounds).start()
        shares[name] = float(simulation.finish().utility[0] / best.lower)
        bids, label = simulation.state(0).bid_function(values), f"{name}: {shares[name]:.0%}"
        ax.plot(values, bids, ".", markersize=3, color=style.colour(index), label=label)
    style.legend(style.label(ax, "Learned bids, and shares of the best surplus", "value", "bid"))
    return shares


def plot_roi(
    ax: Axes, bidders: Learners, budgets: Sequence[float], rounds: int
) -> dict[str, Floats]:
    """Draw and return the value a round at each budget a round, with the best mixture's.

    Values are uniform on [0, 1], the rival always bids ½, and the ROI target is 1. A bidder who
    misses that target scores NaN.
    """
    values = (np.arange(4096) + 0.5) / 4096
    best = [best_mixture(values, 0.5, each * len(values), steps=512).upper for each in budgets]
    earned = {"best mixture": np.array(best) / len(values)}
    ax.plot(budgets, earned["best mixture"], color="black", linewidth=1, label="best mixture")
    # The linear rule θv wins (1 − 1 / 4θ²) / 2 and pays θ times that. The ROI target needs θ ≤ 1.
    slopes = np.minimum(np.add(budgets, np.hypot(budgets, 0.5)), 1)
    earned["best linear rule"] = (1 - 1 / (4 * slopes**2)) / 2
    ax.plot(budgets, earned["best linear rule"], "--", color=style.GREY, label="best linear rule")
    for marker, (name, bidder) in zip(style.MARKERS, bidders.items(), strict=False):
        budgeted = [bidder.replace(budget_per_round=budget) for budget in budgets]
        runs = [alone(each, FirstPrice(), rounds, 0.5).run() for each in budgeted]
        earned[name] = np.array(
            [np.nan if r.roi_violation[0] else r.welfare / rounds for r in runs]
        )
        ax.plot(budgets, earned[name], marker, markersize=5, label=name)
    style.legend(style.label(ax, "Value under an ROI target", "budget a round", "value a round"))
    return earned


def curved(rounds: int, seed: int) -> tuple[Floats, Floats]:
    """The values and the rival bids of that instance."""
    values, noise = np.random.default_rng(seed).random((2, rounds))
    return values, 0.3 * values + 0.1 + 0.1 * np.sin(6 * values) + 0.04 * (noise - 0.5)


@functools.lru_cache(maxsize=64)
def _best_on_curved(rounds: int, seed: int) -> BestFunction:
    return best_lipschitz(*curved(rounds, seed))


@functools.cache
def _oracle(instance: Instance) -> StochasticOracle:
    evenly = np.arange(1, 2**16 + 1) / 2**16
    return StochasticOracle(evenly if instance == "uniform" else NormalMixture())
