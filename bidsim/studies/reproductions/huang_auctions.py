"""Guo, Huang, Tang and Zhang: how many samples it takes to learn an auction.

Every auction is scored by its exact revenue under the true distribution, so the only noise is that
of the samples. A prediction marked "observed" is no theorem's: it is what an independent
implementation measured on the same instance, with room for that noise.
"""

import functools
import math
from collections.abc import Callable

import numpy as np
from matplotlib.axes import Axes

from bidsim.mechanisms.learned_reserve import LearnedReserve
from bidsim.mechanisms.myerson import Myerson
from bidsim.mechanisms.samples import Discrete
from bidsim.mechanisms.samples.known import as_marginal
from bidsim.protocol.plugin import Floats
from bidsim.studies.figures import style
from bidsim.studies.learning import growth
from bidsim.studies.reproductions import Claim, Findings

SIZES = (100, 1_000, 10_000)
BIDDERS, SAMPLES_EACH = (8, 16, 32), (100, 400, 1600)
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
    marginals = [Discrete(_VALUES, each) for each in masses]

    @functools.cache
    def optimum(high: int) -> float:
        known = [marginals[i < high] for i in range(bidders)]
        return float(Myerson.from_distributions(known).predicted_revenue)

    loss = 0.0
    for signs in rng.integers(2, size=(trials, bidders)):
        # The empirical distribution depends on the samples only through their counts.
        tails = np.zeros((bidders, 4))
        tails[:, 2::-1] = rng.multinomial(size, masses[signs])[:, ::-1].cumsum(axis=1) / size
        empirical = [Discrete.with_mass(_VALUES, each) for each in tails]
        learned = Myerson.from_distributions(empirical, ties="first")
        loss += optimum(int(signs.sum())) - learned.expected_revenue([marginals[z] for z in signs])
    return loss / trials


def _loss_against_size(losses: Axes, promises: Axes, trials: int) -> list[Claim]:
    slopes, shortfalls, kept = {}, {}, {}
    for (name, kappa), marker in zip(LEARNERS.items(), style.MARKERS, strict=False):
        results = [uniform_trials(size, kappa, trials) for size in SIZES]
        earned, predicted = np.swapaxes(results, 0, 1)
        loss, shares = 5 / 12 - earned.mean(axis=1), (earned >= predicted).mean(axis=1)
        losses.loglog(SIZES, loss, marker=marker, label=name)
        promises.semilogx(SIZES, 100 * shares, marker=marker, label=name)
        slopes[kappa], kept[kappa] = growth(SIZES, loss), shares.min()
        # The empirical optimum is on average above the true one, which no auction beats.
        shortfalls[kappa] = (predicted - earned).mean(axis=1).min()
    style.label(losses, "Two uniform bidders", "samples N", "mean revenue lost").legend()
    style.label(promises, "One-sided error", "samples N", "trials that earn the prediction (%)")
    promises.legend()
    smooth = "Observed: on smooth distributions PERM's loss goes as N^(−2/3)"
    optimistic = "PERM predicts more than it earns, on average: by"
    one_sided = "The dominated empirical earns what it predicts, with chance 1 − δ"
    return [
        Claim.near(smooth, slopes[None], -2 / 3, 0.08, ("the dominated empirical", slopes[1])),
        Claim.at_least(optimistic, shortfalls[None], 0, ("the dominated empirical", shortfalls[1])),
        Claim.at_least(one_sided, kept[1], 0.9, ("PERM", kept[None])),
    ]


def _exponents(used: Callable[[int, int], int], trials: int) -> tuple[float, float, Floats]:
    """The a and b of N = n^a / ε^b that fit a learner who makes use of so many of her N samples,
    and her losses. Each instance is the one that is hardest for her."""
    grid = [(n, n * each) for n in BIDDERS for each in SAMPLES_EACH]
    losses = np.array([hard_loss(n, used(n, size), trials) for n, size in grid])
    logs = np.column_stack([np.log(grid), np.ones(len(grid))])
    by_bidders, by_samples, _ = np.linalg.lstsq(logs, np.log(losses))[0]
    return -by_bidders / by_samples, -1 / by_samples, losses.reshape(len(BIDDERS), -1)


def _sample_complexity(ax: Axes, trials: int) -> list[Claim]:
    of_bidders, of_loss, losses = _exponents(lambda n, size: size, trials // 2)
    for bidders, row, marker in zip(BIDDERS, losses, style.MARKERS, strict=False):
        ax.loglog(SAMPLES_EACH, row, marker, label=f"n = {bidders}", fillstyle="none")
    roots = np.sqrt(SAMPLES_EACH)
    ax.loglog(SAMPLES_EACH, np.mean(losses * roots) / roots, color=style.GREY, label="∝ √(n / N)")
    style.label(ax, "N = n / ε²", "samples for each bidder, N / n", "mean revenue lost").legend()
    sharing = (
        "gives each bidder 1 / n of the rows",
        _exponents(lambda n, size: size // n, trials // 10)[0],
    )
    fewer = "keeps √(nN) rows", _exponents(lambda n, size: math.isqrt(n * size), trials // 10)[1]
    return [
        Claim.near(
            "A loss of ε takes n / ε² samples: the exponent of n", of_bidders, 1, 0.3, sharing
        ),
        Claim.near("The same: the exponent of 1 / ε", of_loss, 2, 0.3, fewer),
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
    fewer = "PERM with a tenth of the samples", (losses["perm"][:-1] / losses["erm"][1:]).max()
    return [
        Claim.at_most(
            "With independent bidders PERM's loss is under ERM's, as a ratio", ratio, 1, fewer
        ),
        Claim.near(
            "PERM needs independence: identical bidders cost it 1/8",
            perm,
            1 / 8,
            0.02,
            ("ERM", erm),
        ),
        Claim.near("ERM does not: they cost it nothing", erm, 0, 0.001, ("PERM", perm)),
    ]


def reproduce(trials: int = 600) -> Findings:
    """Fewer `trials` give a quicker and noisier figure; the claims' margins are for 600."""
    figure, ((losses, rates), (promises, reserves)) = style.figure(2, 2)
    claims = _loss_against_size(losses, promises, trials // 6) + _sample_complexity(rates, trials)
    return Findings(claims + _perm_against_erm(reserves, trials // 2), figure)
