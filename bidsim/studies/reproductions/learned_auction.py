"""What an auction learned from yesterday's bids earns once budgeted pacers adapt to it.

The packaged scenario `learned_auction` runs at several scales of its budgets, with and without its
seller's relearning, on the same values. The first day's bids give the prediction, and the days
after the second give the results.
"""

from typing import Any

import numpy as np

from bidsim.mechanisms.myerson import Myerson
from bidsim.scenarios.scenario import Scenario, load
from bidsim.studies.figures import style
from bidsim.studies.reproductions import Claim, Findings

SCALES = (0.25, 0.35, 0.5, 0.7, 1, 1.4, 2, 2.8, 4, 8)


def _per_auction(scenario: Scenario) -> list[Any]:
    """The prediction of the second day's mechanism, and the later revenue and liquid welfare."""
    day, simulation = scenario.table["period"], scenario.market().start(scenario.seed)
    simulation.advance(day)
    predicted = getattr(simulation.mechanism, "predicted_revenue", np.nan)
    days = simulation.finish().by_period
    later = [days[name][2:].sum(axis=1).mean() / day for name in ("spend", "liquid_welfare")]
    return [predicted, *later]


def reproduce() -> Findings:
    scenario = load("learned_auction")
    markets = [scenario.with_changes({"budget_scale": scale}) for scale in SCALES]
    predicted, revenue, welfare = np.transpose([_per_auction(each) for each in markets])
    _, plain_revenue, plain_welfare = np.transpose(
        [_per_auction(each.with_changes({"events": []})) for each in markets]
    )
    promised, gained = predicted / plain_revenue - 1, revenue / plain_revenue - 1
    change = welfare / plain_welfare - 1

    figure, (left, right) = style.figure(1, 2, sharex=True)
    left.semilogx(SCALES, 100 * promised, "s--", label="predicted from the first day")
    left.semilogx(SCALES, 100 * gained, "o-", label="earned")
    right.semilogx(SCALES, 100 * change, "o-", color=style.ORANGE)
    for ax, title in (left, "Revenue"), (right, "Liquid welfare"):
        ax.axhline(0, color=style.GREY, linewidth=0.8)
        ax.set_xticks(SCALES[::2], [f"{scale:g}" for scale in SCALES[::2]])
        ax.minorticks_off()
        style.label(ax, title, "scale of the budgets", "change from second price (%)")
    left.legend()

    values = scenario.table["values"]
    truth = [
        {"kind": "lognormal", "mu": np.log(scale), "sigma": values["sigma"]}
        for scale in values["scales"]
    ]
    optimum = Myerson.from_distributions(truth).predicted_revenue
    plain, loose = "second price throughout", "the same with loose budgets"
    claims = [
        Claim.near(
            "With loose budgets it earns Myerson's optimum",
            revenue[-1],
            optimum,
            0.01,
            (plain, plain_revenue[-1]),
        ),
        Claim.at_most(
            "There it costs liquid welfare, as a share",
            change[-1],
            -0.01,
            ("the same with tight budgets", change[0]),
        ),
        Claim.at_least(
            "With tight budgets it still predicts a gain, as a share",
            promised[0],
            0.1,
            ("what it then earns", gained[0]),
        ),
        Claim.near(
            "It gains nothing, as they were spent already", gained[0], 0, 0.005, (loose, gained[-1])
        ),
        Claim.near(
            "Nor does it cost liquid welfare there", change[0], 0, 0.005, (loose, change[-1])
        ),
        Claim.at_least(
            "In between it can raise liquid welfare, as a share",
            change.max(),
            0.01,
            (loose, change[-1]),
        ),
    ]
    return Findings(claims, figure)
