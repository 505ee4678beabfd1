"""Guo, Huang, Tang and Zhang: the prophet's ratios, and stopping rules learned from samples."""

import numpy as np
from matplotlib.axes import Axes

from bidsim.mechanisms.samples import (
    Discrete,
    optimal_thresholds,
    pandora_utility,
    product_empirical,
    prophet_value,
    single_threshold,
    stopping_value,
    weitzman_indices,
)
from bidsim.protocol.plugin import Floats
from bidsim.studies.figures import style
from bidsim.studies.learning import growth
from bidsim.studies.reproductions import Claim, Findings

KERTZ = 0.7454403  # 1 / β, where ∫₀¹ dy / (y (1 − ln y) + β − 1) = 1

_COST = 0.05  # of opening a box


def hardest_distribution(prizes: int) -> Discrete:
    """One under which, for many prizes, no rule gets more than `KERTZ` of the prophet's value.

    Let y be the chance that no prize beats the optimal threshold. In the worst case it falls over
    time at the rate s(y) = y (1 − ln y) + β − 1, and the threshold is ∫₀ʸ 1 / s². Above all
    thresholds lies a rare jackpot that adds 1 / β to the prophet's value.
    """
    y, rare = np.linspace(0, 1, 2001)[1:], 1e-6
    thresholds = np.cumsum((y * (1 - np.log(y)) + 1 / KERTZ - 1) ** -2.0) / len(y)
    masses = np.diff(y ** (1 / prizes), prepend=0) * (1 - rare / prizes)
    jackpot = thresholds[-1] + KERTZ / rare
    return Discrete(np.append(thresholds, jackpot), np.append(masses, rare / prizes))


def _ratios(prizes: list[Discrete]) -> Floats:
    """The shares of the prophet's value from optimal thresholds, a single one, and none."""
    rules = optimal_thresholds(prizes), single_threshold(prizes), 0.0
    return np.divide([stopping_value(rule, prizes) for rule in rules], prophet_value(prizes))


def _half(ax: Axes) -> list[Claim]:
    odds = np.geomspace(1, 1000, 13)
    tight = [_ratios([Discrete([1]), Discrete([0, k], [1 - 1 / k, 1 / k])])[0] for k in odds]
    ax.semilogx(odds, tight, marker="o", label="optimal thresholds")
    ax.axhline(0.5, color=style.GREY, linestyle="--", label="½")
    style.label(ax, "A sure 1, then k with chance 1 / k", "k", "share of the prophet's value")
    ax.legend()
    rng = np.random.default_rng(0)

    def irregular() -> Discrete:
        return Discrete(rng.lognormal(0, 2, 4), rng.dirichlet(np.full(4, 0.3)))

    least = np.min([_ratios([irregular() for _ in range(4)]) for _ in range(500)], axis=0)
    return [
        Claim.at_least(
            "One threshold gets half of the prophet, on 500 random cases",
            least[1],
            0.5,
            ("takes the first prize", least[2]),
        ),
        Claim.near("Against a long shot, no rule gets more than half", tight[-1], 0.5, 0.001),
    ]


def _alike(ax: Axes) -> list[Claim]:
    counts = (2, 3, 5, 10, 30, 100, 300, 1000)
    optimal, single, _ = np.transpose([_ratios([hardest_distribution(n)] * n) for n in counts])
    ax.semilogx(counts, optimal, marker="o", label="optimal thresholds")
    ax.semilogx(counts, single, marker="s", label="half the prophet's value for all")
    ax.axhline(KERTZ, color=style.GREY, linestyle="--", label="0.745")
    style.label(ax, "Prizes with one hard distribution", "prizes", "share of the prophet's value")
    ax.legend()
    return [
        Claim.at_least(
            "With one distribution, optimal thresholds get 0.745",
            optimal.min(),
            KERTZ,
            ("a single threshold", single.min()),
        ),
        Claim.near(
            "On the hardest distribution, with 1,000 prizes, no more", optimal[-1], KERTZ, 0.001
        ),
    ]


def _learning(ax: Axes, trials: int = 100) -> list[Claim]:
    rng, sizes, tops = np.random.default_rng(1), (10, 100, 1000), np.linspace(0.6, 1, 5)
    truth = [Discrete(np.arange(200) / 200 * top) for top in tops]

    def values(marginals: object) -> Floats:
        stopping = stopping_value(optimal_thresholds(marginals), truth)
        return np.array(
            [stopping, pandora_utility(weitzman_indices(marginals, _COST), truth, _COST)]
        )

    def losses(size: int, used: int) -> Floats:
        draws = rng.integers(200, size=(trials, size, len(tops))) / 200 * tops
        learned = [values(product_empirical(rows[:used])) for rows in draws]
        return np.asarray(values(truth) - np.mean(learned, axis=0))

    found = np.transpose([losses(size, size) for size in sizes])
    controls = np.transpose([losses(size, 10) for size in sizes])
    claims = []
    for name, loss, other in zip(("Prophet", "Pandora"), found, controls, strict=True):
        ax.loglog(sizes, loss, marker="o", label=name)
        text = f"{name}: the learned rule's loss falls at least as 1 / √N, by its slope"
        control = "learns from the first 10 samples", growth(sizes, other)
        claims.append(Claim.at_most(text, growth(sizes, loss), -0.5, control))
    style.label(ax, "Rules learned for five prizes", "samples N", "mean value lost").legend()
    return claims


def reproduce() -> Findings:
    figure, (half, alike, learning) = style.figure(1, 3, size=(13, 3.6))
    return Findings(_half(half) + _alike(alike) + _learning(learning), figure)
