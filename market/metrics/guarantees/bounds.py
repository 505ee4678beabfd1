"""Fikioris and Tardos's bounds on the price of anarchy of γ-competitive bidders at first price."""

import math
import numbers

from bidsim.protocol.errors import InputError


def poa_bound(gamma: float, submodular: bool = False) -> float:
    """The most by which liquid welfare can fall short of the optimum, as a factor, additive errors
    aside, if each bidder earns 1 / `gamma` of her best fixed multiplier's utility at first price.

    It is the minimum over λ in (0, 1) of max(1 + 1/λ, γλ / (1 − λ), γh), where h is −ln(1 − λ) / λ
    for additive values and 1 / (1 − λ) for `submodular` ones (Fikioris and Tardos, "Liquid Welfare
    Guarantees for No-Regret Learning in Sequential Budgeted Auctions"; the submodular form is
    derived from their slides). For large γ it approaches γ + 1/2, or γ + 1.

    >>> round(poa_bound(1), 3), round(poa_bound(1, submodular=True), 3)
    (2.414, 2.618)
    """
    if not (isinstance(gamma, numbers.Real) and float(gamma) >= 1):
        raise InputError(f"gamma must be a number from 1 up, not {gamma!r}")
    gamma = float(gamma)
    if submodular:
        return 1 + gamma / 2 + math.hypot(gamma, 2) / 2
    if gamma > 1e5:  # the expansion is now closer than the closed form, which cancels digits
        return gamma + 0.5 + 7 / (12 * gamma)
    from scipy.special import lambertw

    # Where 1 + 1/λ meets each of the other two terms. They rise in λ, so the earlier one counts.
    by_logarithm = 1 + 1 / (1 + gamma * lambertw(-math.exp(-2 / gamma) / gamma).real)
    return max(1 + math.sqrt(1 + gamma), float(by_logarithm))


def additive_error(gamma: float, submodular: bool, top: float, regret: float) -> float:
    """What each bidder takes off the optimum before `poa_bound` divides it, if values are at most
    `top` and she may fall `regret` short of being γ-competitive."""
    shade = 1 / (poa_bound(gamma, submodular) - 1)
    weight = 1 / (1 - shade) if submodular else -math.log1p(-shade) / shade
    return (regret + top) * max(shade / (1 - shade), weight) + regret / (gamma * shade)
