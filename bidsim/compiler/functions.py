"""Compile plain Python functions with numba, with a disk cache that notices every edit.

numba's own cache watches one file, so it serves stale code after an edit to a helper elsewhere.
Here a function is named after a digest of its bytecode and of all that it reaches. Helpers need no
decorator: they are compiled along with their caller, and stay plain functions for everyone else.
"""

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from types import CellType, FunctionType, ModuleType
from typing import Any, Generic, ParamSpec, TypeVar

import numba
import numpy as np
from numba.core import caching, compiler_lock, registry

from bidsim.compiler import Inlined, collector_paused
from bidsim.compiler.bytecode import globals_in, mentions, names_in
from bidsim.compiler.cache import Cache
from bidsim.compiler.digest import closure_of, fingerprint, is_users, source_digest
from bidsim.compiler.pipeline import InheritedCode, OwnCode, UsersCode

P = ParamSpec("P")
R = TypeVar("R")

JIT_DISABLED = bool(numba.config.DISABLE_JIT)  # by NUMBA_DISABLE_JIT, as for a debugger

_dispatchers: dict[str, Any] = {}


class Kernel(Generic[P, R]):
    """A function that is compiled, or loaded from the cache, on its first call."""

    def __init__(self, function: Callable[P, R], **options: Any) -> None:
        self.py_func = function
        self.options = options
        functools.update_wrapper(self, function)

    @functools.cached_property
    def dispatcher(self) -> Callable[P, R]:
        compiled: Callable[P, R] = compile_function(self.py_func, **self.options)
        return compiled

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.dispatcher(*args, **kwargs)


def kernel(function: Callable[P, R]) -> Kernel[P, R]:
    """Compile `function` and the helpers that it calls, with exact floating-point arithmetic."""
    return Kernel(function)


def summing_kernel(function: Callable[P, R]) -> Kernel[P, R]:
    """Like `kernel`, but sums may be reordered and fused, so that they vectorise."""
    return Kernel(function, fastmath=("reassoc", "contract", "nsz"))


def borrowing_kernel(function: Callable[P, R], **options: Any) -> Kernel[P, R]:
    """Like `kernel`, for one that makes no array. It does not count its references to those that
    it is given, which can take longer than its work where a loop passes them to a helper."""
    return Kernel(function, **options, _nrt=False)


def compile_function(function: Callable[..., Any], **options: Any) -> Any:
    """A numba dispatcher for `function` that is cached on disk."""
    dispatcher = _dispatcher(function, options, helper=False)
    if isinstance(dispatcher._cache, caching.NullCache):
        with contextlib.suppress(RuntimeError):  # no folder is writable: compile in each process
            dispatcher._cache = Cache(dispatcher.py_func)
    return dispatcher


def compile_helper(function: Callable[..., Any], **options: Any) -> Any:
    """A dispatcher for `function` that only other compiled code can call.

    Its `names` are all the global and attribute names that it and its helpers mention. With
    `pipeline=UsersCode`, indices are checked, and the user's functions raise where Python would.
    """
    return _dispatcher(function, options, helper=True)


def specialised(function: Any, constants: Mapping[str, object]) -> Any:
    """A copy of `function`, and of its module's others, in which `constants` replace globals."""
    scope = {**function.__globals__, **constants}
    for name, value in scope.items():
        if isinstance(value, FunctionType) and value.__globals__ is function.__globals__:
            scope[name] = FunctionType(value.__code__, scope, name)
    return scope[function.__name__]


class _Dispatcher(registry.CPUDispatcher):  # type: ignore[misc]
    def __init__(self, function: Any, flags: dict[str, Any], pipeline: type) -> None:
        super().__init__(function, {}, {"nopython": True, **flags}, pipeline)
        self.pipeline, self.is_users = pipeline, pipeline is UsersCode
        self.names: set[str] = set()

    def compile(self, signature: Any) -> Any:
        """Also under NUMBA_DISABLE_JIT: the engine works on addresses, and has no Python form."""
        with compiler_lock.global_compiler_lock, collector_paused():
            before, numba.config.DISABLE_JIT = numba.config.DISABLE_JIT, False
            try:
                return super().compile(signature)
            finally:
                numba.config.DISABLE_JIT = before


