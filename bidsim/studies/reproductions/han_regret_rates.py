"""Han et al.: how fast first-price regret grows under each kind of feedback.

The talk's table gives the optimal exponents: ⅔ with win/loss feedback (¾ against adversarial
rivals), and ½ with censored or full feedback. They are worst cases and omit logarithms, so a fitted
slope may be lower. At these horizons a factor of ln T adds 0.1 to a slope. Each learner is allowed
one, and MSE the two of its theorem. All have their default constants.
"""

from typing import NamedTuple

from bidsim.agents import EXP3CL, ISUCB, MSE, SEW, UCBCL, ExploreThenCommit, LinearShading
from bidsim.protocol.bidder import Bidder
from bidsim.studies import learning
from bidsim.studies.figures import style
from bidsim.studies.reproductions import Claim, Findings

HORIZONS, SEEDS, LOGARITHM = (3_000, 10_000, 30_000, 100_000), 5, 0.1


class Entry(NamedTuple):
    learner: Bidder
    rate: float  # the exponent of T in her regret bound
    logarithms: int = 1


WIN_LOSS = {"UCB-CL": Entry(UCBCL(), 2 / 3), "EXP3-CL": Entry(EXP3CL(), 3 / 4)}
CENSORED = {
    "explore-then-commit": Entry(ExploreThenCommit(), 2 / 3),
    "MSE": Entry(MSE(), 1 / 2, 2),
    "MSE, own price": Entry(MSE(mirror=True), 1 / 2, 2),
    "IS-UCB": Entry(ISUCB(), 1 / 2),
    "IS-UCB, multi-stage": Entry(ISUCB(multi_stage=True), 1 / 2),
}
FULL = {"SEW": Entry(SEW(), 1 / 2)}
# With adversarial values MSE keeps only the rate of general monotone feedback.
DESCENDING = {"MSE": Entry(MSE(), 2 / 3), "IS-UCB": CENSORED["IS-UCB"]}
PANELS: list[tuple[str, learning.Instance, dict[str, Entry]]] = [
    ("Win/loss: optimal slope ⅔, or ¾ if adversarial", "uniform", WIN_LOSS),
    ("Censored: optimal slope ½", "uniform", CENSORED),
    ("Full: optimal slope ½", "uniform", FULL),
    ("Win/loss, descending values", "descending", {"UCB-CL": WIN_LOSS["UCB-CL"]}),
    ("Censored, descending values", "descending", DESCENDING),
    ("Full, rivals who follow the value", "curved", FULL),
]


def reproduce() -> Findings:
    figure, axes = style.figure(2, 3, (13, 7.5), sharex=True, sharey=True)
    claims = []
    for ax, (title, instance, entries) in zip(axes.flat, PANELS, strict=True):
        learners = {name: entry.learner for name, entry in entries.items()}
        baseline = {"linear shading": LinearShading()} if instance == "curved" else {}
        slopes = learning.plot_regrets(ax, learners | baseline, instance, HORIZONS, SEEDS)
        style.label(ax, title, "rounds", "regret").label_outer()
        for name, entry in entries.items():
            claim = f"Slope of {name} on {instance} input (rate {entry.rate:.2f})"
            bound = entry.rate + entry.logarithms * LOGARITHM
            claims.append(Claim.at_most(claim, slopes[name], bound))
        for name in baseline:
            claims.append(Claim.near(f"Slope of {name} on {instance} input", slopes[name], 1, 0.05))
    return Findings(claims, figure)
