"""Han et al.: a non-parametric learner follows rival bids that no parametric rule can.

The talk shows this on private logs. Here the rival bid is a wavy function of the learner's value,
and each learner's surplus over 100,000 rounds is a share of the best Lipschitz function's.
"""

from bidsim.agents import MEOW, SEW, LinearShading, NonlinearShading
from bidsim.studies import learning
from bidsim.studies.figures import style
from bidsim.studies.reproductions import Claim, Findings

LEAD = 0.01  # of the best surplus, by which one rule must be ahead to beat another


def reproduce() -> Findings:
    figure, ax = style.figure(size=(7.5, 4.2))
    learners = {
        "SEW": SEW(),
        "MEOW": MEOW(),
        "non-linear": NonlinearShading(),
        "linear": LinearShading(),
    }
    shares = learning.plot_bid_functions(ax, learners, 100_000)
    parametric = max(shares["linear"], shares["non-linear"])
    linear = "linear shading", shares["linear"]
    claims = [
        Claim.at_least(
            "SEW comes close to the best Lipschitz function", shares["SEW"], 0.95, linear
        ),
        Claim.at_least("SEW beats both parametric rules", shares["SEW"], parametric + LEAD, linear),
        Claim.at_least("So does MEOW", shares["MEOW"], parametric + LEAD, linear),
        Claim.at_least(
            "Non-linear shading beats linear", shares["non-linear"], shares["linear"] + LEAD, linear
        ),
    ]
    return Findings(claims, figure)
