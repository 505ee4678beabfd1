"""Budget pacing: regret and efficiency without convergence (Gaitonde et al.)."""

import numpy as np
from matplotlib.axes import Axes

from bidsim.agents.bg_pacing import BGPacing
from bidsim.agents.generalised_pacing import GeneralisedPacing
from bidsim.market.metrics.audit import perfect_pacing_path
from bidsim.mechanisms.first_price import FirstPrice
from bidsim.mechanisms.gsp import GSP
from bidsim.mechanisms.second_price import SecondPrice
from bidsim.protocol.bidder import Bidder
from bidsim.protocol.mechanism import Mechanism
from bidsim.scenarios.scenario import load
from bidsim.studies.figures import style
from bidsim.studies.learning import alone, growth
from bidsim.studies.reproductions import Claim, Findings
from bidsim.studies.reproductions._rules import RANDOM, SHADING, TRUTHFUL
from bidsim.studies.reproductions._shared import poor_and_rich, random_market

AUCTIONS = {
    "first price": FirstPrice(),
    "second price": SecondPrice(),
    "GSP": GSP(click_rates=(1, 0.5)),
}
PACERS = {"BG": BGPacing(theory=True), "generalised": GeneralisedPacing(theory=True, restraint=0)}
HORIZONS = (4_000, 16_000, 64_000, 256_000)


def reproduce() -> Findings:
    figure, ((welfare, tracking), (regret, paths)) = style.figure(2, 2, size=(12, 7))
    claims = [*_welfare(welfare), *_tracking(tracking), *_regret(regret), _path_length(paths)]
    return Findings(claims, figure)


def _shares(bidder: Bidder, mechanism: Mechanism) -> list[float]:
    """Of the ex-ante optimum: in three random markets, and in two where shading does harm."""
    markets = [random_market(bidder, mechanism, 5_000, seed) for seed in range(3)]
    markets += [poor_and_rich(bidder, mechanism, value) for value in (0.02, 0.05)]
    runs = [market.run(seed) for seed, market in enumerate(markets)]
    return [run.liquid_welfare / run.ex_ante_optimum(80_000).upper for run in runs]


def _welfare(ax: Axes) -> list[Claim]:
    claims = []
    for place, (auction, mechanism) in enumerate(AUCTIONS.items()):
        control, rule = RANDOM if auction == "second price" else SHADING
        shares = {name: _shares(each, mechanism) for name, each in PACERS.items()}
        least = min(map(min, shares.values()))
        shares["control"] = _shares(rule, mechanism)
        for side, (name, found) in enumerate(shares.items()):
            spots = place + 0.25 * side - 0.33 + 0.04 * np.arange(len(found))
            label, marker = None if place else name, style.MARKERS[side]
            ax.plot(spots, found, marker, color=style.colour(side), label=label)
        text = f"Pacers get half the ex-ante optimum: the least share in 10 markets, {auction}"
        claim = Claim.at_least(text, least, 0.5, (control, min(shares["control"])))
        claims.append(
            claim.noting("A weak bound: truthful bidding is greedy, and gets about half.")
        )
    theta = 1 / 128
    changes = {"values.value": [1, theta], "bidders.0.budget_per_round": theta}
    poa = load("hard_pacing").with_changes(changes).run().poa
    ax.plot(1, 1 / poa, "*", color=style.RED, markersize=12, label="tight instance")
    ax.axhline(0.5, color=style.GREY, linestyle="--", label="guarantee")
    ax.set_xticks(range(len(AUCTIONS)), list(AUCTIONS))
    ax.set_ylim(-0.1, 1.05)
    style.label(ax, "Liquid welfare", y="share of the ex-ante optimum")
    ax.legend(frameon=False, fontsize=9, ncols=3, loc="lower left")
    tight = Claim.near("The half is tight: a PoA of 2 − θ at θ = 1/128", poa, 2 - theta, 1e-5)
    return [*claims, tight]


