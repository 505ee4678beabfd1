"""Han et al.: how fast first-price regret grows under each kind of feedback.

The talk's table gives the optimal exponents: ⅔ with win/loss feedback (¾ against adversarial
rivals), and ½ with censored or full feedback. A fitted slope may exceed its exponent by 1/12. That
is stricter than the theorems, whose logarithms would each allow 0.10 at these horizons, and so let
a T^(2/3) learner pass for a √T one. The learners have their default constants.
"""

from fractions import Fraction

import numpy as np
from matplotlib.axes import Axes

from bidsim.agents import EXP3CL, ISUCB, MSE, SEW, UCBCL, ExploreThenCommit, LinearShading
from bidsim.market.market import Market
from bidsim.market.metrics.bid_functions import best_lipschitz
from bidsim.mechanisms.first_price import FirstPrice
from bidsim.protocol.bidder import Bidder
from bidsim.protocol.plugin import Floats
from bidsim.studies import learning
from bidsim.studies.figures import style
from bidsim.studies.reproductions import Claim, Findings
from bidsim.studies.reproductions._rules import RANDOM, Adversary
from bidsim.studies.reproductions._shared import MARGIN

HORIZONS, SEEDS = (3_000, 10_000, 30_000, 100_000), 4
LEARNERS: dict[str, Bidder] = {
    "UCB-CL": UCBCL(),
    "EXP3-CL": EXP3CL(),
    "explore-then-commit": ExploreThenCommit(),
    "MSE": MSE(),
    "MSE, own price": MSE(mirror=True),
    "IS-UCB": ISUCB(),
    "IS-UCB, multi-stage": ISUCB(multi_stage=True),
    "SEW": SEW(),
    "linear shading": LinearShading(),
    "random": RANDOM[1],
}
CENSORED = ["explore-then-commit", "MSE", "MSE, own price", "IS-UCB", "IS-UCB, multi-stage"]
PANELS: list[tuple[str, learning.Instance, list[str]]] = [
    ("Win/loss: optimal slope ⅔", "uniform", ["UCB-CL", "EXP3-CL", "random"]),
    ("Censored: optimal slope ½", "uniform", CENSORED),
    ("Full: optimal slope ½", "uniform", ["SEW"]),
    ("Descending values", "descending", ["explore-then-commit", "UCB-CL", "IS-UCB", "random"]),
    ("Full, rivals who follow the value", "curved", ["SEW", "linear shading"]),
]
# The instance, the learner, her exponent, and the control.
RATES = [
    ("uniform", "UCB-CL", "2/3", "random"),
    ("uniform", "EXP3-CL", "3/4", "random"),
    ("uniform", "explore-then-commit", "2/3", "random"),
    ("uniform", "MSE", "1/2", "UCB-CL"),
    ("uniform", "MSE, own price", "1/2", "UCB-CL"),
    ("uniform", "IS-UCB", "1/2", "UCB-CL"),
    ("uniform", "IS-UCB, multi-stage", "1/2", "UCB-CL"),
    ("uniform", "SEW", "1/2", "UCB-CL"),
    ("descending", "UCB-CL", "2/3", "random"),
    ("descending", "IS-UCB", "1/2", "explore-then-commit"),
    ("curved", "SEW", "1/2", "linear shading"),
    ("adversary", "SEW", "1/2", "IS-UCB"),
    ("adversary", "EXP3-CL, no cross-learning", "3/4", "UCB-CL"),
]
KNOWN_MISSES = {
    "MSE, own price": "Her regret / √T is still rising at these horizons.",
}


def reproduce() -> Findings:
    figure, axes = style.figure(2, 3, (13, 7.5), sharey=True)
    slopes: dict[str, dict[str, float]] = {"adversary": _adversary(axes.flat[-1])}
    for ax, (title, instance, names) in zip(axes.flat, PANELS, strict=False):
        learners = {name: LEARNERS[name] for name in names}
        found = learning.plot_regrets(ax, learners, instance, HORIZONS, SEEDS)
        slopes[instance] = slopes.get(instance, {}) | found
        rival = "best Lipschitz function" if instance == "curved" else "stochastic oracle"
        style.label(ax, title, "rounds T", f"regret against the {rival}")
        ax.tick_params(labelleft=True)

    claims = []
    for where, name, rate, control in RATES:
        text, limit = f"{name}, {where}: regret T^({rate}), by its slope", Fraction(rate) + MARGIN
        claim = Claim.at_most(text, slopes[where][name], limit, (control, slopes[where][control]))
        claims.append(claim.noting(KNOWN_MISSES.get(name, ""), name in KNOWN_MISSES))
    uniform, curved = slopes["uniform"], slopes["curved"]
    separation = Claim.at_least(
        "Feedback matters: the best slope with win/loss, less the best with censored prices",
        min(uniform["UCB-CL"], uniform["EXP3-CL"]) - min(uniform[name] for name in CENSORED),
        MARGIN,
        ("explore-then-commit as the only censored one", uniform["UCB-CL"] - uniform[CENSORED[0]]),
    )
    text = "Linear shading, curved: regret T, by its slope"
    linear = Claim.near(text, curved["linear shading"], 1, 0.05, ("SEW", curved["SEW"]))
    return Findings([*claims, separation, linear], figure)


def adversarial_regret(learner: Bidder, rounds: int) -> float:
    """Against the best 1-Lipschitz function, on the bids with which an `Adversary` answered her."""
    values, answers = np.random.default_rng(0).random(rounds), list[Floats]()
    market = Market(
        bidders=[learner, Adversary()],
        mechanism=FirstPrice(ties="first"),
        values=np.column_stack([values, values]),
    )
    simulation = market.start()
    simulation.watch(lambda seen: answers.append(seen.bids[1::2].copy()))
    earned = simulation.finish().utility[0]
    return float(best_lipschitz(values, np.concatenate(answers), steps=2048).lower - earned)


def _adversary(ax: Axes) -> dict[str, float]:
    learners = {name: LEARNERS[name] for name in ("SEW", "IS-UCB", "UCB-CL")}
    learners["EXP3-CL, no cross-learning"] = EXP3CL(cross_learning=False)
    regrets = {name: [adversarial_regret(x, t) for t in HORIZONS] for name, x in learners.items()}
    style.label(ax, "An adversary who adapts", "rounds T", "regret against the best function")
    return learning.plot_growth(ax, HORIZONS, regrets)
