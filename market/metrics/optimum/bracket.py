"""What the solver returns."""

from dataclasses import dataclass
from numbers import Real

import numpy as np

from bidsim.protocol.errors import InputError, PluginError
from bidsim.protocol.plugin import Floats


@dataclass(frozen=True, repr=False, eq=False)
class Optimum:
    """A bracket around the fractional hindsight optimum of liquid welfare.

    Some feasible allocation reaches `lower`. No allocation exceeds `upper`, which is the dual
    objective of `multipliers`, one in [0, 1] a bidder. `tolerance` is the relative width asked for.
    """

    lower: float
    upper: float
    multipliers: Floats
    tolerance: float

    @property
    def converged(self) -> bool:
        """Whether the bracket is as narrow as was asked."""
        return self.upper - self.lower <= self.tolerance * self.upper

    def __repr__(self) -> str:
        bounds = f"lower={self.lower:.10g}, upper={self.upper:.10g}"
        if self.converged:
            return f"Optimum({bounds})"
        width = 1 - self.lower / self.upper
        return f"Optimum({bounds}; not converged: {width:.1e} wide, asked for {self.tolerance:g})"


def total(parts: list[Optimum]) -> Optimum:
    """The optimum of a run from those of its periods."""
    if len(parts) == 1:
        return parts[0]
    lower, upper = sum(part.lower for part in parts), sum(part.upper for part in parts)
    return Optimum(lower, upper, np.array([part.multipliers for part in parts]), parts[0].tolerance)


def check_bound(reached: float, upper: float) -> None:
    """Refuse an optimum that some allocation has beaten by more than rounding."""
    if reached > upper * (1 + 1e-6):
        raise PluginError(
            f"a liquid welfare of {reached:.6g} was reached, which is above the optimum's bound of "
            f"{upper:.6g}. Either the values differ each time that they are read, or a valuation "
            "is not monotone and submodular"
        )


def check_tolerance(tolerance: float) -> None:
    if not (isinstance(tolerance, Real) and 0 < tolerance < 1):
        raise InputError(f"tolerance must be between 0 and 1, such as 1e-6, not {tolerance!r}")
