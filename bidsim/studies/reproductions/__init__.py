"""The papers' claims, measured. `bidsim reproduce` runs them.

A reproduction is one module in this package, and takes the module's name. The first line of its
docstring is its title, and its function `reproduce()` returns `Findings`. It fixes its own seeds,
runs in one process and writes no files. Modules whose names start with `_` are helpers.
"""

import importlib
import math
import pkgutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

from bidsim.protocol.errors import InputError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Control = tuple[str, float]  # a rule that lacks the property, and the same measurement of it


@dataclass(frozen=True)
class Claim:
    """What a paper says, the number that follows from it, and the number measured.

    A claim about how a rule performs has a `control`, which must fail it. The others are of the
    `kind` "formula" or "example". A `known_miss` does not hold at the horizons that we can run.
    """

    claim: str
    prediction: str
    measurement: str
    holds: bool
    kind: Literal["performance", "example", "formula"] = "example"
    control: str | None = None
    control_measurement: str | None = None
    control_holds: bool | None = None
    note: str = ""
    known_miss: bool = False

    @classmethod
    def near(
        cls,
        claim: str,
        measured: float,
        predicted: float,
        within: float = 0.0,
        control: Control | None = None,
    ) -> "Claim":
        """Holds if the two differ by at most `within`, rounding aside."""
        shown = f"{predicted:.6g} ± {within:.3g}" if within else f"{predicted:.6g}"
        margin = within + 1e-9 * abs(predicted)
        return cls._within(claim, shown, measured, predicted - margin, predicted + margin, control)

    @classmethod
    def at_least(
        cls, claim: str, measured: float, bound: float, control: Control | None = None
    ) -> "Claim":
        return cls._within(claim, f"≥ {bound:.4g}", measured, bound, math.inf, control)

    @classmethod
    def at_most(
        cls, claim: str, measured: float, bound: float, control: Control | None = None
    ) -> "Claim":
        return cls._within(claim, f"≤ {bound:.4g}", measured, -math.inf, bound, control)

    @classmethod
    def _within(
        cls,
        claim: str,
        shown: str,
        measured: float,
        low: float,
        high: float,
        control: Control | None,
    ) -> "Claim":
        if not (math.isfinite(low) or math.isfinite(high)):
            raise ValueError(f"a claim needs a finite limit, but this one has {shown}: {claim}")
        found = cls(claim, shown, f"{measured:.5g}", bool(low <= measured <= high))
        if control is None:
            return found
        name, other = control
        if math.isnan(other):  # it would fail any limit, and so show nothing
            raise ValueError(f"the control could not be measured: {claim}")
        return replace(
            found,
            kind="performance",
            control=name,
            control_measurement=f"{other:.5g}",
            control_holds=bool(low <= other <= high),
        )

    def formula(self) -> "Claim":
        """The same, as a check of a closed form that no run enters."""
        return replace(self, kind="formula")

    def noting(self, note: str, known_miss: bool = False) -> "Claim":
        return replace(self, note=note, known_miss=known_miss and not self.holds)

    @property
    def as_expected(self) -> bool:
        return (self.holds or self.known_miss) and not self.control_holds


@dataclass(frozen=True)
class Findings:
    """A reproduction's claims, and one figure that was made without pyplot."""

    claims: Sequence[Claim]
    figure: "Figure"


def names() -> list[str]:
    """The reproductions that exist."""
    return [each.name for each in pkgutil.iter_modules(__path__) if not each.name.startswith("_")]


def title(name: str) -> str:
    """Which paper or question a reproduction is about."""
    return str(importlib.import_module(_module(name)).__doc__).splitlines()[0].rstrip(".")


def reproduce(name: str) -> Findings:
    """Run one reproduction."""
    findings: Findings = importlib.import_module(_module(name)).reproduce()
    return findings


def _module(name: str) -> str:
    if name not in names():
        raise InputError(f"there is no reproduction {name!r}; choose from {', '.join(names())}")
    return f"{__name__}.{name}"
