"""Forms of NumPy's and SciPy's functions that people write by habit, and that numba lacks.

`rewrites.py` puts these in place of the calls in users' code. Each draws the same random numbers as
NumPy does, and refuses the same arguments.
"""

import inspect
import math
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
from numba.core import types
from numba.extending import overload, register_jitable

from bidsim.compiler import Function

# What can stand in for a method, by its name, or for a function, by its module and name. Each form
# has its parameters and their defaults. A method's first parameter is its object.
REQUIRED = object()
Form = tuple[Callable[..., Any], dict[str, Any]]
METHODS: dict[str, list[Form]] = defaultdict(list)
FUNCTIONS: dict[tuple[str, str], list[Form]] = defaultdict(list)

_NUMBER = types.Number | types.Boolean


def _callable_compiled(function: Function) -> Function:
    register_jitable(function)
    return function


def _form(name: str, choose: Callable[..., Any], **parameters: Any) -> Form:
    """`choose` takes the arguments' types, and returns the function that serves them."""

    def stand_in(*args: Any) -> Any:
        raise NotImplementedError

    # numba names machine code after its function, so closures need names of their own.
    def choose_named(*args: Any) -> Any:
        if chosen := choose(*args):
            chosen.__qualname__ = f"{name}_{chosen.__code__.co_firstlineno}"
        return chosen

    stand_in.__name__ = stand_in.__qualname__ = name
    choose_named.__signature__ = inspect.signature(choose)  # type: ignore[attr-defined]
    overload(stand_in, strict=False, jit_options={"forceinline": True})(choose_named)
    return stand_in, parameters


def _is_none(kind: Any) -> bool:
    return isinstance(kind, types.NoneType)


def _choose_item(x: Any, k: Any) -> Any:
    return (lambda x, k: x + 0.0) if isinstance(x, _NUMBER) else lambda x, k: x.flat[k] + 0.0


def _choose_fits(x: Any, a: Any) -> Any:
    return (lambda x, a: True) if isinstance(x, _NUMBER) else lambda x, a: x.shape == a.shape


_item, _fits = _form("item", _choose_item)[0], _form("fits", _choose_fits)[0]


def _add_distribution(name: str, draw: Any, dtype: type = np.float64, **parameters: Any) -> None:
    """`draw(rng, x, y)` gives one number. NumPy also takes arrays of parameters."""
    draw.__qualname__ = f"draw_{name}"
    draw = register_jitable(draw)

    def fill(rng: Any, x: Any, y: Any, shape: Any) -> Any:
        drawn = np.empty(shape, dtype)
        if not (_fits(x, drawn) and _fits(y, drawn)):
            raise ValueError("arrays of parameters must have the shape of the draws")
        for k in range(drawn.size):
            drawn.flat[k] = draw(rng, _item(x, k), _item(y, k))
        return drawn

    fill.__qualname__ = f"fill_{name}"
    many = register_jitable(fill)

    def choose(rng: Any, x: Any, y: Any, size: Any) -> Any:
        if not _is_none(size):
            return lambda rng, x, y, size: many(rng, x, y, size)
        if isinstance(x, types.Array):
            return lambda rng, x, y, size: many(rng, x, y, x.shape)
        if isinstance(y, types.Array):
            return lambda rng, x, y, size: many(rng, x, y, y.shape)
        return lambda rng, x, y, size: draw(rng, x + 0.0, y + 0.0)

    def choose_for_one(rng: Any, x: Any, size: Any) -> Any:
        return lambda rng, x, size: two(rng, x, 0.0, size)

    signature = {"rng": REQUIRED, **parameters, "size": None}
    two, _ = form = _form(name, choose, **signature)
    if len(parameters) == 1:
        form = _form(f"{name}_of_one", choose_for_one, **signature)
    METHODS[name].append(form)


@_callable_compiled
def _positive(number: float) -> float:
    if number <= 0:
        raise ValueError("a parameter of this distribution must be above zero")
    return number


