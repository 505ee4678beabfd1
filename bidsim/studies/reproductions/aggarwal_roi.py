"""Aggarwal, Fikioris and Zhao: Lipschitz against linear bidding under an ROI constraint.

In the poster's example values are uniform and the rival bids ½. A linear rule can meet the ROI
target only by bidding at most the value, so it wins half of the auctions. Always bidding ½ wins
them all, and meets the target on average. A run that misses its target counts as a failure.
"""

import math

from bidsim.agents import BGPacing, LipschitzROI, LipschitzROIBandit
from bidsim.market.metrics.bid_functions import best_mixture
from bidsim.market.values import HiddenBid
from bidsim.studies import learning
from bidsim.studies.figures import style
from bidsim.studies.reproductions import Claim, Findings

BUDGETS, ROUNDS = (0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.375, 0.45, 0.5, 0.6), 16_384
QUARTER, SLACK = BUDGETS.index(0.25), -1


def _hidden_value(hidden: int | None) -> float:
    """The best value a round on the bandit lower bound's instance, each rival bid by its chance."""
    bids, below = HiddenBid(steps=4, hidden=hidden).atoms()
    chances = below - [0, *below[:-1]]
    return best_mixture([1.0] * len(bids), bids, 1 / 4, clicks=chances, steps=48).lower


def reproduce() -> Findings:
    figure, ax = style.figure(size=(7.5, 4.2))
    bidders = {
        "Lipschitz": LipschitzROI(),
        "Lipschitz, provable constants": LipschitzROI(theory=True),
        "Lipschitz, bandit feedback": LipschitzROIBandit(),
        "linear (BG pacing)": BGPacing(),
    }
    earned = learning.plot_roi(ax, bidders, BUDGETS, ROUNDS)
    best, learned, linear = (earned[k] for k in ("best mixture", "Lipschitz", "linear (BG pacing)"))
    linear_bound = (math.sqrt(5) - 1) / 4
    broken = sum(math.isnan(value) for name in bidders for value in earned[name])
    claims = [
        Claim.near("With a slack budget the best mixture earns ½ a round", best[SLACK], 0.5, 0.002),
        Claim.near("A linear learner earns ⅜", linear[SLACK], 3 / 8, 0.01),
        Claim.at_least("The Lipschitz learner comes close to ½", learned[SLACK], 0.48),
        Claim.near("With ¼ a round the best mixture earns ⅜", best[QUARTER], 3 / 8, 0.002),
        Claim.near("A linear learner earns (√5 − 1) / 4", linear[QUARTER], linear_bound, 0.01),
        Claim.at_least("The Lipschitz learner comes close to ⅜", learned[QUARTER], 0.36),
        Claim.near("Runs that miss the ROI target", broken, 0),
        Claim.near("The lower bound's base instance is worth 13/16", _hidden_value(None), 13 / 16),
        Claim.near("Hiding the bid ⅓ in it adds 1/128", _hidden_value(0), 13 / 16 + 1 / 128),
    ]
    return Findings(claims, figure)
