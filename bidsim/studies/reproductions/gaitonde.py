"""Budget pacing: regret and efficiency without convergence (Gaitonde et al.)."""

import numpy as np
from matplotlib.axes import Axes

from bidsim.agents.bg_pacing import BGPacing
from bidsim.agents.generalised_pacing import GeneralisedPacing
from bidsim.market.metrics.audit import perfect_pacing_path
from bidsim.mechanisms.first_price import FirstPrice
from bidsim.mechanisms.gsp import GSP
from bidsim.mechanisms.second_price import SecondPrice
from bidsim.scenarios.scenario import load
from bidsim.studies.figures import style
from bidsim.studies.reproductions import Claim, Findings
from bidsim.studies.reproductions._shared import alone, growth, random_market

AUCTIONS = {
    "first price": FirstPrice(),
    "second price": SecondPrice(),
    "GSP": GSP(click_rates=(1, 0.5)),
}
PACERS = {"BG": BGPacing(theory=True), "generalised": GeneralisedPacing(theory=True, restraint=0)}
HORIZONS = (4_000, 16_000, 64_000, 256_000)


def reproduce() -> Findings:
    figure, (welfare, tracking, regret) = style.figure(1, 3, size=(14, 3.6))
    return Findings([*_welfare(welfare), *_tracking(tracking), *_regret(regret)], figure)


def _welfare(ax: Axes) -> list[Claim]:
    claims, seeds = [], range(6)
    for place, (auction, mechanism) in enumerate(AUCTIONS.items()):
        shares = []
        for side, (name, pacer) in enumerate(PACERS.items()):
            runs = [random_market(pacer, mechanism, 5_000, seed).run(seed) for seed in seeds]
            shares += [run.liquid_welfare / run.ex_ante_optimum(80_000).upper for run in runs]
            spots = place + 0.3 * side - 0.25 + 0.04 * np.array(seeds)
            label, marker = None if place else name, style.MARKERS[side]
            ax.plot(spots, shares[-len(runs) :], marker, color=style.colour(side), label=label)
        text = f"Pacers get half the ex-ante optimum: the least share in 12 markets, {auction}"
        claims.append(Claim.at_least(text, min(shares), 0.5))
    theta = 1 / 128
    changes = {"values.value": [1, theta], "bidders.0.budget_per_round": theta}
    poa = load("hard_pacing").with_changes(changes).run().poa
    ax.plot(1, 1 / poa, "*", color=style.RED, markersize=12, label="tight instance")
    ax.axhline(0.5, color=style.GREY, linestyle="--", label="guarantee")
    ax.set_xticks(range(len(AUCTIONS)), list(AUCTIONS))
    ax.set_ylim(0, 1.05)
    style.label(ax, "Liquid welfare in random markets", y="share of the ex-ante optimum")
    ax.legend(frameon=False, fontsize=9, ncols=2, loc="lower left")
    tight = Claim.near("The half is tight: a PoA of 2 − θ at θ = 1/128", poa, 2 - theta, 1e-5)
    return [*claims, tight]


def _tracking(ax: Axes) -> list[Claim]:
    """Rival bids uniform on [0, D] make μ = 1 / √(6ρD) − 1 perfect: 3, and then 1."""
    rounds, rate = 400_000, 1 / 96
    rivals = np.random.default_rng(0).random(rounds) * np.repeat([1, 4], rounds // 2)
    run = alone(BGPacing(budget_per_round=rate), SecondPrice(), rounds, 1, rivals)
    row, path = run.audit().iloc[0], perfect_pacing_path(run, 0)
    ax.plot(run.trace.rounds, run.trace.pacing_multipliers[:, 0], label="the pacer's")
    edges, perfect = [0, *(each.stop for each in path)], [each.pacing_multiplier for each in path]
    ax.stairs(perfect, edges, baseline=None, color="black", linestyle="--", label="perfect")
    style.count_ticks(ax.xaxis)
    style.label(ax, "Rival bids quadruple halfway", "round", "pacing multiplier μ")
    ax.legend(frameon=False, fontsize=9)
    share = row.value / row.perfect_pacing_value
    return [
        Claim.near("Path length of the perfect multipliers, 3 and then 1", row.path_length, 2, 0.1),
        Claim.at_least("The pacer tracks them: her share of their value", share, 0.98),
    ]


def _regret(ax: Axes) -> list[Claim]:
    claims = []
    for auction, rate in (("first price", 1 / 12), ("second price", 1 / 24)):
        pacer = BGPacing(budget_per_round=rate, theory=True)
        runs = [[alone(pacer, AUCTIONS[auction], t, seed) for seed in range(3)] for t in HORIZONS]
        regrets = [np.mean([run.audit().pacing_regret[0] for run in same]) for same in runs]
        ax.loglog(HORIZONS, regrets, "o-", label=auction)
        text = f"Regret against perfect pacing grows at most as T^(3/4): the exponent, {auction}"
        claims.append(Claim.at_most(text, growth(HORIZONS, regrets), 0.75))
    bound = regrets[0] * (np.array(HORIZONS) / HORIZONS[0]) ** 0.75
    ax.loglog(HORIZONS, bound, "--", color=style.GREY, label="slope 3/4")
    style.label(ax, "Regret against perfect pacing", "rounds T", "regret, in value")
    ax.legend(frameon=False, fontsize=9)
    return claims
