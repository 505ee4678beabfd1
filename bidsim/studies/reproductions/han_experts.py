"""Han et al.: a good expert, chaining over a cover, and the limit of monotone feedback.

These are results about learning with experts and bandits, so they are simulated here as such, and
outside the market. ChEW and Hedge over a cover need exponentially many experts, which is why the
bidder that we ship is SEW.
"""

import itertools
import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from bidsim.agents import SEW
from bidsim.mechanisms.first_price import FirstPrice
from bidsim.protocol.plugin import Floats, Ints
from bidsim.studies.figures import style
from bidsim.studies.learning import alone, curved, growth
from bidsim.studies.reproductions import Claim, Findings
from bidsim.studies.reproductions._shared import MARGIN

DEPTH = 3  # the cover has 2³ cells of values, and 2³ bids
HORIZONS = (256, 1_024, 4_096)


def reproduce() -> Findings:
    figure, (good, chaining, monotone) = style.figure(1, 3, size=(14, 3.6))
    claims = [_good_expert(good), *_chaining(chaining), _monotone_feedback(monotone)]
    for ax in (good, chaining, monotone):
        ax.legend(frameon=False, fontsize=9)
    return Findings(claims, figure)


def hedge(rewards: Floats, rates: Any) -> Floats:
    """Each round's expected reward under exponential weights, for rounds × experts."""
    scores = (rewards.cumsum(axis=0) - rewards) * np.reshape(rates, (-1, 1))
    weights = np.exp(scores - scores.max(axis=1, keepdims=True))
    return np.asarray((weights * rewards).sum(axis=1) / weights.sum(axis=1))


def good_expert_rates(rounds: int, experts: int, delta: float) -> Floats:
    return np.minimum(0.25, np.sqrt(math.log(experts) / (np.arange(1, rounds + 1) * delta)))


def _good_expert(ax: Axes) -> Claim:
    """One expert always earns 1 − Δ. The others earn 1 with a chance of 1 − Δ − gap, or else 0."""
    rounds, experts, deltas = 20_000, 16, (1 / 256, 1 / 64, 1 / 16, 1 / 4)
    draws, worst = np.random.default_rng(0).random((rounds, experts)), np.zeros((2, len(deltas)))
    for (k, delta), gap in itertools.product(enumerate(deltas), (0, 1 / 256, 1 / 64, 1 / 16)):
        rewards = (draws < 1 - delta - gap).astype(float)
        rewards[:, 0] = 1 - delta
        for side, known in enumerate((delta, 1.0)):
            earned = hedge(rewards, good_expert_rates(rounds, experts, known)).sum()
            worst[side, k] = max(worst[side, k], rewards.sum(axis=0).max() - earned)
    ax.loglog(deltas, worst[0], "o-", label="a rate that uses Δ")
    ax.loglog(deltas, worst[1], "s-", label="the usual rate")
    style.label(ax, "A Δ-good expert", "Δ", "the worst regret")
    control = "the usual rate, which ignores Δ", growth(deltas, worst[1])
    text = "With a Δ-good expert regret is √(TΔ ln K): the exponent of Δ"
    return Claim.near(text, growth(deltas, worst[0]), 0.5, MARGIN, control)


def cover(depth: int) -> Ints:
    """The step functions on 2^depth cells, of 1 to 2^depth steps of bid, that move by at most 1."""
    size = 2**depth
    moves = np.array([(0, *each) for each in itertools.product((-1, 0, 1), repeat=size - 1)])
    paths = np.arange(1, size + 1)[:, None, None] + moves.cumsum(axis=1)
    return np.asarray(paths[(paths.min(axis=2) >= 1) & (paths.max(axis=2) <= size)])


def rewards_of(functions: Ints, values: Floats, rivals: Floats) -> Floats:
    """Rounds × functions: the surplus of each, with her bid capped at her value."""
    size = functions.shape[1]
    bids = np.arange(size + 1) / size
    by_bid = np.maximum(values[:, None] - bids, 0) * (bids >= rivals[:, None])
    return np.take_along_axis(by_bid, functions.T[(values * size).astype(int)], axis=1)


