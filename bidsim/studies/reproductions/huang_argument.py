"""Guo, Huang, Tang and Zhang: why samples suffice, by Hellinger distance and monotonicity."""

from collections.abc import Callable, Sequence

import numpy as np
from matplotlib.axes import Axes

from bidsim.mechanisms.myerson import Myerson
from bidsim.mechanisms.samples import (
    Discrete,
    hellinger,
    optimal_thresholds,
    pandora_utility,
    product_empirical,
    stopping_value,
    weitzman_indices,
)
from bidsim.studies.figures import style
from bidsim.studies.reproductions import Claim, Findings

SUPPORT, COST = np.arange(1.0, 7) / 8, 0.05

Product = Sequence[Discrete]
# What the policy that is optimal for one product earns under another.
PROBLEMS: dict[str, Callable[[Product, Product], float]] = {
    "Auctions": lambda design, truth: Myerson.from_distributions(design).expected_revenue(truth),
    "The prophet problem": lambda design, truth: stopping_value(optimal_thresholds(design), truth),
    "Pandora's problem": lambda design, truth: pandora_utility(
        weitzman_indices(design, COST), truth, COST
    ),
}


def reproduce() -> Findings:
    figure, (distance, monotone) = style.figure(1, 2)
    return Findings([*_hellinger(distance), *_monotonicity(monotone)], figure)


def _hellinger(ax: Axes) -> list[Claim]:
    """Five coordinates, each uniform on the six points."""
    rng, sizes, count = np.random.default_rng(0), np.array([300, 1_000, 3_000, 10_000]), 5
    truth, profiles = [Discrete(SUPPORT)] * count, len(SUPPORT) ** count
    product, joint, moved = np.zeros((3, len(sizes), 30))
    for k, trial in np.ndindex(product.shape):
        picks = rng.integers(len(SUPPORT), size=(sizes[k], count))
        empirical = product_empirical(SUPPORT[picks])
        product[k, trial] = hellinger(truth, empirical)
        rows = Discrete(picks @ len(SUPPORT) ** np.arange(count))
        joint[k, trial] = hellinger(Discrete(np.arange(profiles)), rows)
        revenues = [PROBLEMS["Auctions"](empirical, each) for each in (empirical, truth)]
        moved[k, trial] = abs(revenues[0] - revenues[1])
    predicted = count * (len(SUPPORT) - 1) / (8 * sizes)
    squares, joint_squares = (product**2).mean(axis=1), (joint**2).mean(axis=1)
    ax.loglog(sizes, squares, "o", label="product empirical")
    ax.loglog(sizes, joint_squares, "s", label="empirical of whole rows")
    ax.loglog(sizes, predicted, color=style.GREY, label="n (k − 1) / 8N")
    style.label(ax, "Distance from the truth", "samples N", "mean H²").legend()
    return [
        Claim.near(
            "The product empirical has H² = n (k − 1) / 8N: the ratio",
            (squares / predicted).mean(),
            1,
            0.1,
            ("the empirical distribution of whole rows", (joint_squares / predicted).mean()),
        ),
        Claim.at_most(
            "An auction's revenue moves by at most √2 H: the largest ratio",
            (moved / (np.sqrt(2) * product)).max(),
            1,
        ).noting("It holds for any policy whose value lies in [0, 1]."),
    ]


def _monotonicity(ax: Axes) -> list[Claim]:
    rng, cases = np.random.default_rng(1), []

    def product() -> list[Discrete]:
        return [Discrete(SUPPORT, masses) for masses in rng.dirichlet([0.3] * len(SUPPORT), 3)]

    for _ in range(200):
        low, unrelated = product(), product()
        values = SUPPORT.copy()
        values[rng.integers(len(SUPPORT) - 1)] += SUPPORT[0]  # one of them moves up to the next
        raised = Discrete(values, low[0].masses)
        cases.append((low, [raised, *low[1:]], unrelated))
    claims = []
    for place, (name, earned) in enumerate(PROBLEMS.items()):
        own = [earned(low, high) - earned(low, low) for low, high, _ in cases]
        others = [earned(other, high) - earned(other, low) for low, high, other in cases]
        for side, (label, gains) in enumerate(
            {"optimal": own, "designed for another": others}.items()
        ):
            spots = place + 0.4 * side + np.linspace(-0.35, -0.05, len(gains))
            ax.plot(spots, gains, ".", color=style.colour(side), label=None if place else label)
        text = f"{name}: the optimal policy never loses as values rise; its least gain in 200 cases"
        control = "a policy that is optimal for other distributions", min(others)
        claims.append(Claim.at_least(text, min(own), -1e-12, control))
    ax.axhline(0, color=style.GREY, linewidth=0.8)
    ax.set_xticks(range(len(PROBLEMS)), list(PROBLEMS))
    style.label(ax, "Strong monotonicity", y="gain when one distribution rises").legend()
    return claims
