"""How the solver's loops are compiled."""

from collections.abc import Callable
from typing import ParamSpec, TypeVar

from bidsim.protocol.compiler import Kernel, summing_kernel

P = ParamSpec("P")
R = TypeVar("R")


def bare_kernel(function: Callable[P, R]) -> Kernel[P, R]:
    """A `summing_kernel` that cannot allocate arrays.

    So it need not count references to them, which costs more than an auction does.
    """
    return Kernel(function, **summing_kernel(function).options, _nrt=False)
