"""Refuse a user's plug-in that draws random numbers which the run's seed does not fix."""

import contextlib
import inspect
import itertools
import random
from collections.abc import Iterable, Iterator, Sequence
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from bidsim.compiler.bytecode import mentions, names_in
from bidsim.compiler.digest import closure_of, is_users
from bidsim.protocol.errors import PluginError, place, place_of
from bidsim.protocol.plugin import Plugin, is_built_in, members_of

RULES = ("bid", "learn", "idle", "tick", "renew", "convert", "clear", "quote", "gain", "add")
HINT = (
    "so one seed would give two results. Draw from `setting.generator()` in a bidder, `book.rng` "
    "in a mechanism, or `cells.generator()` in a value model"
)

_GENERATORS = np.random.Generator, np.random.RandomState, random.Random
_FRESH_ENTROPY = 2**96  # NumPy takes 128 bits from the system when it is given no seed


def refuse_outside_generators(cls: type[Plugin], methods: Iterable[str]) -> None:
    """Raise if these methods, or what they call, name `np.random.rand`, `random` or the like."""
    members, seen = members_of(cls), set()
    waiting = [members[name] for name in methods if name in members]
    while waiting:
        function = inspect.unwrap(waiting.pop())
        if not isinstance(function, FunctionType) or function in seen:
            continue
        seen.add(function)
        code = function.__code__
        waiting += [members[name] for name in names_in(code) if name in members]
        if function.__module__ != cls.__module__ and not is_users(function.__module__):
            continue
        enclosed = dict(zip(code.co_freevars, closure_of(function), strict=True))
        for (first, *attributes), line in mentions(code):
            value = enclosed.get(first, function.__globals__.get(first))
            for name in attributes:
                if isinstance(value, ModuleType | type):
                    value = getattr(value, name, None)
            owner = (
                value.__self__ if inspect.isroutine(value) and hasattr(value, "__self__") else None
            )
            if isinstance(value, _GENERATORS) or isinstance(owner, _GENERATORS):
                spelt, where = ".".join([first, *attributes]), place(code.co_filename, line)
                raise PluginError(f"{cls.__name__} draws from {spelt}, {HINT}\n{where}")
            if inspect.isroutine(value):
                waiting.append(value)


@contextlib.contextmanager
def numpy_untouched(cls: type, rule: str) -> Iterator[None]:
    """Raise if NumPy's global generator is used meanwhile, as by SciPy's `rvs`."""

    def position() -> Any:
        state: Any = np.random.get_state(legacy=False)["state"]  # noqa: NPY002
        return state.get("pos"), state["key"][0] if "key" in state else repr(state)

    before = position()
    yield
    if position() != before:
        where = place_of(cls, rule)
        raise PluginError(f"{cls.__name__} draws from NumPy's global generator, {HINT}\n{where}")


def start(plugins: Sequence[Any], arguments: Iterable[Any]) -> None:
    """Call each plug-in's `start` with its argument."""
    users = [cls for cls in set(map(type, plugins)) if not is_built_in(cls)]
    for cls in users:
        refuse_outside_generators(cls, ("start", *RULES))
    pairs = zip(plugins, arguments, strict=False)
    if not users:
        for plugin, argument in pairs:
            plugin.start(argument)
        return
    for cls, neighbours in itertools.groupby(pairs, lambda pair: type(pair[0])):
        built_in = is_built_in(cls)
        with contextlib.nullcontext() if built_in else numpy_untouched(cls, "start"):
            for plugin, argument in neighbours:
                plugin.start(argument)
        if not built_in:
            _refuse_unseeded(plugin, getattr(argument, "seed", None))


def _refuse_unseeded(plugin: Plugin, seed: int | None) -> None:
    for name, value in vars(plugin).items():
        if isinstance(value, np.random.Generator):
            entropy = getattr(value.bit_generator.seed_seq, "entropy", None)
            if isinstance(entropy, int) and entropy > _FRESH_ENTROPY and entropy != seed:
                who, where = type(plugin).__name__, place_of(type(plugin), "start")
                raise PluginError(f"{who}'s self.{name} has no seed, {HINT}\n{where}")
