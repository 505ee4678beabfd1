"""Guo, Huang, Tang and Zhang: how many samples it takes to learn an auction.

Every auction is scored by its exact revenue under the true distribution, so the only noise is that
of the samples. A prediction marked "observed" is no theorem's: it is what an independent
implementation measured on the same instance, with room for that noise.
"""

import functools
import math

import numpy as np
from matplotlib.axes import Axes

from bidsim.mechanisms.learned_reserve import LearnedReserve
from bidsim.mechanisms.myerson import Myerson
from bidsim.mechanisms.samples import Discrete
from bidsim.mechanisms.samples.known import as_marginal
from bidsim.protocol.plugin import Floats
from bidsim.studies.figures import style
from bidsim.studies.reproductions import Claim, Findings
from bidsim.studies.reproductions._shared import growth

SIZES = (100, 1_000, 10_000)
LEARNERS = {"PERM": None, "dominated, κ = 1": 1.0, "dominated, κ = 0.1": 0.1}

_VALUES = np.array([0, 0.5, 1])


def uniform_trials(size: int, kappa: float | None, trials: int = 100) -> tuple[Floats, Floats]:
    """True and predicted revenues of Myerson auctions learned for two uniform bidders."""
    truth = as_marginal({"kind": "uniform"})
    draws = np.random.default_rng(size).random((trials, size, 2))
    auctions = (Myerson.from_samples(each, kappa is not None, kappa=kappa or 1) for each in draws)
    earned, predicted = np.transpose(
        [(each.expected_revenue(truth), each.predicted_revenue) for each in auctions]
    )
    return earned, predicted


def hard_loss(bidders: int, size: int, trials: int = 600) -> float:
    """PERM's mean loss on an instance that hardens with the number of samples.

    A bidder's value is 1 or ½ with chances (1 ± g) / 2n, where g = √(n / N), and otherwise 0. Her
    hidden sign decides whether selling to her at ½ pays, and N samples barely reveal it.
    """
    rng, gap = np.random.default_rng([bidders, size]), math.sqrt(bidders / size)
    masses = np.array([[2 * bidders - 2, 1 - g, 1 + g] for g in (-gap, gap)]) / (2 * bidders)
    laws = [Discrete(_VALUES, each) for each in masses]

    @functools.cache
    def optimum(high: int) -> float:
        known = [laws[i < high] for i in range(bidders)]
        return float(Myerson.from_distributions(known).predicted_revenue)

    loss = 0.0
    for signs in rng.integers(2, size=(trials, bidders)):
        # The empirical law depends on the samples only through their counts.
        tails = np.zeros((bidders, 4))
        tails[:, 2::-1] = rng.multinomial(size, masses[signs])[:, ::-1].cumsum(axis=1) / size
        empirical = [Discrete.with_mass(_VALUES, each) for each in tails]
        learned = Myerson.from_distributions(empirical, ties="first")
        loss += optimum(int(signs.sum())) - learned.expected_revenue([laws[z] for z in signs])
    return loss / trials


def _loss_against_size(losses: Axes, promises: Axes, trials: int) -> list[Claim]:
    claims = []
    for (name, kappa), marker in zip(LEARNERS.items(), style.MARKERS, strict=False):
        earned, predicted = np.swapaxes(
            [uniform_trials(size, kappa, trials) for size in SIZES], 0, 1
        )
        loss, kept = 5 / 12 - earned.mean(axis=1), (earned >= predicted).mean(axis=1)
        losses.loglog(SIZES, loss, marker=marker, label=name)
        promises.semilogx(SIZES, 100 * kept, marker=marker, label=name)
        if kappa is None:
            slope = growth(SIZES, loss)
            # The empirical optimum is on average above the true one, which no auction beats.
            shortfall = (predicted - earned).mean(axis=1).min()
            claims += [
                Claim.near(
                    "Observed: smooth laws' PERM loss goes as N^(−2/3)", slope, -2 / 3, 0.08
                ),
                Claim.at_least("PERM predicts more than it earns, on average: by", shortfall, 0),
            ]
        elif kappa == 1:
            text = "The dominated empirical earns what it predicts, with chance 1 − δ"
            claims.append(Claim.at_least(text, kept.min(), 0.9))
    style.label(losses, "Two uniform bidders", "samples N", "mean revenue lost").legend()
    style.label(promises, "One-sided error", "samples N", "trials that earn the prediction (%)")
    promises.legend()
    return claims


def _square_root_law(ax: Axes, trials: int) -> list[Claim]:
    ratios, each = [], np.array([25, 100, 1600])
    for bidders, marker in zip((2, 4, 16, 32), style.MARKERS, strict=False):
        losses = np.array([hard_loss(bidders, bidders * size, trials) for size in each.tolist()])
        ax.loglog(each, losses, marker, label=f"n = {bidders}", fillstyle="none")
        ratios += list(losses * np.sqrt(each))
    ax.loglog(each, np.mean(ratios) / np.sqrt(each), color=style.GREY, label="∝ √(n / N)")
    style.label(
        ax, "The n / ε² law", "samples for each bidder, N / n", "mean revenue lost"
    ).legend()
    low, high = min(ratios), max(ratios)
    return [
        Claim(
            "A loss of ε takes n / ε² samples: on a hard instance, loss / √(n / N) is constant",
            "0.025 to 0.07 (observed)",
            f"{low:.3f} to {high:.3f}",
            bool(low >= 0.025 and high <= 0.07),
        )
    ]


def _perm_against_erm(ax: Axes, trials: int, bidders: int = 4) -> list[Claim]:
    truth, sizes = as_marginal({"kind": "uniform"}), (10, 100, 1000)
    optimum = (bidders - 1 + 2.0**-bidders) / (bidders + 1)
    losses = {}
    for method, marker in zip(("perm", "erm"), style.MARKERS, strict=False):
        draws = (np.random.default_rng(size).random((trials, size, bidders)) for size in sizes)
        earned = [
            [
                LearnedReserve.from_samples(rows, method=method).expected_revenue(truth)
                for rows in each
            ]
            for each in draws
        ]
        losses[method] = optimum - np.mean(earned, axis=1)
        ax.loglog(sizes, losses[method], marker=marker, label=method.upper())
    title = f"One reserve for {bidders} uniform bidders"
    style.label(ax, title, "samples N", "mean revenue lost").legend()

    # If two bidders always share one uniform value, a reserve r only loses sales, worth r² / 2.
    twins = np.random.default_rng(0).random((10_000, 1)).repeat(2, axis=1)
    reserves = [LearnedReserve.from_samples(twins, method=each).reserve for each in losses]
    perm, erm = (np.square(reserves) / 2).tolist()
    ratio = (losses["perm"] / losses["erm"]).max()
    return [
        Claim.at_most("With independent bidders PERM's loss is under ERM's, as a ratio", ratio, 1),
        Claim.near("PERM needs independence: identical bidders cost it 1/8", perm, 1 / 8, 0.02),
        Claim.near("ERM does not: they cost it nothing", erm, 0, 0.001),
    ]


def reproduce(trials: int = 600) -> Findings:
    """Fewer `trials` give a quicker and noisier figure; the claims' margins are for 600."""
    figure, ((losses, law), (promises, reserves)) = style.figure(2, 2)
    claims = _loss_against_size(losses, promises, trials // 6) + _square_root_law(law, trials)
    return Findings(claims + _perm_against_erm(reserves, trials // 2), figure)
