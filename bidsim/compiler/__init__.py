"""The only code that knows numba's internals. It knows nothing of auctions."""

import contextlib
import functools
import gc
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])


def memoised(function: Function) -> Function:
    """`functools.cache`, typed so that mypy accepts classes as arguments."""
    return functools.cache(function)  # type: ignore[return-value]


class Inlined:
    """A class whose functions compiled code may call by name, as in `BGPacing.learn(self, …)`."""


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """For work that makes many lasting objects. The garbage collector would visit them again and
    again, which takes a tenth of the time and frees little."""
    collects = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collects:
            gc.enable()
