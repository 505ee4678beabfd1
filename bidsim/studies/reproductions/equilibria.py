"""Pacing equilibria (Conitzer et al.), and whether gradient pacers reach them."""

import numpy as np

from bidsim.agents.bg_pacing import BGPacing
from bidsim.market.market import Market
from bidsim.market.metrics.equilibria.pacing import pacing_equilibrium
from bidsim.market.metrics.optimum import offline_optimum
from bidsim.market.run import Run
from bidsim.market.values import Constant
from bidsim.market.values.targeting import Segments
from bidsim.mechanisms.first_price import FirstPrice
from bidsim.mechanisms.second_price import SecondPrice
from bidsim.studies.figures import multipliers, style
from bidsim.studies.reproductions import Claim, Findings

ROUNDS = 100_000


def reproduce() -> Findings:
    # Each bidder is keen on one segment, and sets the price of the next bidder's.
    ring = Market(
        bidders=[BGPacing(budget_per_round=1 / 6, step=6 / ROUNDS**0.5)] * 3,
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
    return Findings([*_static(), *_dynamic(*runs.values())], figure)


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
        Claim.at_least("Any equilibrium has half the optimum: least of 20", _least_share(), 0.5),
    ]


def _least_share() -> float:
    """Of the optimal liquid welfare, for the worst second-price equilibrium of small markets."""
    rng, shares = np.random.default_rng(0), []
    for _ in range(20):
        values, budgets = rng.lognormal(0, 1.5, (3, 3)), rng.lognormal(0, 1, 3)
        worst = pacing_equilibrium(values, budgets, SecondPrice(), "worst", "liquid_welfare")
        shares.append(worst.liquid_welfare / offline_optimum(values, budgets).upper)
    return min(shares)


def _dynamic(first: Run, second: Run) -> list[Claim]:
    verdicts = [run.settling()["verdict"] for run in (first, second)]
    settled, cycling = (
        [(each == kind).sum() for each in verdicts] for kind in ("settled", "cycling")
    )
    near, far = (run.equilibrium().distance for run in (first, second))
    at_first, at_second = "the same at first price", "the same at second price"
    return [
        Claim.near(
            "Pacers in a ring who settle at first price", settled[0], 3, 0, (at_second, settled[1])
        ),
        Claim.at_most("Their distance from its equilibrium", near, 0.02, (at_second, far)),
        Claim.near(
            "The same pacers who cycle at second price", cycling[1], 3, 0, (at_first, cycling[0])
        ),
        Claim.at_least("Their distance from the nearest one", far, 0.2, (at_first, near)),
    ]
