"""Adaptive pacing in repeated second-price auctions with budgets (Balseiro and Gur)."""

from collections.abc import Callable

import numpy as np
from matplotlib.axes import Axes

from bidsim.agents.adaptive_pacing import AdaptivePacing
from bidsim.agents.scripted import Scripted
from bidsim.market.market import Market
from bidsim.market.run import Run
from bidsim.market.values import Uniform
from bidsim.mechanisms.second_price import SecondPrice
from bidsim.protocol.bidder import Bidder
from bidsim.scenarios.scenario import load
from bidsim.studies.figures import style
from bidsim.studies.learning import alone, growth
from bidsim.studies.reproductions import Claim, Findings
from bidsim.studies.reproductions._rules import SHADING, TRUTHFUL

HORIZONS = (4_000, 16_000, 64_000, 256_000)
PHASES, DELTA = 4, 0.05


def reproduce() -> Findings:
    figure, (iid, adversary, together) = style.figure(1, 3, size=(14, 3.6))
    return Findings([*_iid(iid), *_adversary(adversary), *_together(together)], figure)


def _iid(ax: Axes) -> list[Claim]:
    pacer = AdaptivePacing(budget_per_round=1 / 24, theory=True)
    markets = [alone(pacer, SecondPrice(), t) for t in HORIZONS]
    audits = [[market.run(seed).audit() for seed in range(4)] for market in markets]
    regrets = [np.mean([each.knapsack_regret[0] for each in same]) for same in audits]
    knapsack = float(np.mean([each.knapsack_upper[0] for each in audits[-1]])) / HORIZONS[-1]
    ax.loglog(HORIZONS, regrets, "o-", label="measured")
    root = regrets[-1] * np.sqrt(np.array(HORIZONS) / HORIZONS[-1])
    ax.loglog(HORIZONS, root, "--", color=style.GREY, label="slope 1/2")
    style.label(ax, "Regret against the hindsight knapsack", "rounds T", "regret, in utility")
    ax.legend(frameon=False, fontsize=9)
    exponent, truthful = growth(HORIZONS, regrets), TRUTHFUL[1].replace(budget_per_round=1 / 24)
    lost = [alone(truthful, SecondPrice(), t).run().audit().knapsack_regret[0] for t in HORIZONS]
    control = TRUTHFUL[0], growth(HORIZONS, lost)
    return [
        Claim.near(
            "Uniform rivals, ρ = 1/24: the knapsack earns 1/8 a round", knapsack, 1 / 8, 1e-3
        ),
        Claim.near(
            "Regret against i.i.d. rivals grows as √T: the exponent", exponent, 0.5, 0.1, control
        ),
    ]


def _shares(bidder_for: Callable[[int], Bidder]) -> list[float]:
    """A bidder's share of the knapsack, for each phase after which the adversary may stop."""
    market, shares = load("hard_adversary").market(), []
    pacer, adversary = market.bidders
    prices = [1 - DELTA ** (PHASES - phase) for phase in range(PHASES)]
    for last in range(1, PHASES + 1):
        script = adversary.replace(bids=prices[:last] + [1.0] * (PHASES - last))
        bidders = [bidder_for(last).replace(budget=pacer.budget), script]
        row = market.replace(bidders=bidders).run().audit().iloc[0]
        shares.append(row.utility / row.knapsack_upper)
    return shares


def _adversary(ax: Axes) -> list[Claim]:
    shares = _shares(lambda last: AdaptivePacing(theory=True))
    shading = SHADING[0], min(_shares(lambda last: SHADING[1]))
    told = _shares(lambda last: Scripted(bids=(0, 1), starts=(0, max(1, (last - 1) * 10_000))))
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
        Claim.at_least(
            "She keeps ρ = 1/4 of the knapsack, less 1/√T", worst, least - 1 / 200, shading
        ).noting("A weak bound: truthful bidding meets it too."),
        Claim.at_most(
            "The adversary holds her to 1 / (m(1 − δ)²) of it",
            worst,
            most,
            ("is told when the adversary will stop", min(told)),
        ),
    ]


def _together(ax: Axes) -> list[Claim]:
    """n equal bidders with uniform values each spend (n − 1) / (n (n + 1) (1 + μ)) a round."""
    count, rounds, settled = 5, 400_000, 1.0
    rate = (count - 1) / (count * (count + 1) * (1 + settled))

    def played(pacer: Bidder) -> tuple[Run, float, float]:
        """The run, its distance from μ = 1, and the largest share that a bidder could gain."""
        starts = np.linspace(0, 2, count).tolist()
        bidders = [pacer.replace(budget_per_round=rate, initial_multiplier=mu) for mu in starts]
        market = Market(bidders=bidders, mechanism=SecondPrice(), values=Uniform(), rounds=rounds)
        run = market.run(1)
        paths, audit = run.trace.pacing_multipliers, run.audit()
        distance = np.abs(paths[100:180].mean(axis=0) - settled).max()
        return run, distance, (audit.knapsack_regret / audit.utility).max()

    run, distance, gain = played(AdaptivePacing(theory=True))
    _, fixed_distance, fixed_gain = played(AdaptivePacing(theory=True, step=0))
    ax.plot(run.trace.rounds, run.trace.pacing_multipliers, linewidth=1)
    ax.axhline(settled, color="black", linestyle="--")
    style.count_ticks(ax.xaxis)
    style.label(ax, "Five pacers from different starts", "round", "pacing multiplier μ")
    fixed = "keeps her first multiplier"
    return [
        Claim.at_most(
            "If all pace, multipliers converge: the distance from μ = 1",
            distance,
            0.02,
            (fixed, fixed_distance),
        ),
        Claim.at_most(
            "Nearly an equilibrium: most share gained against the same bids",
            gain,
            0.03,
            (fixed, fixed_gain),
        ),
    ]
