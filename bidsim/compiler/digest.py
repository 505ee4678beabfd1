"""Digests of data and of users' code, which are the same in every process.

They name compiled code in its cache, and decide whether two runs may share an optimum and whether a
folder holds the same study. So they err on one side only: things that differ never share a digest.
"""

import contextlib
import enum
import functools
import hashlib
import importlib
import inspect
import os
import re
import sys
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from bidsim.compiler import Inlined
from bidsim.compiler.bytecode import globals_in, imports, names_in

_LIBRARY_FOLDERS = {"site-packages", "dist-packages"}
_ALWAYS_LIBRARIES = {"bidsim", "numba", "numpy", "pandas", "scipy"}  # wherever they lie
_ATOMS = (type(None), bool, int, float, complex, str, bytes)
# SciPy's distributions hold NumPy's global generator, which bidsim never draws from.
_IDLE = {"_random_state", "_has_canonical_format", "_has_sorted_indices", "__networkx_cache__"}
_BOOKKEEPING = {
    *("__annotations__", "__dict__", "__doc__", "__firstlineno__", "__module__", "__qualname__"),
    *("__slotnames__", "__static_attributes__", "__weakref__", "_abc_impl"),
    *("__dataclass_fields__", "__dataclass_params__"),
}


def fingerprint(value: object) -> str:
    return Fingerprint(value).digest


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@functools.cache
def source_digest(*packages: str) -> str:
    """Of these packages' source, which can be edited while their version stays the same."""
    folders = [Path(importlib.import_module(name).__path__[0]) for name in packages]
    return fingerprint([file_digest(path) for top in folders for path in sorted(top.rglob("*.py"))])


def is_users(module: str | None) -> bool:
    """Whether a module is a script, a notebook or a file of the user's, and not a library."""
    if str(module).partition(".")[0] in _ALWAYS_LIBRARIES:
        return False
    if module == "__main__" or module not in sys.modules:
        return True
    found = vars(sys.modules[module])
    if found.get("__file__") is None and "__path__" in found:  # a folder without __init__.py
        return any(is_users_file(os.path.join(top, "__init__.py")) for top in found["__path__"])
    return is_users_file(found.get("__file__") or "")


@functools.cache
def is_users_file(name: str) -> bool:
    # Not by `sysconfig`, whose paths miss `pip install --user` and Homebrew's links.
    path, standard = Path(name).resolve(), Path(os.__file__).resolve().parent
    installed = _LIBRARY_FOLDERS & {*path.parts, *Path(name).parts}
    return path.suffix == ".py" and not installed and not path.is_relative_to(standard)


