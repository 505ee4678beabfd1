"""Known distributions, in the forms in which users give them."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from bidsim.mechanisms.samples.marginals import Continuous, Discrete, Marginal, numbers
from bidsim.protocol.distributions import SciPyDistribution, is_distribution
from bidsim.protocol.errors import InputError, unknown

_MAX_ATOMS = 10**7


def as_marginals(distributions: Any, count: int | None = None) -> tuple[Marginal, ...]:
    """A marginal for each of a list of distributions. A single one stands for `count` alike."""
    if not isinstance(distributions, list | tuple):
        return (as_marginal(distributions),) * (count or 1)
    if not distributions or count not in (None, len(distributions)):
        raise InputError(f"give {count or 'some'} distributions, not {len(distributions)}")
    marginals: dict[int, Marginal] = {}  # one that is repeated is worked out once
    for index, each in enumerate(distributions):
        try:
            marginals[id(each)] = marginals.get(id(each)) or as_marginal(each)
        except InputError as error:
            raise InputError(f"distributions[{index}]: {error}") from None
    return tuple(marginals[id(each)] for each in distributions)


def as_marginal(given: Any) -> Marginal:
    if isinstance(given, Marginal):
        return given
    if isinstance(given, Mapping):
        return _from_table(dict(given))
    if not is_distribution(given):
        raise InputError(
            'expected a SciPy distribution, a Discrete or a table such as {kind = "uniform"}, '
            f"not {given!r:.60}; to learn from samples, take their product_empirical"
        )
    return _scipy(given)


def _from_table(table: dict[str, Any]) -> Marginal:
    kind = table.pop("kind", None)
    if not isinstance(kind, str) or kind not in _KINDS:
        raise InputError(unknown("kind", kind, _KINDS))
    signature = inspect.signature(_KINDS[kind])
    try:
        signature.bind(**table)
    except TypeError as error:
        raise InputError(f"{kind} takes {', '.join(signature.parameters)}; {error}") from None
    return _KINDS[kind](**table)


def _uniform(low: float = 0.0, high: float = 1.0) -> Marginal:
    low, high = numbers("low", low, 1)[0], numbers("high", high, 1)[0]
    if low > high:
        raise InputError(f"low ({low}) is above high ({high})")
    return _scipy("uniform", (low, high - low)) if low < high else Discrete([low])


def _lognormal(mu: float = 0.0, sigma: float = 1.0) -> Marginal:
    median = np.exp(numbers("mu", mu, 1, signed=True)[0])
    sigma = numbers("sigma", sigma, 1)[0]
    return _scipy("lognorm", (sigma, 0, median)) if sigma else Discrete([median])


def _scipy(distribution: Any, args: Any = ()) -> Marginal:
    given = SciPyDistribution(distribution, args)
    if not given.is_discrete:
        return Continuous(given)
    if atoms := given.atoms(_MAX_ATOMS):
        return Discrete(*atoms)
    raise InputError(f"a discrete distribution may have at most {_MAX_ATOMS:,} values")


_KINDS: dict[str, Callable[..., Marginal]] = {
    "discrete": Discrete,
    "lognormal": _lognormal,
    "scipy": _scipy,
    "uniform": _uniform,
}
