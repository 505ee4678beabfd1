"""Compile plain Python functions with numba, with a disk cache that notices every edit.

numba's own cache watches one file, so it serves stale code after an edit to a helper elsewhere.
Here a function is named after a digest of its bytecode and of all that it reaches. Helpers need no
decorator: they are compiled along with their caller, and stay plain functions for everyone else.
"""

import contextlib
import functools
import inspect
from collections.abc import Callable, Mapping
from types import CellType, FunctionType, ModuleType
from typing import Any, Generic, ParamSpec, TypeVar

import numba
from numba.core import caching

from bidsim.compiler import Inlined
from bidsim.compiler.digest import fingerprint, is_users, names_in, source_digest

P = ParamSpec("P")
R = TypeVar("R")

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


def compile_function(function: Callable[..., Any], **options: Any) -> Any:
    """A numba dispatcher for `function` that is cached on disk."""
    dispatcher = _dispatcher(function, options, helper=False)
    if isinstance(dispatcher._cache, caching.NullCache):
        with contextlib.suppress(RuntimeError):  # no folder is writable: compile in each process
            dispatcher._cache = _Cache(dispatcher.py_func)
    return dispatcher


def compile_helper(function: Callable[..., Any], **options: Any) -> Any:
    """A dispatcher for `function` that only other compiled code can call.

    Its `names` are all the global and attribute names that it and its helpers mention.
    """
    return _dispatcher(function, options, helper=True)


def specialised(function: Any, constants: Mapping[str, object]) -> Any:
    """A copy of `function`, and of its module's others, in which `constants` replace globals."""
    scope = {**function.__globals__, **constants}
    for name, value in scope.items():
        if isinstance(value, FunctionType) and value.__globals__ is function.__globals__:
            scope[name] = FunctionType(value.__code__, scope, name)
    return scope[function.__name__]


def _is_own(value: object) -> bool:
    """Whether a function, module or plug-in is bidsim's or the user's, rather than a library's."""
    if isinstance(value, type):
        return issubclass(value, Inlined)
    if not isinstance(value, FunctionType | ModuleType):
        return False
    module = value.__module__ if isinstance(value, FunctionType) else value.__name__
    return str(module).partition(".")[0] == "bidsim" or is_users(module)


def _dispatcher(
    function: Any, options: dict[str, Any], helper: bool, callers: tuple[object, ...] = ()
) -> Any:
    names = names_in(function.__code__)
    reached, members = set(names), []

    def link(value: Any) -> Any:
        if isinstance(value, Kernel | numba.core.dispatcher.Dispatcher):
            return link(value.py_func)
        if not _is_own(value) or value in (*callers, function):
            return value
        if hasattr(value, "native"):  # a function that generates its own machine code
            return value.native
        if isinstance(value, FunctionType):
            callee = _dispatcher(value, options, True, (*callers, function))
            reached.update(callee.names)
            return callee
        stand_in = ModuleType(value.__name__)
        for name in names:
            member = inspect.getattr_static(value, name, value)
            if member is not value and not isinstance(member, ModuleType):
                setattr(stand_in, name, link(member))
        members.append(vars(stand_in))
        return stand_in

    scope = function.__globals__
    linked = {name: link(scope[name]) for name in names if name in scope}
    cells = [link(cell.cell_contents) for cell in function.__closure__ or ()]
    parts = function.__code__, function.__defaults__, linked, cells, members, options, helper
    name = f"{function.__name__}_{fingerprint([parts, source_digest(__package__)])[:20]}"
    if name not in _dispatchers:
        scope = {"__name__": __name__, **linked}
        closure = tuple(CellType(cell) for cell in cells)
        copy = FunctionType(function.__code__, scope, name, function.__defaults__, closure)
        copy.__qualname__ = name
        # NumPy's error model leaves division unchecked, which loops need in order to vectorise.
        flags = {"error_model": "numpy", "no_cfunc_wrapper": True, **options}
        flags["fastmath"] = set(options.get("fastmath", ()))
        if helper:
            flags |= {"forceinline": True, "no_cpython_wrapper": True}
        _dispatchers[name] = numba.njit(**flags)(copy)
        _dispatchers[name].names = reached
    return _dispatchers[name]


class _Cache(caching.FunctionCache):  # type: ignore[misc]
    """One index file a signature, so that processes compiling at once cannot mix them up."""

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        key = fingerprint([str(signature), codegen.magic_tuple()])[:20]
        base = f"{self._impl.filename_base}-{key}"
        self._cache_file = caching.IndexDataCacheFile(self._cache_path, base, key)
        return key
