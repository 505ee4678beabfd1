"""What the solver returns."""

from dataclasses import dataclass
from numbers import Real

from bidsim.protocol.errors import InputError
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


def check_tolerance(tolerance: float) -> None:
    if not (isinstance(tolerance, Real) and 0 < tolerance < 1):
        raise InputError(f"tolerance must be between 0 and 1, such as 1e-6, not {tolerance!r}")
