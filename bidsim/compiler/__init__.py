"""The only code that knows numba's internals. It knows nothing of auctions."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])


def memoised(function: Function) -> Function:
    """`functools.cache`, typed so that mypy accepts classes as arguments."""
    return functools.cache(function)  # type: ignore[return-value]


class Inlined:
    """A class whose functions compiled code may call by name, as in `BGPacing.learn(self, …)`."""
