"""Known distributions, in the forms in which users give them."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from bidsim.mechanisms.samples.laws import Continuous, Discrete, Law, numbers
from bidsim.protocol.distributions import is_distribution, scipy_law
from bidsim.protocol.errors import InputError, unknown

_MAX_ATOMS = 10**7


def as_laws(distributions: Any, count: int | None = None) -> tuple[Law, ...]:
    """One law for each of a list of distributions. A single one stands for `count` alike."""
    if not isinstance(distributions, list | tuple):
        return (as_law(distributions),) * (count or 1)
    if not distributions or count not in (None, len(distributions)):
        raise InputError(f"give {count or 'some'} distributions, not {len(distributions)}")
    laws: dict[int, Law] = {}  # one that is repeated is worked out once
    for index, each in enumerate(distributions):
        try:
            laws[id(each)] = laws.get(id(each)) or as_law(each)
        except InputError as error:
            raise InputError(f"distributions[{index}]: {error}") from None
    return tuple(laws[id(each)] for each in distributions)


def as_law(given: Any) -> Law:
    if isinstance(given, Law):
        return given
    if isinstance(given, Mapping):
        return _from_table(dict(given))
    if not is_distribution(given):
        raise InputError(
            'expected a SciPy distribution, a Discrete or a table such as {kind = "uniform"}, '
            f"not {given!r:.60}; to learn from samples, take their product_empirical"
        )
    return _scipy(given)


def _from_table(table: dict[str, Any]) -> Law:
    kind = table.pop("kind", None)
    if not isinstance(kind, str) or kind not in _KINDS:
        raise InputError(unknown("kind", kind, _KINDS))
    signature = inspect.signature(_KINDS[kind])
    try:
        signature.bind(**table)
    except TypeError as error:
        raise InputError(f"{kind} takes {', '.join(signature.parameters)}; {error}") from None
    return _KINDS[kind](**table)


def _uniform(low: float = 0.0, high: float = 1.0) -> Law:
    low, high = numbers("low", low, 1)[0], numbers("high", high, 1)[0]
    if low > high:
        raise InputError(f"low ({low}) is above high ({high})")
    return _scipy("uniform", (low, high - low)) if low < high else Discrete([low])


def _lognormal(mu: float = 0.0, sigma: float = 1.0) -> Law:
    median = np.exp(numbers("mu", mu, 1, signed=True)[0])
    sigma = numbers("sigma", sigma, 1)[0]
    return _scipy("lognorm", (sigma, 0, median)) if sigma else Discrete([median])


def _scipy(distribution: Any, args: Any = ()) -> Law:
    law = scipy_law(distribution, args)
    if not hasattr(law, "pmf") or law.pmf(law.median()) == 0:
        return Continuous(law)
    low, high = law.support()
    family = getattr(law, "dist", law)
    if hasattr(family, "xk"):  # made from a list of values
        return Discrete(family.xk + (low - family.xk[0]), family.pk)
    tail = law.sf if hasattr(law, "sf") else law.ccdf
    atoms = 1
    while low + atoms <= high and tail(low + atoms - 1) > 1e-15:
        atoms *= 2
        if atoms > _MAX_ATOMS:
            raise InputError(f"a discrete distribution may have at most {_MAX_ATOMS:,} values")
    support = low + np.arange(atoms)
    return Discrete(support, law.pmf(support))


_KINDS: dict[str, Callable[..., Law]] = {
    "discrete": Discrete,
    "lognormal": _lognormal,
    "scipy": _scipy,
    "uniform": _uniform,
}
