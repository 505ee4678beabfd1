"""Adaptive pacing in repeated second-price auctions with budgets (Balseiro and Gur)."""

import numpy as np
from matplotlib.axes import Axes

from bidsim.agents.adaptive_pacing import AdaptivePacing
from bidsim.market.market import Market
from bidsim.market.values import Uniform
from bidsim.mechanisms.second_price import SecondPrice
from bidsim.protocol.bidder import Bidder
from bidsim.scenarios.scenario import load
from bidsim.studies.figures import style
from bidsim.studies.reproductions import Claim, Findings
from bidsim.studies.reproductions._shared import alone, growth

HORIZONS = (4_000, 16_000, 64_000, 256_000)
PHASES, DELTA = 4, 0.05


def reproduce() -> Findings:
    figure, (iid, adversary, together) = style.figure(1, 3, size=(14, 3.6))
    return Findings([*_iid(iid), *_adversary(adversary), *_together(together)], figure)


def _iid(ax: Axes) -> list[Claim]:
    pacer = AdaptivePacing(budget_per_round=1 / 24, theory=True)
    audits = [[alone(pacer, SecondPrice(), t, seed).audit() for seed in range(4)] for t in HORIZONS]
    regrets = [np.mean([each.knapsack_regret[0] for each in same]) for same in audits]
    knapsack = float(np.mean([each.knapsack_upper[0] for each in audits[-1]])) / HORIZONS[-1]
    ax.loglog(HORIZONS, regrets, "o-", label="measured")
    root = regrets[-1] * np.sqrt(np.array(HORIZONS) / HORIZONS[-1])
    ax.loglog(HORIZONS, root, "--", color=style.GREY, label="slope 1/2")
    style.label(ax, "Regret against the hindsight knapsack", "rounds T", "regret, in utility")
    ax.legend(frameon=False, fontsize=9)
    exponent = growth(HORIZONS, regrets)
    return [
        Claim.near(
            "Uniform rivals, ρ = 1/24: the knapsack earns 1/8 a round", knapsack, 1 / 8, 1e-3
        ),
        Claim.near("Regret against i.i.d. rivals grows as √T: the exponent", exponent, 0.5, 0.1),
    ]


def _adversary(ax: Axes) -> list[Claim]:
    scenario, shares = load("hard_adversary"), []
    prices = [1 - DELTA ** (PHASES - phase) for phase in range(PHASES)]
    for last in range(1, PHASES + 1):
        script = prices[:last] + [1.0] * (PHASES - last)
        row = scenario.with_changes({"bidders.adversary.bids": script}).run().audit().iloc[0]
        shares.append(row.utility / row.knapsack_upper)
    least, most = 1 / PHASES, 1 / (PHASES * (1 - DELTA) ** 2)
    ax.plot(range(1, PHASES + 1), shares, "o", label="adaptive pacing")
    ax.axhline(most, color=style.RED, linestyle="--", label="the most that any rule is sure of")
    ax.axhline(least, color=style.GREY, linestyle="--", label="her guarantee, ρ")
    ax.set_xticks(range(1, PHASES + 1))
    ax.set_ylim(0.2, 0.3)
    style.label(ax, "Against the adversary", "last profitable phase", "share of the knapsack")
    ax.legend(frameon=False, fontsize=9, loc="lower right")
    worst = min(shares)
    return [  # the guarantee's error is of the order 1 / √T of the knapsack
        Claim.at_least("She keeps ρ = 1/4 of the knapsack, less 1/√T", worst, least - 1 / 200),
        Claim.at_most("The adversary holds her to 1 / (m(1 − δ)²) of it", worst, most),
    ]


def _together(ax: Axes) -> list[Claim]:
    """n equal bidders with uniform values each spend (n − 1) / (n (n + 1) (1 + μ)) a round."""
    count, rounds, settled = 5, 400_000, 1.0
    rate = (count - 1) / (count * (count + 1) * (1 + settled))
    bidders: list[Bidder] = [
        AdaptivePacing(budget_per_round=rate, theory=True, initial_multiplier=start)
        for start in np.linspace(0, 2, count).tolist()
    ]
    run = Market(bidders=bidders, mechanism=SecondPrice(), values=Uniform(), rounds=rounds).run(1)
    paths, audit = run.trace.pacing_multipliers, run.audit()
    ax.plot(run.trace.rounds, paths, linewidth=1)
    ax.axhline(settled, color="black", linestyle="--")
    style.count_ticks(ax.xaxis)
    style.label(ax, "Five pacers from different starts", "round", "pacing multiplier μ")
    distance = float(np.abs(paths[100:180].mean(axis=0) - settled).max())
    gain = float((audit.knapsack_regret / audit.utility).max())
    return [
        Claim.at_most("If all pace, multipliers converge: the distance from μ = 1", distance, 0.02),
        Claim.at_most("Nearly an equilibrium: most share gained against the same bids", gain, 0.03),
    ]