def chew(functions: Ints, values: Floats, rivals: Floats, depth: int = 0) -> Floats:
    """Each round's expected surplus of chained exponential weighting over these functions.

    A node's children are the groups of functions that agree once rounded up to the next depth. Its
    good expert bids the highest of them all, which is within Δ of any.
    """
    if len(functions) == 1:
        return rewards_of(functions, values, rivals)[:, 0]
    width = functions.shape[1] >> depth + 1
    coarse = -(-functions.reshape(len(functions), -1, width).max(axis=2) // width)
    groups = np.unique(coarse, axis=0, return_inverse=True)[1].ravel()
    children = [chew(functions[groups == k], values, rivals, depth + 1) for k in np.unique(groups)]
    highest = rewards_of(functions.max(axis=0)[None], values, rivals)
    rates = good_expert_rates(len(values), len(children) + 1, min(2.0 ** (1 - depth), 1))
    return hedge(np.column_stack([*children, highest]), rates)


def _chaining(ax: Axes) -> list[Claim]:
    functions, rounds = cover(DEPTH), HORIZONS[-1]
    values, rivals = curved(rounds, 0)
    # To save memory, the functions that bid more than any rival ever does are left out.
    functions = functions[functions.max(axis=1) <= math.ceil(rivals.max() * 2**DEPTH)]
    rewards = rewards_of(functions, values, rivals)
    best = rewards.cumsum(axis=0).max(axis=1)[np.subtract(HORIZONS, 1)]
    rates = np.sqrt(8 * math.log(len(functions)) / np.arange(1, rounds + 1))
    sew = SEW(levels=DEPTH - 1, theory=True, max_value=1)
    trace = alone(sew, FirstPrice(), rounds, rivals, values[:, None]).run(trace="full").trace
    totals = {
        "Hedge over the cover": hedge(rewards, rates).cumsum(),
        "ChEW": chew(functions, values, rivals).cumsum(),
        "SEW": (trace.value - trace.spend)[:, 0],
        "a random function of the cover": rewards.mean(axis=1).cumsum(),
    }
    slopes = {}
    for name, total in totals.items():
        regrets = best - total[np.subtract(HORIZONS, 1)]
        slopes[name] = growth(HORIZONS, regrets)
        ax.loglog(HORIZONS, regrets, "o-", label=name)
    style.label(
        ax, f"A cover of {len(functions):,} functions", "rounds T", "regret against its best"
    )
    ax.set_xticks(HORIZONS, [f"{each:,}" for each in HORIZONS])
    ax.set_xticks([], minor=True)
    control = slopes.popitem()
    return [
        Claim.at_most(
            f"{name}: regret √T on a fixed cover, by its slope", slope, 0.5 + MARGIN, control
        )
        for name, slope in slopes.items()
    ]


def elimination_regret(rounds: int, descending: bool, seed: int) -> float:
    """MSE's regret on the lower bound's bandit, where an action reveals all the higher ones.

    Each of T^(1/3) contexts has its own pair of actions, and lower contexts have lower pairs. The
    upper action of a pair is better by 3 / T^(1/3). She plays the lower until it is ruled out, and
    learns about a pair in every round whose context is no higher.
    """
    rng, count = np.random.default_rng([rounds, seed]), round(rounds ** (1 / 3))
    contexts, gap = count - 1 - np.arange(rounds) * count // rounds, 3 / count
    contexts = contexts if descending else rng.permutation(contexts)
    regret = 0.0
    for context in range(count):
        own = contexts[contexts <= context] == context
        own = own[: np.flatnonzero(own)[-1] + 1]
        leads = (rng.random((2, len(own))) < [[0.5 + gap], [0.5]]).cumsum(axis=1)
        ruled_out = leads[0] - leads[1] > 2 * np.sqrt(np.arange(1, len(own) + 1))
        regret += gap * own[: ruled_out.argmax() if ruled_out.any() else None].sum()
    return regret


def _monotone_feedback(ax: Axes) -> Claim:
    horizons = [count**3 for count in (16, 24, 36, 54)]
    descending, shuffled = (
        [np.mean([elimination_regret(t, order, seed) for seed in range(10)]) for t in horizons]
        for order in (True, False)
    )
    ax.loglog(horizons, descending, "o-", label="descending contexts")
    ax.loglog(horizons, shuffled, "s-", label="the same, shuffled")
    style.label(ax, "MSE under monotone feedback", "rounds T", "regret")
    text = "Descending contexts cost MSE a regret of T^(2/3), by its slope"
    control = "the same contexts in random order", growth(horizons, shuffled)
    return Claim.near(text, growth(horizons, descending), 2 / 3, MARGIN, control).noting(
        "The bound is for general bandits. In an auction, IS-UCB escapes it."
    )
