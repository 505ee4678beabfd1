"""What an experimenter works out from one experiment."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from bidsim.protocol.plugin import Floats
from bidsim.studies.intervals import t_quantile

# Each metric's name among a run's totals.
METRICS = {
    "revenue": "spend",
    "welfare": "realised_value",
    "wins": "wins",
    "clicks": "clicks",
    "conversions": "conversions",
}


def readings(totals: Mapping[str, Floats], sizes: Floats, treated: Any) -> dict[str, float]:
    """For each metric: its relative `estimate`, that one's standard `error`, and the 95% `margin`.

    The arrays have an entry for each unit that was randomised. An arm's mean is its total over its
    size. Its variance takes the units as independent, and the ratio's follows by the delta method,
    with Welch's degrees of freedom.
    """
    columns: dict[str, float] = {}
    arms = [arm & (sizes > 0) for arm in (~treated, treated)]
    counts = np.array([arm.sum() for arm in arms])
    for metric, name in METRICS.items():
        with np.errstate(invalid="ignore", divide="ignore"):
            means, variances = np.transpose([_mean(totals[name][arm], sizes[arm]) for arm in arms])
            ratio = means[1] / means[0]
            parts = variances * [ratio**2, 1] / means[0] ** 2
            error = math.sqrt(parts.sum())
            freedom = parts.sum() ** 2 / (parts**2 / (counts - 1)).sum()
        margin = t_quantile(freedom) * error if error else 0.0
        found = {"estimate": ratio - 1, "error": error, "margin": margin}
        columns |= {f"{metric}_{key}": float(x) for key, x in found.items()}
    return columns


def _mean(totals: Floats, sizes: Floats) -> tuple[float, float]:
    """The mean for each unit of size, and its variance."""
    mean, count = totals.sum() / sizes.sum(), len(totals)
    if count < 2:
        return mean, math.nan
    return mean, ((totals - mean * sizes) ** 2).sum() / sizes.sum() ** 2 * count / (count - 1)


def lasting_error(first: Floats, second: Floats, treated: Any) -> float:
    """The part of a campaign split's standard error that no length of experiment removes.

    Campaigns differ for good by as much as their totals in its two halves vary together.
    """
    arms = [~treated, treated]
    control = (first + second)[arms[0]].mean()
    if min(arm.sum() for arm in arms) < 2 or control == 0:
        return 0.0
    lasting = [4 * np.cov(first[arm], second[arm])[0, 1] / arm.sum() for arm in arms]
    ratio = (first + second)[treated].mean() / control
    return math.sqrt(max(lasting[0] * ratio**2 + lasting[1], 0)) / abs(float(control))
