"""Liquid welfare guarantees for no-regret learning in budgeted auctions (Fikioris and Tardos)."""

import numpy as np
from matplotlib.axes import Axes

from bidsim.agents.competitive import CompetitiveLearner
from bidsim.market.metrics.guarantees.bounds import poa_bound
from bidsim.mechanisms.first_price import FirstPrice
from bidsim.scenarios.scenario import load
from bidsim.studies.figures import style
from bidsim.studies.reproductions import Claim, Findings
from bidsim.studies.reproductions._shared import alone, random_market

THETA, ROUNDS = 1 / 64, 1024


def reproduce() -> Findings:
    figure, (first, second) = style.figure(1, 2)
    claims = [*_bounds(first), *_hard(first), *_markets(first), *_learner(), *_second_price(second)]
    first.legend(frameon=False, fontsize=9)
    return Findings(claims, figure)


def _bounds(ax: Axes) -> list[Claim]:
    gammas = np.linspace(1, 5, 81)
    ax.plot(gammas, [poa_bound(each) for each in gammas], color="black", label="upper bound")
    ax.plot(gammas, np.maximum(gammas, 2), "--", color=style.GREY, label="lower bound")
    style.label(ax, "First price", "measured γ", "PoA")
    return [
        Claim.near("The bound on the PoA at γ = 1", poa_bound(1), 2.41, 0.005),
        Claim.near("The same with submodular values", poa_bound(1, True), 2.62, 0.005),
        Claim.near("It nears γ + 1/2: at γ = 100", poa_bound(100), 100.5, 0.01),
    ]


def _hard(ax: Axes) -> list[Claim]:
    changes = {"values.value": [1, THETA], "bidders.0.budget": THETA * ROUNDS}
    two = load("hard_poa_two").with_changes(changes | {"bidders.0.bids": [THETA]}).run()
    points = [(two.audit().attrs["gamma"], two.poa)]
    for gamma in (2, 4):
        starts = {"bidders.alice.starts": [0, ROUNDS // gamma]}
        run = load("hard_poa_gamma").with_changes(starts).run()
        points.append((run.audit().gamma[0], run.poa))
    ax.plot(*zip(*points, strict=True), "*", color=style.RED, markersize=12, label="hard instances")
    return [
        Claim.near("Alice and Bob have no regret: their γ", points[0][0], 1),
        Claim.near("Yet their PoA is 2 − θ, at θ = 1/64", points[0][1], 2 - THETA, 1e-5),
        Claim.near("A bidder who takes a quarter of her wins: her γ", points[2][0], 4),
        Claim.near("The PoA is then γ / (1 + θ(γ − 1))", points[2][1], 4 / (1 + 3 * THETA), 1e-5),
    ]


def _markets(ax: Axes) -> list[Claim]:
    learner = CompetitiveLearner(theory=True)
    runs = [random_market(learner, FirstPrice(), 20_000, seed).run(seed) for seed in range(12)]
    audits = [run.audit() for run in runs]
    gammas, poas = [each.attrs["gamma"] for each in audits], [run.poa for run in runs]
    ax.plot(gammas, poas, "o", color=style.BLUE, label="markets of learners")
    worst = max(poa / poa_bound(gamma) for poa, gamma in zip(poas, gammas, strict=True))
    promise = max(
        float((audit.gamma * run.budgets / run.rounds).max())
        for run, audit in zip(runs, audits, strict=True)
    )
    return [
        Claim.at_most(
            "Learners are T/B-competitive: the largest γ × B/T in 12 markets", promise, 1
        ),
        Claim.at_most("Their PoA is within the bound at their γ: the largest ratio", worst, 1),
    ]


def _learner() -> list[Claim]:
    """Against uniform rivals λ earns λ(1 − λ)/3 a round and spends λ²/3, so ρ = 1/48 allows 1/4."""
    rounds, learner = 100_000, CompetitiveLearner(budget_per_round=1 / 48, theory=True)
    row = alone(learner, FirstPrice(), rounds, 1).audit().iloc[0]
    return [
        Claim.near(
            "Uniform rivals, ρ = 1/48: the best multiplier", row.utility_multiplier, 0.25, 0.005
        ),
        Claim.near("The learner nears its utility of 1/16", row.utility / rounds, 1 / 16, 0.003),
    ]


def _second_price(ax: Axes) -> list[Claim]:
    scenario, budgets = load("hard_second_price"), [512, 128, 32, 8]
    runs = [scenario.with_changes({"bidders.alice.budget": each}).run() for each in budgets]
    regret = max(float(run.audit().knapsack_regret.max()) for run in runs)
    ax.loglog(np.array(budgets) / ROUNDS, [run.poa for run in runs], "*-", color=style.RED)
    style.label(ax, "Second price, with no regret", "Alice's budget per round", "PoA")
    return [
        Claim.near("At second price, bidders with no regret: the largest", regret, 0),
        Claim.near("Yet the PoA is T/B, without bound: at B = T/128", runs[-1].poa, 128, 1e-3),
    ]
