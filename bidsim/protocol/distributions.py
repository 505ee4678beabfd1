"""SciPy distributions as parameters. SciPy's statistics load only if one is given by name."""

from typing import Any

import numpy as np

from bidsim.protocol.errors import InputError, unknown
from bidsim.protocol.plugin import Floats


def is_distribution(candidate: object) -> bool:
    return hasattr(candidate, "support") and hasattr(candidate, "cdf")


class SciPyDistribution:
    """A single distribution on the non-negative numbers, given as such or by name and `args`.

    It gives SciPy's classic distributions and its newer random variables the same methods.
    """

    def __init__(self, given: Any, args: tuple[float, ...] | dict[str, float] = ()) -> None:
        frozen = _by_name(given, args) if isinstance(given, str) else given
        if not is_distribution(frozen):
            raise InputError(f"{given!r} is not a SciPy distribution")
        self.low, self.high = frozen.support()
        if np.ndim(self.low):
            raise InputError("give a single distribution, not one with arrays as its arguments")
        if np.isnan(self.low):
            raise InputError("the distribution's arguments are out of range")
        if self.low < 0:
            raise InputError(f"the distribution reaches {self.low}, but values cannot be negative")
        self.frozen, self._classic = frozen, hasattr(frozen, "rvs")
        # Every newer variable has a `pmf`, and some continuous ones fail if it is called.
        bases = [base.__name__ for base in type(frozen).__mro__]
        self.is_discrete = (
            hasattr(frozen, "pmf") if self._classic else "DiscreteDistribution" in bases
        )
        self._unshifted, self._shift = frozen, 0.0
        if self.is_discrete and hasattr(frozen, "dist"):
            self._unshifted, self._shift = _unshifted(frozen)

    def above(self, x: Any) -> Any:
        """P(X > x)."""
        if self._classic:
            return self.frozen.sf(x)
        # SciPy integrates up to the top, and gives NaN if that is only a rounding error away.
        return np.where(x < self.high * (1 - 1e-14), self.frozen.ccdf(x), 0.0)

    def exceeded_with(self, probability: Any) -> Any:
        """The inverse of `above`."""
        return self.frozen.isf(probability) if self._classic else self.frozen.iccdf(probability)

    def quantile(self, probability: float) -> float:
        return float((self.frozen.ppf if self._classic else self.frozen.icdf)(probability))

    def sample(self, shape: tuple[int, ...], rng: np.random.Generator) -> Any:
        if not self._classic:
            return self.frozen.sample(shape, rng=rng)
        draws = self._unshifted.rvs(size=shape, random_state=rng)
        return draws + self._shift if self._shift else draws

    def atoms(self, most: int) -> tuple[Floats, Floats] | None:
        """A discrete one's values and their probabilities, or None if there are more than `most`.

        An endless tail is cut where its probability falls under 1e-15.
        """
        whole = self._unshifted
        family = getattr(whole, "dist", whole)
        if hasattr(family, "xk"):  # made from a list of values
            return (family.xk + self._shift, family.pk) if len(family.xk) <= most else None
        (first, last), count = whole.support(), 1
        tail = whole.sf if self._classic else whole.ccdf
        while first + count <= last and tail(first + count - 1) > 1e-15:
            count *= 2
            if count > 2 * most:
                return None
        points = np.arange(first, min(first + count, last + 1), dtype=float)
        return (points + self._shift, whole.pmf(points)) if len(points) <= most else None


def _unshifted(frozen: Any) -> tuple[Any, float]:
    """A classic discrete distribution without its `loc`, and that `loc`.

    SciPy rounds draws after adding `loc`, and cannot draw at all if a count is given as a float.
    """
    names = [*(frozen.dist.shapes or "").replace(",", " ").split(), "loc"]
    given = dict(zip(names, frozen.args, strict=False)) | frozen.kwds
    shift = float(given.pop("loc", 0))
    whole = {k: int(x) for k, x in given.items() if np.ndim(x) == 0 and float(x).is_integer()}
    return frozen.dist(**given | whole), shift


def _by_name(name: str, args: tuple[float, ...] | dict[str, float]) -> Any:
    from scipy import stats

    families = stats.rv_continuous | stats.rv_discrete
    by_name = {key: each for key, each in vars(stats).items() if isinstance(each, families)}
    if name not in by_name:
        raise InputError(unknown("distribution", name, by_name))
    try:
        return by_name[name](**args) if isinstance(args, dict) else by_name[name](*args)
    except TypeError:
        scale = "scale" if isinstance(by_name[name], stats.rv_continuous) else None
        takes = ", ".join(filter(None, [by_name[name].shapes, "loc", scale]))
        raise InputError(f"the args of {name} are {takes}; got {args}") from None