@_callable_compiled
def _within(number: float, top: float = math.inf) -> float:
    if number < 0 or number > top or (top < math.inf and math.isnan(number)):
        raise ValueError("a parameter of this distribution is out of its range")
    return number


def _gumbel(rng: Any, location: float, scale: float) -> Any:
    return location - _within(scale) * math.log(-math.log(1.0 - rng.random()))


def _beta(rng: Any, a: float, b: float) -> Any:
    return math.nan if math.isnan(a + b) else rng.beta(_positive(a), _positive(b))


def _gamma(rng: Any, shape: float, scale: float) -> Any:
    return math.nan if math.isnan(shape) else rng.gamma(_within(shape), _within(scale))


def _uniform(rng: Any, low: float, high: float) -> Any:
    return low + _within(high - low, 1.7e308) * rng.random()


def _binomial(rng: Any, n: float, p: float) -> Any:
    return rng.binomial(int(_within(n, 9e18)), _within(p, 1.0))


_add_distribution("beta", _beta, a=REQUIRED, b=REQUIRED)
_add_distribution("binomial", _binomial, np.int64, n=REQUIRED, p=REQUIRED)
_add_distribution("exponential", lambda rng, x, _: rng.exponential(_within(x)), scale=1.0)
_add_distribution("gamma", _gamma, shape=REQUIRED, scale=1.0)
_add_distribution("gumbel", _gumbel, loc=0.0, scale=1.0)
_add_distribution("laplace", lambda rng, x, y: rng.laplace(x, _within(y)), loc=0.0, scale=1.0)
_add_distribution("lognormal", lambda rng, x, y: rng.lognormal(x, _within(y)), mean=0.0, sigma=1.0)
_add_distribution("normal", lambda rng, x, y: rng.normal(x, _within(y)), loc=0.0, scale=1.0)
_add_distribution("poisson", lambda rng, x, _: rng.poisson(_within(x, 9e18)), np.int64, lam=1.0)
_add_distribution("uniform", _uniform, low=0.0, high=1.0)


def _integers(rng: Any, low: Any, high: Any, size: Any) -> Any:
    if _is_none(high):
        return lambda rng, low, high, size: rng.integers(0, low, size)
    return lambda rng, low, high, size: rng.integers(low, high, size)


@_callable_compiled
def _weighted_index(rng: Any, count: int, p: Any, size: Any) -> Any:
    if len(p) != count:
        raise ValueError("a and p must have the same size")
    cumulative, total = np.empty(count), 0.0
    for k in range(count):
        if not p[k] >= 0:
            raise ValueError("probabilities must be numbers, zero or more")
        total += p[k]
        cumulative[k] = total
    if abs(total - 1) > 2.0**-26:
        raise ValueError("probabilities do not sum to 1")
    for k in range(count):
        cumulative[k] /= total
    return np.searchsorted(cumulative, rng.random(size), side="right")


def _choice(rng: Any, a: Any, size: Any, p: Any) -> Any:
    if not isinstance(a, types.Integer):
        return lambda rng, a, size, p: np.asarray(a)[choice(rng, len(a), size, p)]
    if _is_none(p):
        return lambda rng, a, size, p: rng.integers(0, a, size)
    return lambda rng, a, size, p: _weighted_index(rng, a, p, size)


def _choice_with_replacement(rng: Any, a: Any, size: Any, replace: Any, p: Any) -> Any:
    # The default is passed as None, so any value that the user gives is left to plain Python.
    return (lambda rng, a, size, replace, p: choice(rng, a, size, p)) if _is_none(replace) else None


def _dirichlet(rng: Any, alpha: Any) -> Any:
    def draw(rng: Any, alpha: Any) -> Any:
        shapes = np.asarray(alpha) + 0.0
        if shapes.max() < 0.1:  # NumPy draws these in another way
            raise ValueError("dirichlet compiles only with some alpha of 0.1 or more")
        drawn = gamma(rng, shapes, 1.0, None)
        return drawn * (1.0 / drawn.sum())

    return draw


def _add_method(name: str, choose: Callable[..., Any], **parameters: Any) -> None:
    METHODS[name].append(_form(name, choose, owner=REQUIRED, **parameters))


