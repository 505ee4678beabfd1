"""Han et al.: how fast first-price regret grows under each kind of feedback.

The talk's table gives the optimal exponents: ⅔ with win/loss feedback (¾ against adversarial
rivals), and ½ with censored or full feedback. It omits logarithms, and at these horizons each
factor of ln T adds 0.10 to a slope. So every learner is held to the slope of her theorem's whole
bound, fitted over the same horizons; where that hides its logarithms in Õ, one is counted. The
bounds are worst cases, so a slope may be lower. The learners have their default constants, and
single-stage IS-UCB and mirrored MSE borrow the theorems of their proved forms.
"""

from fractions import Fraction
from typing import NamedTuple

import numpy as np

from bidsim.agents import EXP3CL, ISUCB, MSE, SEW, UCBCL, ExploreThenCommit, LinearShading
from bidsim.protocol.bidder import Bidder
from bidsim.studies import learning
from bidsim.studies.figures import style
from bidsim.studies.reproductions import Claim, Findings
from bidsim.studies.reproductions._shared import growth

HORIZONS, SEEDS = (3_000, 10_000, 30_000, 100_000), 5


class Bound(NamedTuple):
    """A regret of the order T^`rate` × (ln T)^`logarithms`."""

    rate: str
    logarithms: int

    def slope(self) -> float:
        return float(Fraction(self.rate)) + self.logarithms * growth(HORIZONS, np.log(HORIZONS))

    def __str__(self) -> str:
        return f"T^({self.rate})" + ("", " ln T", " ln² T", " ln³ T")[self.logarithms]


LEARNERS: dict[str, tuple[Bidder, Bound | None]] = {
    "UCB-CL": (UCBCL(), Bound("2/3", 1)),
    "EXP3-CL": (EXP3CL(), Bound("3/4", 1)),
    "explore-then-commit": (ExploreThenCommit(), Bound("2/3", 0)),
    "MSE": (MSE(), Bound("1/2", 2)),
    "MSE, own price": (MSE(mirror=True), Bound("1/2", 2)),
    "IS-UCB": (ISUCB(), Bound("1/2", 3)),
    "IS-UCB, multi-stage": (ISUCB(multi_stage=True), Bound("1/2", 3)),
    "MSE, no theorem": (MSE(), None),  # hers needs exchangeable values
    "SEW": (SEW(), Bound("1/2", 1)),
    "linear shading": (LinearShading(), None),
}
CENSORED = ["explore-then-commit", "MSE", "MSE, own price", "IS-UCB", "IS-UCB, multi-stage"]
PANELS: list[tuple[str, learning.Instance, list[str]]] = [
    ("Win/loss: optimal slope ⅔, or ¾ if adversarial", "uniform", ["UCB-CL", "EXP3-CL"]),
    ("Censored: optimal slope ½", "uniform", CENSORED),
    ("Full: optimal slope ½", "uniform", ["SEW"]),
    ("Win/loss, descending values", "descending", ["UCB-CL"]),
    ("Censored, descending values", "descending", ["MSE, no theorem", "IS-UCB"]),
    ("Full, rivals who follow the value", "curved", ["SEW", "linear shading"]),
]


def reproduce() -> Findings:
    figure, axes = style.figure(2, 3, (13, 7.5), sharey=True)
    claims = []
    for ax, (title, instance, names) in zip(axes.flat, PANELS, strict=True):
        learners = {name: LEARNERS[name][0] for name in names}
        slopes = learning.plot_regrets(ax, learners, instance, HORIZONS, SEEDS)
        rival = "best Lipschitz function" if instance == "curved" else "stochastic oracle"
        style.label(ax, title, "rounds T", f"regret against the {rival}")
        ax.tick_params(labelleft=True)
        for name in names:
            if bound := LEARNERS[name][1]:
                claim = f"{name}, {instance}: slope ≤ that of {bound}"
                claims.append(Claim.at_most(claim, slopes[name], bound.slope()))
    claim = "linear shading, curved: slope that of T"
    return Findings([*claims, Claim.near(claim, slopes["linear shading"], 1, 0.05)], figure)
