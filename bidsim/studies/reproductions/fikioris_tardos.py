"""Liquid welfare guarantees for no-regret learning in budgeted auctions (Fikioris and Tardos)."""

import numpy as np
from matplotlib.axes import Axes

from bidsim.agents.competitive import CompetitiveLearner
from bidsim.agents.valuations import Concave
from bidsim.market.metrics.guarantees.bounds import poa_bound
from bidsim.market.run import Run
from bidsim.market.values import Constant
from bidsim.mechanisms.first_price import FirstPrice
from bidsim.protocol.bidder import Bidder
from bidsim.scenarios.scenario import load
from bidsim.studies.figures import style
from bidsim.studies.learning import alone
from bidsim.studies.reproductions import Claim, Findings
from bidsim.studies.reproductions._rules import RANDOM, SHADING
from bidsim.studies.reproductions._shared import poor_and_rich, random_market

THETA, ROUNDS = 1 / 64, 1024
LEARNER = CompetitiveLearner(theory=True)
WEAK = "A weak bound: only bidders who leave much on the table come near it."


def reproduce() -> Findings:
    figure, (first, second) = style.figure(1, 2)
    claims = [
        *_bounds(first),
        *_hard(first),
        *_markets(first),
        _submodular(),
        *_learner(),
        *_second_price(second),
    ]
    first.legend(frameon=False, fontsize=9)
    return Findings(claims, figure)


def _bounds(ax: Axes) -> list[Claim]:
    gammas = np.linspace(1, 5, 81)
    ax.plot(gammas, [poa_bound(each) for each in gammas], color="black", label="upper bound")
    ax.plot(gammas, np.maximum(gammas, 2), "--", color=style.GREY, label="lower bound")
    style.label(ax, "First price", "measured γ", "PoA")
    return [
        Claim.near("The bound on the PoA at γ = 1", poa_bound(1), 2.41, 0.005).formula(),
        Claim.near("The same with submodular values", poa_bound(1, True), 2.62, 0.005).formula(),
        Claim.near("It nears γ + 1/2: at γ = 100", poa_bound(100), 100.5, 0.01).formula(),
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


def _runs(bidder: Bidder) -> list[Run]:
    """Six random markets, and one where shading does harm."""
    runs = [random_market(bidder, FirstPrice(), 20_000, seed).run(seed) for seed in range(6)]
    return [*runs, poor_and_rich(bidder, FirstPrice(), 0.05).run()]


def _against_a_dear_rival(bidder: Bidder) -> float:
    """Her γ × B/T with a value of 1, against a bid of 0.7, with half a unit to spend a round."""
    market = alone(bidder.replace(budget_per_round=0.5), FirstPrice(), 20_000, 0.7, Constant())
    return float(market.run().audit().gamma[0] * 0.5)


def _markets(ax: Axes) -> list[Claim]:
    runs = _runs(LEARNER)
    audits, poas = [run.audit() for run in runs], [run.poa for run in runs]
    gammas = [each.attrs["gamma"] for each in audits]
    ax.plot(gammas[:-1], poas[:-1], "o", color=style.BLUE, label="markets of learners")
    pairs = list(zip(runs, audits, strict=True))[:-1]
    promises = [(audit.gamma * run.budgets / run.rounds).max() for run, audit in pairs]
    ratio = max(run.poa / poa_bound(audit.attrs["gamma"]) for run, audit in pairs)
    second = load("hard_second_price").run()
    return [
        Claim.at_most(
            "Learners are T/B-competitive: the largest γ × B/T in 7 markets",
            max(*promises, _against_a_dear_rival(LEARNER)),
            1,
            (RANDOM[0], _against_a_dear_rival(RANDOM[1])),
        ),
        Claim.at_most(
            "At first price the PoA is within the bound at the measured γ: the largest ratio",
            ratio,
            1,
            ("no regret at second price", second.poa / poa_bound(second.audit().attrs["gamma"])),
        ).noting("The theorem is about the auction, and holds for any bidders at their own γ."),
        Claim.at_most(
            "Learners even keep the bound for γ = 1: the largest PoA in 7 markets",
            max(poas),
            poa_bound(1),
            (SHADING[0], max(run.poa for run in _runs(SHADING[1]))),
        ).noting(WEAK),
    ]


def _submodular() -> Claim:
    learner, control = (
        poor_and_rich(rule.replace(valuation=Concave(scale=5000)), FirstPrice(), 0.05).run().poa
        for rule in (LEARNER, SHADING[1])
    )
    text = "With concave values, learners keep the submodular bound for γ = 1: their PoA"
    return Claim.at_most(text, learner, poa_bound(1, True), (SHADING[0], control)).noting(WEAK)


def _learner() -> list[Claim]:
    """Against uniform rivals λ earns λ(1 − λ)/3 a round and spends λ²/3, so ρ = 1/48 allows 1/4."""
    run, other = (
        alone(rule.replace(budget_per_round=1 / 48), FirstPrice(), 100_000).run(1)
        for rule in (LEARNER, RANDOM[1])
    )
    row, control = run.audit().iloc[0], (RANDOM[0], other.utility[0] / other.rounds)
    return [
        Claim.near(
            "Uniform rivals, ρ = 1/48: the best multiplier", row.utility_multiplier, 0.25, 0.005
        ),
        Claim.near(
            "The learner nears its utility of 1/16",
            row.utility / run.rounds,
            1 / 16,
            0.003,
            control,
        ),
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