def _tracking(ax: Axes) -> list[Claim]:
    """Rival bids uniform on [0, D] make μ = 1 / √(6ρD) − 1 perfect: 3, and then 1."""
    rounds, rate = 400_000, 1 / 96
    rivals = np.random.default_rng(0).random(rounds) * np.repeat([1, 4], rounds // 2)
    pacer = BGPacing(budget_per_round=rate, step=1 / (rate * rounds**0.5))
    run = alone(pacer, SecondPrice(), rounds, rivals).run(1)
    unpaced = TRUTHFUL[1].replace(budget_per_round=rate)
    truthful = alone(unpaced, SecondPrice(), rounds, rivals).run(1)
    row, path = run.audit().iloc[0], perfect_pacing_path(run, 0)
    ax.plot(run.trace.rounds, run.trace.pacing_multipliers[:, 0], label="the pacer's")
    edges, perfect = [0, *(each.stop for each in path)], [each.pacing_multiplier for each in path]
    ax.stairs(perfect, edges, baseline=None, color="black", linestyle="--", label="perfect")
    style.count_ticks(ax.xaxis)
    style.label(ax, "Rival bids quadruple halfway", "round", "pacing multiplier μ")
    ax.legend(frameon=False, fontsize=9)
    share, other = np.divide([run.welfare, truthful.welfare], row.perfect_pacing_value)
    return [
        Claim.near("Path length of the perfect multipliers, 3 and then 1", row.path_length, 2, 0.1),
        Claim.at_least(
            "The pacer tracks them: her share of their value", share, 0.98, (TRUTHFUL[0], other)
        ),
    ]


def _regret(ax: Axes) -> list[Claim]:
    """Against uniform rivals, these budgets make μ = 1 perfect, which earns 1/6 a round."""

    def regrets_of(bidder: Bidder, auction: str, rate: float) -> list[float]:
        own = bidder.replace(budget_per_round=rate)
        runs = [[alone(own, AUCTIONS[auction], t).run(seed) for seed in range(4)] for t in HORIZONS]
        return [float(np.mean([run.rounds / 6 - run.welfare for run in same])) for same in runs]

    claims = []
    for auction, rate in (("first price", 1 / 12), ("second price", 1 / 24)):
        regrets = regrets_of(PACERS["BG"], auction, rate)
        control = TRUTHFUL[0], growth(HORIZONS, regrets_of(TRUTHFUL[1], auction, rate))
        ax.loglog(HORIZONS, regrets, "o-", label=auction)
        text = f"Regret against perfect pacing grows at most as T^(3/4): the exponent, {auction}"
        claims.append(Claim.at_most(text, growth(HORIZONS, regrets), 0.75, control))
    bound = regrets[0] * (np.array(HORIZONS) / HORIZONS[0]) ** 0.75
    ax.loglog(HORIZONS, bound, "--", color=style.GREY, label="slope 3/4")
    style.label(ax, "Regret against perfect pacing", "rounds T", "regret, in value")
    ax.legend(frameon=False, fontsize=9)
    return claims


def _switching_regret(bidder: Bidder, rounds: int, phases: int) -> float:
    """Rival bids are uniform on [0, D], with D = 1 and 4 in turn, so each switch moves μ by 2."""
    rate, tops = 1 / 96, np.resize([1, 4], phases)[np.arange(rounds) * phases // rounds]
    perfect = (np.sqrt(6 * rate * tops) / (3 * tops)).sum()
    own, rivals = bidder.replace(budget_per_round=rate), np.random.default_rng(0).random(rounds)
    return float(perfect - alone(own, SecondPrice(), rounds, rivals * tops).run(1).welfare)


def _path_length(ax: Axes) -> Claim:
    phases = np.array([2, 4, 8, 16, 32, 64])
    for rounds in HORIZONS[-2:]:
        regrets = [_switching_regret(PACERS["BG"], rounds, each) for each in phases]
        ax.loglog(2 * phases - 1, regrets, "o-", label=f"T = {rounds:,}")
    bound = regrets[0] * np.sqrt((2 * phases - 1) / 3)
    ax.loglog(2 * phases - 1, bound, "--", color=style.GREY, label="slope 1/2")
    style.label(ax, "Regret against the path length", "path length + 1", "regret, in value")
    ax.legend(frameon=False, fontsize=9)
    horizons = [count**4 for count in (12, 16, 22, 30)]
    pacer, control = (
        growth(horizons, [_switching_regret(rule, t, round(t**0.25) // 2) for t in horizons])
        for rule in (PACERS["BG"], TRUTHFUL[1])
    )
    text = "With a path length P near T^(1/4), regret is within √P × T^(3/4): the exponent"
    return Claim.at_most(text, pacer, 7 / 8, (TRUTHFUL[0], control))
