"""SciPy distributions as parameters. SciPy's statistics load only if one is given by name."""

from typing import Any

import numpy as np

from bidsim.protocol.errors import InputError, unknown


def is_distribution(candidate: object) -> bool:
    return hasattr(candidate, "support") and hasattr(candidate, "cdf")


def scipy_law(distribution: Any, args: tuple[float, ...] | dict[str, float] = ()) -> Any:
    """A single distribution on the non-negative numbers, given as such or by name and `args`."""
    law = _by_name(distribution, args) if isinstance(distribution, str) else distribution
    if not is_distribution(law):
        raise InputError(f"{distribution!r} is not a SciPy distribution")
    low = law.support()[0]
    if np.ndim(low):
        raise InputError("give a single distribution, not one with arrays as its arguments")
    if np.isnan(low):
        raise InputError("the distribution's arguments are out of range")
    if low < 0:
        raise InputError(f"the distribution reaches {low}, but values cannot be negative")
    return law


def _by_name(name: str, args: tuple[float, ...] | dict[str, float]) -> Any:
    from scipy import stats

    families = stats.rv_continuous | stats.rv_discrete
    laws = {key: law for key, law in vars(stats).items() if isinstance(law, families)}
    if name not in laws:
        raise InputError(unknown("distribution", name, laws))
    try:
        return laws[name](**args) if isinstance(args, dict) else laws[name](*args)
    except TypeError:
        takes = ", ".join(filter(None, [laws[name].shapes, "loc, scale"]))
        raise InputError(f"the args of {name} are {takes}; got {args}") from None
