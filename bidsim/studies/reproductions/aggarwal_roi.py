"""Aggarwal, Fikioris and Zhao: Lipschitz against linear bidding under an ROI constraint.

In the poster's example values are uniform and the rival bids ½. A linear rule can meet the ROI
target only by bidding at most the value, so it wins half of the auctions. Always bidding ½ wins
them all, and meets the target on average. A run that misses its target counts as a failure.
"""

import math

import numpy as np
from matplotlib.axes import Axes

from bidsim.agents import BGPacing, FixedMultiplier, LipschitzROI, LipschitzROIBandit
from bidsim.market.metrics.bid_functions import best_mixture
from bidsim.market.values import Constant, HiddenBid
from bidsim.mechanisms.first_price import FirstPrice
from bidsim.protocol.bidder import Bidder
from bidsim.studies.figures import style
from bidsim.studies.learning import alone, growth, plot_roi
from bidsim.studies.reproductions import Claim, Findings
from bidsim.studies.reproductions._rules import RANDOM
from bidsim.studies.reproductions._shared import MARGIN

BUDGETS, ROUNDS = (0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.375, 0.45, 0.5, 0.6), 16_384
QUARTER, SLACK = BUDGETS.index(0.25), -1
SHORT = (1_024, 4_096, 16_384, 65_536)  # full feedback is dearer
LONG = (32_768, 262_144, 2_097_152)


def _hidden_value(hidden: int | None) -> float:
    """The best value a round on the bandit lower bound's instance, each rival bid by its mass."""
    bids, below = HiddenBid(steps=4, hidden=hidden).atoms()
    masses = below - [0, *below[:-1]]
    return best_mixture([1.0] * len(bids), bids, 1 / 4, clicks=masses, steps=48).lower


def reproduce() -> Findings:
    figure, (ax, rates) = style.figure(1, 2, size=(13, 4.2))
    bidders = {
        "Lipschitz": LipschitzROI(),
        "Lipschitz, provable constants": LipschitzROI(theory=True),
        "Lipschitz, bandit feedback": LipschitzROIBandit(),
        "linear (BG pacing)": BGPacing(),
    }
    earned = plot_roi(ax, bidders, BUDGETS, ROUNDS)
    best, learned, linear = (earned[k] for k in ("best mixture", "Lipschitz", "linear (BG pacing)"))
    linear_bound = (math.sqrt(5) - 1) / 4
    broken = sum(math.isnan(value) for name in bidders for value in earned[name])
    doubling = [FixedMultiplier(budget_per_round=each, multiplier=2) for each in BUDGETS]
    runs = [alone(each, FirstPrice(), ROUNDS, 0.5).run() for each in doubling]
    overbidding = sum(run.roi_violation[0] > 0 for run in runs)
    pacing, lipschitz = "BG pacing, which is linear", "the Lipschitz learner"
    claims = [
        Claim.near(
            "With a slack budget the best mixture earns ½ a round", best[SLACK], 0.5, 0.002
        ).formula(),
        Claim.near(
            "A linear learner earns ⅜", linear[SLACK], 3 / 8, 0.01, (lipschitz, learned[SLACK])
        ),
        Claim.at_least(
            "The Lipschitz learner comes close to ½", learned[SLACK], 0.48, (pacing, linear[SLACK])
        ),
        Claim.near(
            "With ¼ a round the best mixture earns ⅜", best[QUARTER], 3 / 8, 0.002
        ).formula(),
        Claim.near(
            "A linear learner earns (√5 − 1) / 4",
            linear[QUARTER],
            linear_bound,
            0.01,
            (lipschitz, learned[QUARTER]),
        ),
        Claim.at_least(
            "The Lipschitz learner comes close to ⅜",
            learned[QUARTER],
            0.36,
            (pacing, linear[QUARTER]),
        ),
        Claim.near(
            "Runs that miss the ROI target", broken, 0, 0, ("bids twice her value", overbidding)
        ),
        Claim.near(
            "The lower bound's base instance is worth 13/16", _hidden_value(None), 13 / 16
        ).formula(),
        Claim.near(
            "Hiding the bid ⅓ in it adds 1/128", _hidden_value(0), 13 / 16 + 1 / 128
        ).formula(),
    ]
    return Findings([*claims, *_rates(rates)], figure)


def _poster_regret(bidder: Bidder, rounds: int, seed: int) -> float:
    """With ¼ a round to spend at ½ a win, no rule gets more than the higher half of her values."""
    values = np.random.default_rng([rounds, seed]).random((rounds, 1))
    run = alone(bidder.replace(budget_per_round=0.25), FirstPrice(), rounds, 0.5, values).run()
    return float(np.sort(values[:, 0])[rounds // 2 :].sum() - run.welfare)


def _hidden_regret(bidder: Bidder, rounds: int, seed: int) -> float:
    """On the lower bound's instance with T^(1/3) steps, against the best mixture in hindsight."""
    steps = round(rounds ** (1 / 3))
    bids, below = HiddenBid(steps=steps, hidden=steps // 3).atoms()
    draws = below.searchsorted(np.random.default_rng([rounds, seed]).random(rounds))
    counts = np.bincount(draws, minlength=len(bids))
    best = best_mixture([1.0] * len(bids), bids, rounds / 4, clicks=counts, steps=12 * steps).lower
    budgeted = bidder.replace(budget_per_round=0.25)
    market = alone(budgeted, FirstPrice(), rounds, bids[draws], Constant())
    return best - market.run().welfare


def _rates(ax: Axes) -> list[Claim]:
    cases = {
        "full feedback": (_poster_regret, LipschitzROI(), SHORT),
        "bandit feedback": (_poster_regret, LipschitzROIBandit(), LONG),
        "linear": (_poster_regret, BGPacing(), SHORT),
        "hidden bid, bandit feedback": (_hidden_regret, LipschitzROIBandit(), LONG),
        "hidden bid, full feedback": (_hidden_regret, LipschitzROI(), SHORT),
        "hidden bid, random": (_hidden_regret, RANDOM[1], SHORT),
    }
    slopes = []
    for name, (regret, bidder, horizons) in cases.items():
        seeds = range(6 if horizons == SHORT else 1)  # a small regret is a noisy one
        regrets = [np.mean([regret(bidder, t, seed) for seed in seeds]) for t in horizons]
        slopes.append(growth(horizons, regrets))
        ax.loglog(horizons, regrets, "o-", label=f"{name}: {slopes[-1]:.2f}")
    style.label(ax, "Regret, with fitted slopes", "rounds T", "regret, in value")
    ax.legend(frameon=False, fontsize=8)
    full, bandit, linear, hidden, hidden_full, hidden_random = slopes
    control = "BG pacing, which is linear", linear
    return [
        Claim.at_most("Full feedback: regret √T, by its slope", full, 1 / 2 + MARGIN, control),
        Claim.at_most(
            "Bandit feedback: regret T^(3/4), by its slope", bandit, 3 / 4 + MARGIN, control
        ),
        Claim.at_least(
            "On the hidden bid, bandit feedback costs at least T^(2/3), by the slope",
            hidden,
            2 / 3 - MARGIN,
            ("the learner with full feedback", hidden_full),
        ).noting("One learner can illustrate a lower bound, but cannot prove it."),
        Claim.at_most(
            "Bandit feedback, on the hidden bid: regret T^(3/4), by its slope",
            hidden,
            3 / 4 + MARGIN,
            (RANDOM[0], hidden_random),
        ).noting("Her regret still grows a little too fast at two million rounds.", True),
    ]
