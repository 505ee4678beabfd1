"""Pacing equilibria (Conitzer et al.) and the submodular welfare bound (Fikioris and Tardos)."""

import numpy as np

from bidsim.agents.bg_pacing import BGPacing
from bidsim.agents.competitive import CompetitiveLearner
from bidsim.agents.valuations import Concave
from bidsim.market.market import Market
from bidsim.market.metrics.equilibria.pacing import pacing_equilibrium
from bidsim.market.metrics.guarantees.bounds import poa_bound
from bidsim.market.run import Run
from bidsim.market.values import Constant, Uniform
from bidsim.market.values.targeting import Segments
from bidsim.mechanisms.first_price import FirstPrice
from bidsim.mechanisms.second_price import SecondPrice
from bidsim.protocol.bidder import Bidder
from bidsim.studies.figures import multipliers, style
from bidsim.studies.reproductions import Claim, Findings

ROUNDS = 100_000


def reproduce() -> Findings:
    # Each bidder is keen on one segment, and sets the price of the next bidder's.
    ring = Market(
        bidders=[BGPacing(budget_per_round=1 / 6)] * 3,
        mechanism=SecondPrice(),
        values=Constant(),
        rounds=ROUNDS,
        targeting=Segments(bidders={k: {k: 4, (k - 1) % 3: 1} for k in range(3)}),
    )
    runs = {
        "First price: they settle": ring.replace(mechanism=FirstPrice()).run(seed=1),
        "Second price: they cycle": ring.run(seed=1),
    }
    figure, axes = style.figure(1, 2)
    for ax, (title, run) in zip(axes, runs.items(), strict=True):
        multipliers(run, ax).set_title(f"{title} (dashed: equilibrium)", loc="left", fontsize=11)
        ax.axhline(run.equilibrium().multipliers.mean(), color="black", linestyle="--")
    return Findings([*_static(), *_dynamic(*runs.values()), _submodular()], figure)


def _static() -> list[Claim]:
    values, budgets = [[1, 0.2], [0.2, 1]], [0.5, 0.5]
    first, second = (pacing_equilibrium(values, budgets, m) for m in (FirstPrice(), SecondPrice()))
    # Either of two bidders with a budget of 1 may set the price that a rich third one pays.
    several = [[100, 1, 0], [1, 100, 0], [99, 99, 0], [100, 100, 100]], [1, 1, 100]
    best, worst = (pacing_equilibrium(*several, SecondPrice(), end) for end in ("best", "worst"))
    return [
        Claim.near("Two favourite goods: first-price revenue", first.revenue, 1, 1e-6),
        Claim.near("Two favourite goods: second-price revenue", second.revenue, 0.4, 1e-6),
        Claim.near("Second-price equilibria differ: best revenue", best.revenue, 102, 1e-4),
        Claim.near("Second-price equilibria differ: worst", worst.revenue, 2 + 200 / 101, 1e-4),
    ]


def _dynamic(first: Run, second: Run) -> list[Claim]:
    settled, cycling = (run.settling()["verdict"] for run in (first, second))
    return [
        Claim.near("Pacers in a ring who settle at first price", (settled == "settled").sum(), 3),
        Claim.at_most("Their distance from its equilibrium", first.equilibrium().distance, 0.02),
        Claim.near("The same pacers who cycle at second price", (cycling == "cycling").sum(), 3),
        Claim.at_least("Their distance from the nearest one", second.equilibrium().distance, 0.2),
    ]


def _submodular() -> Claim:
    bidders: list[Bidder] = [
        CompetitiveLearner(budget=budget, valuation=Concave(scale=2000))
        for budget in (500, 1000, 2000, 4000)
    ]
    run = Market(bidders=bidders, mechanism=FirstPrice(), values=Uniform(), rounds=20_000).run(1)
    gamma = max(1.0, float(np.max(run.audit()["gamma"])))
    claim = f"PoA with concave values, at the measured γ = {gamma:.2f}"
    return Claim.at_most(claim, run.poa, poa_bound(gamma, submodular=True))