gamma, choice = METHODS["gamma"][0][0], _form("choice_of", _choice)[0]
_add_method("integers", _integers, low=REQUIRED, high=None, size=None)
_add_method("choice", _choice_with_replacement, a=REQUIRED, size=None, replace=None, p=None)
_add_method("dirichlet", _dirichlet, alpha=REQUIRED)


def _add_reduction(reduce: Any) -> None:
    """Along one axis of a matrix."""

    def along(a: Any, axis: int) -> Any:
        if not -2 <= axis < 2:
            raise ValueError("a matrix has the axes 0 and 1")
        if axis % 2:
            return np.array([reduce(a[k]) for k in range(a.shape[0])])
        return np.array([reduce(a[:, k]) for k in range(a.shape[1])])

    def choose(a: Any, axis: Any) -> Any:
        return along if isinstance(a, types.Array) and a.ndim == 2 else None

    form = _form(f"{reduce.__name__}_along", choose, a=REQUIRED, axis=REQUIRED)
    METHODS[reduce.__name__].append(form)
    FUNCTIONS["numpy", reduce.__name__].append(form)


def _add_initial(reduce: Any, pick: Any) -> None:
    def choose(a: Any, initial: Any) -> Any:
        return lambda a, initial: pick(reduce(a), initial) if a.size else initial

    form = _form(f"{reduce.__name__}_from", choose, a=REQUIRED, initial=REQUIRED)
    METHODS[reduce.__name__].append(form)
    FUNCTIONS["numpy", reduce.__name__].append(form)


for _reduce in (np.max, np.min, np.mean, np.std, np.var):
    _add_reduction(_reduce)
_add_initial(np.max, np.maximum)
_add_initial(np.min, np.minimum)


def _searchsorted(a: Any, v: Any, side: Any) -> Any:
    return lambda a, v, side: np.searchsorted(a, v, side=side)


def _array(given: Any, dtype: Any) -> Any:
    if not isinstance(given, types.Array):
        return lambda given, dtype: np.array(given, dtype)
    if _is_none(dtype):
        return lambda given, dtype: given.astype(given.dtype)
    return lambda given, dtype: given.astype(dtype)


def _clip(a: Any, low: Any, high: Any) -> Any:
    if not isinstance(a, _NUMBER):
        return lambda a, low, high: np.clip(a, low, high)
    if _is_none(low):
        return lambda a, low, high: np.minimum(a, high)
    if _is_none(high):
        return lambda a, low, high: np.maximum(a, low)
    return lambda a, low, high: np.minimum(np.maximum(a, low), high)


def _where(condition: Any, x: Any, y: Any) -> Any:
    if all(isinstance(each, _NUMBER) for each in (condition, x, y)):
        return lambda condition, x, y: x if condition else y
    return lambda condition, x, y: np.where(condition, x, y)


def _softmax(x: Any) -> Any:
    def normalised(x: Any) -> Any:
        weights = np.exp(x - x.max())
        return weights / weights.sum()

    return normalised


def _logsumexp(a: Any) -> Any:
    return lambda a: a.max() + np.log(np.exp(a - a.max()).sum())


def _expit(x: Any) -> Any:
    return lambda x: 1 / (1 + np.exp(-x))


def _add_function(module: str, name: str, choose: Callable[..., Any], **parameters: Any) -> None:
    FUNCTIONS[module, name].append(_form(name, choose, **parameters))


_add_method("searchsorted", _searchsorted, v=REQUIRED, side="left")
_add_function("numpy", "array", _array, object=REQUIRED, dtype=None)
_add_function("numpy", "clip", _clip, a=REQUIRED, a_min=REQUIRED, a_max=REQUIRED)
_add_function("numpy", "where", _where, condition=REQUIRED, x=REQUIRED, y=REQUIRED)
_add_function("scipy.special", "softmax", _softmax, x=REQUIRED)
_add_function("scipy.special", "logsumexp", _logsumexp, a=REQUIRED)
_add_function("scipy.special", "expit", _expit, x=REQUIRED)
