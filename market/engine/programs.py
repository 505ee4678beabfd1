"""A plug-in class made ready for the engine: the layout of its state, and its kernels."""

import inspect
import re
import warnings
from collections.abc import Sequence
from itertools import repeat
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from bidsim.compiler import memoised, native
from bidsim.compiler.functions import compile_function, compile_helper, specialised
from bidsim.compiler.records import Array, Constant, Layout, Record, laid_out, record_class
from bidsim.market.engine import kernels
from bidsim.market.engine.state import mechanism_opener, state_opener
from bidsim.protocol.errors import PlainPythonWarning
from bidsim.protocol.plugin import Plugin, is_built_in, schema

TRACED = ("pacing_multiplier", "multiplier")
_RULES = ("bid", "learn", "idle", "tick", "renew", "convert", "clear", "quote", "gain", "add")
_NUMBERS = (int, float, np.integer, np.floating, np.bool_)


class Rules(NamedTuple):
    """The methods of a class that kernels can reach, and what those mention."""

    methods: tuple[tuple[str, Any], ...]
    attributes: tuple[str, ...]
    switches: tuple[str, ...]  # the parameters among them that are true or false


class CompiledClass(NamedTuple):
    record: type[Record]
    entry_points: dict[str, int]  # by kernel


def rules_of(cls: type[Plugin]) -> Rules:
    # What a user's rules refer to can change between runs, in a notebook say, so look again.
    return _known_rules(cls) if is_built_in(cls) else _find_rules(cls)


def _find_rules(cls: type[Plugin]) -> Rules:
    methods, names, waiting = {}, dict.fromkeys(TRACED), list(_RULES[::-1])
    while waiting:  # depth first, so that what `bid` and `learn` use shares a cache line
        if (name := waiting.pop()) in names:
            continue
        names[name], member = None, inspect.getattr_static(cls, name, None)
        member = getattr(member, "py_func", member)
        if isinstance(member, FunctionType) and name not in ("start", "validate"):
            # An index out of range in a user's rule must raise, not corrupt the run.
            methods[name] = compile_helper(member, boundscheck=not is_built_in(cls))
            waiting += sorted(methods[name].names)
    # A property is code, not state: reading it once would freeze it.
    attributes = [
        name
        for name in names
        if name not in methods and not isinstance(inspect.getattr_static(cls, name, None), property)
    ]
    fields = schema(cls).model_fields
    switches = [name for name in attributes if name in fields and fields[name].annotation is bool]
    switches += [name for name in attributes if name in cls.constant_flags]
    return Rules(tuple(sorted(methods.items())), tuple(attributes), tuple(switches))


_known_rules = memoised(_find_rules)


def state_of(plugins: Sequence[Plugin], rules: Rules) -> dict[str, tuple[Any, list[Any]]]:
    """The kind and the values of each attribute that compiled rules can use."""
    state = {}
    for name in rules.attributes:
        if hasattr(plugins[0], name):
            values: list[Any] = list(map(getattr, plugins, repeat(name), repeat(None)))
            kind = (
                Constant(values[0]) if name in rules.switches else _kind(plugins[0], name, values)
            )
            if kind is not None:
                state[name] = kind, values
    return state


def _kind(plugin: Plugin, name: str, values: list[Any]) -> Any:
    types = set(map(type, values))
    if types == {float}:
        return float
    if types <= {bool, np.bool_}:
        return bool
    if all(issubclass(each, _NUMBERS) for each in types):
        # `self.total = 0` must not truncate what is added later, so only declared ints are ints.
        whole = all(issubclass(each, int | np.integer) for each in types)
        return int if whole and _declared_whole(type(plugin), name) else float
    if types == {np.random.Generator}:
        return np.random.Generator
    if types == {np.ndarray} and all(value.flags.c_contiguous for value in values):
        shapes = {Array(value.dtype.str, value.ndim) for value in values}
        if len(shapes) == 1 and values[0].dtype.kind in "biuf" and values[0].ndim:
            return shapes.pop()
    return None


@memoised
def _declared_whole(cls: type, name: str) -> bool:
    hints = (inspect.get_annotations(base).get(name) for base in cls.__mro__)
    hint = str(next((hint for hint in hints if hint is not None), ""))
    return "float" not in hint and bool(re.search(r"\b(int|Count)\b", hint))


@memoised
def compile_program(
    cls: type[Plugin],
    rules: Rules,
    kinds: tuple[tuple[str, Any], ...],
    constants: tuple[tuple[str, Any], ...],
    wanted: tuple[str, ...],
) -> CompiledClass | None:
    """Compile the `wanted` kernels for a class, or warn and return None if numba cannot."""
    scope: dict[str, Any] = dict(constants)
    record = laid_out(record_class(cls.__name__, dict(kinds)), scope["LAYOUT"])
    opener = native.opener(record, dict(rules.methods))
    scope["open_plugins"], scope["open_state"] = opener, state_opener(scope["LAYOUT"])
    scope["open_mechanism"] = mechanism_opener(scope["LAYOUT"], scope["SHAPE"])
    if all(kind in (float, int, bool) or isinstance(kind, Constant) for _, kind in kinds):
        scope["VECTORISES"] = not scope.get("SPARSE")
    scope["SCATTERED"] = scope["LAYOUT"] is Layout.ROWS
    loops = [specialised(getattr(kernels, name), scope) for name in wanted]
    try:
        compiled = [compile_function(loop, no_cpython_wrapper=True) for loop in loops]
        return CompiledClass(
            record, dict(zip(wanted, map(native.entry_point, compiled), strict=True))
        )
    except Exception as error:
        if is_built_in(cls):
            raise
        warnings.warn(
            f"{cls.__name__} runs as plain Python, because numba cannot compile it "
            f"({_reason(error)}). Set `compiled = False` in the class if that is meant.",
            PlainPythonWarning,
            stacklevel=2,
        )
        return None


def _reason(error: Exception) -> str:
    """The line of numba's long report that says what it could not do."""
    text = re.sub(r"\x1b\[[\d;]*m|_[0-9a-f]{20}", "", str(error))
    clues = re.findall(r"(?:Untyped global name|Unknown attribute|Cannot resolve|>>> )[^\n]*", text)
    clue: str = clues[-1] if clues else text.strip().splitlines()[-1]
    return clue.removeprefix(">>> ")[:160]