class Fingerprint:
    """The `digest` of a value and of all that it reaches, and the user's `modules` and `classes`.

    A user's functions count by their bytecode, defaults, closures and the globals that they name,
    so comments do not count. A library's count by name. Objects count by what pickle would save.
    """

    def __init__(self, value: object) -> None:
        self.modules: set[str] = set()
        self.classes: list[type] = []
        self._seen: dict[int, tuple[object, bytes]] = {}  # the object keeps its id from reuse
        self._open: dict[int, int] = {}  # how deep each object that is being read lies
        self.digest = self._of(value).hex()

    def _of(self, value: Any) -> bytes:
        if type(value) in _ATOMS:
            return repr(value).encode()
        if id(value) in self._open:
            return f"cycle {len(self._open) - self._open[id(value)]}".encode()
        if id(value) not in self._seen:
            self._open[id(value)], digest = len(self._open), hashlib.sha256()
            for part in self._parts(value):
                if isinstance(part, memoryview):
                    digest.update(part)
                else:
                    text = self._of(part)
                    digest.update(b"%d:%b" % (len(text), text))
            del self._open[id(value)]
            self._seen[id(value)] = value, digest.digest()
        return self._seen[id(value)][1]

    def _parts(self, value: Any) -> Iterator[Any]:
        kind = type(value)
        yield kind.__name__
        if kind in (np.ndarray, np.memmap) and not value.dtype.hasobject:
            yield f"{value.dtype.descr if value.dtype.names else value.dtype.str}{value.shape}"
            yield np.ascontiguousarray(value).reshape(-1).view(np.uint8).data
        elif kind in (list, tuple):
            yield from value
        elif kind is dict:
            for item in value.items():
                yield from item
        elif kind in (set, frozenset):
            yield from sorted(map(self._of, value))
        elif isinstance(value, CodeType):
            yield value.co_code, value.co_names, value.co_varnames, value.co_exceptiontable
            yield value.co_argcount, value.co_kwonlyargcount, value.co_consts
        elif isinstance(value, ModuleType):
            yield value.__name__  # the function that names it says which members count
        elif isinstance(value, type | FunctionType):
            yield from self._definition(value)
        elif isinstance(value, property):
            yield value.fget, value.fset
        elif isinstance(value, MethodType):
            yield value.__func__, value.__self__
        elif isinstance(value, functools.cached_property):
            yield value.func
        elif not is_users(kind.__module__) and hasattr(value, "__wrapped__"):
            yield value.__wrapped__  # cached, compiled, static and class methods
        else:
            yield from self._state(value)

    def _definition(self, value: Any) -> Iterator[Any]:
        if not is_users(value.__module__):
            yield value.__module__, value.__qualname__, getattr(value, "_fields", None)
            if isinstance(value, FunctionType):
                yield closure_of(value) if "<locals>" in value.__qualname__ else None
            elif issubclass(value, enum.Enum):
                yield repr(value.__members__)
            elif issubclass(value, Inlined) and not value.__module__.startswith("bidsim."):
                yield file_digest(Path(inspect.getfile(value)))  # an installed package's plug-in
            return
        self.modules.add(value.__module__)
        if isinstance(value, type):
            self.classes.append(value)
            members = {name: part for name, part in vars(value).items() if name not in _BOOKKEEPING}
            hints = re.sub(" at 0x\\w+", "", repr(own_annotations(value)))
            yield value.__name__, value.__bases__, hints, sorted(members.items())
            return
        names = names_in(value.__code__)
        scope = value.__globals__
        reached = {name: scope[name] for name in globals_in(value.__code__) if name in scope}
        closure = closure_of(value)
        yield value.__code__, value.__defaults__, value.__kwdefaults__, closure, reached
        yield vars(value)
        modules = [each for each in [*reached.values(), *closure] if isinstance(each, ModuleType)]
        modules += _imported(value.__code__)
        for module in modules:  # grows, so that package.module.function is reached
            if is_users(module.__name__):
                self.modules.add(module.__name__)
                members = {name: vars(module)[name] for name in names if name in vars(module)}
                inner = (each for each in members.values() if isinstance(each, ModuleType))
                modules += [each for each in inner if each not in modules]
                yield members

    def _state(self, value: Any) -> Iterator[Any]:
        kind = type(value)
        try:
            reduced = value.__reduce_ex__(4)
        except Exception:  # an open file or the like, which can be shown to equal nothing
            yield uuid.uuid4().hex
            return
        if isinstance(reduced, str):
            yield getattr(value, "__module__", None), reduced
            return
        maker, arguments, state, items, pairs = (*reduced, None, None, None)[:5]
        if isinstance(state, Mapping):
            state = {name: part for name, part in state.items() if not _is_idle(kind, name)}
        yield kind, maker, arguments, state, list(items or ()), list(pairs or ())


def own_annotations(cls: type) -> dict[str, Any]:
    """With postponed ones looked up, as far as they can be."""
    try:
        return inspect.get_annotations(cls, eval_str=True)
    except NameError:
        return inspect.get_annotations(cls)


def _is_idle(kind: type, name: object) -> bool:
    """Whether a library's attribute changes with use, and has no bearing on results."""
    lazy = isinstance(getattr(kind, str(name), None), functools.cached_property)
    return (lazy or name in _IDLE) and not is_users(kind.__module__)


def closure_of(function: FunctionType) -> list[Any]:
    # An empty cell shows no contents.
    cells = function.__closure__ or ()
    return [None if repr(cell).endswith("empty>") else cell.cell_contents for cell in cells]


def _imported(code: CodeType) -> Iterator[ModuleType]:
    for name in imports(code):
        with contextlib.suppress(ImportError, ValueError):
            yield importlib.import_module(name)