def _package(value: FunctionType | ModuleType) -> str:
    name = value.__module__ if isinstance(value, FunctionType) else value.__name__
    return str(name).partition(".")[0]


class _Linker:
    """Finds what stands for each of a function's globals in compiled code."""

    def __init__(self, function: Any, options: dict[str, Any], callers: tuple[Any, ...]) -> None:
        self._function, self._options, self._callers = function, options, (*callers, function)
        self.names = set(names_in(function.__code__))  # grows by those of its helpers
        self.members: list[Any] = []  # of the modules and classes that it names

    def link(self, value: Any, path: Sequence[str]) -> Any:
        """`path` is how the function spells the value, as in `bidsim.agents.BGPacing`."""
        options = self._options
        if isinstance(value, Kernel) and "_nrt" in value.options:  # it borrows for any caller
            options = options | {"_nrt": False}
        if isinstance(value, Kernel | numba.core.dispatcher.Dispatcher):
            value = value.__wrapped__  # type: ignore[union-attr]
        elif isinstance(value, np.ndarray):
            return value.copy()  # numba reads a large one in place, and so would see later changes
        elif not self._is_own(value):
            return value
        if value in self._callers:
            return value  # recursion does not compile, and so cannot overflow the stack
        if hasattr(value, "native"):  # a function that generates its own machine code
            return value.native
        if isinstance(value, FunctionType):
            callee = _dispatcher(value, options, True, self._callers)
            self.names |= callee.names
            return callee
        stand_in, depth = ModuleType(value.__name__), len(path)
        spelt = [each.names for each in mentions(self._function.__code__)]
        for name in sorted({x[depth] for x in spelt if x[:depth] == path and len(x) > depth}):
            if hasattr(value, name):
                setattr(stand_in, name, self.link(getattr(value, name), (*path, name)))
        self.members.append(vars(stand_in))
        return stand_in

    def _is_own(self, value: object) -> bool:
        """Whether it is bidsim's, the user's or the function's own package's, and no library's."""
        if isinstance(value, type):
            return issubclass(value, Inlined)
        if not isinstance(value, FunctionType | ModuleType):
            return False
        module = value.__module__ if isinstance(value, FunctionType) else value.__name__
        return _package(value) in ("bidsim", _package(self._function)) or is_users(module)


def _dispatcher(
    function: Any, options: dict[str, Any], helper: bool, callers: tuple[object, ...] = ()
) -> Any:
    code, scope, linker = (
        function.__code__,
        function.__globals__,
        _Linker(function, options, callers),
    )
    linked = {name: linker.link(scope[name], (name,)) for name in globals_in(code) if name in scope}
    enclosed = zip(code.co_freevars, closure_of(function), strict=True)
    cells = [linker.link(value, (name,)) for name, value in enclosed]
    parts = [code, function.__defaults__, linked, cells, linker.members, options, helper]
    pipeline = options.get("pipeline", OwnCode)
    if pipeline is UsersCode and _package(function) == "bidsim":
        pipeline = InheritedCode
    if pipeline is UsersCode:  # its errors name the line
        parts += [code.co_filename, code.co_firstlineno, code.co_linetable]
    name = f"{function.__name__}_{fingerprint([parts, source_digest(__package__)])[:20]}"
    if name not in _dispatchers:
        closure = tuple(CellType(cell) for cell in cells)
        scope = {"__name__": __name__, **linked}
        copy = FunctionType(code, scope, name, function.__defaults__, closure)
        copy.__qualname__ = name
        # NumPy's error model leaves division unchecked, which loops need in order to vectorise.
        flags = {"error_model": "numpy", "no_cfunc_wrapper": True, **options}
        flags["boundscheck"] = flags.pop("pipeline", None) is UsersCode
        flags["fastmath"] = set(options.get("fastmath", ()))
        if helper:
            flags |= {"forceinline": True, "no_cpython_wrapper": True}
        _dispatchers[name] = _Dispatcher(copy, flags, pipeline)
        _dispatchers[name].names = linker.names
    return _dispatchers[name]
