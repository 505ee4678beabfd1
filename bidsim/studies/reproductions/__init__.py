"""The papers' claims, measured. `bidsim reproduce` runs them.

A reproduction is one module in this package, and takes the module's name. The first line of its
docstring is its title, and its function `reproduce()` returns `Findings`. It fixes its own seeds,
runs in one process and writes no files. Modules whose names start with `_` are helpers.
"""

import importlib
import pkgutil
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from bidsim.protocol.errors import InputError

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Claim:
    """What a paper says, the number that follows from it, and the number measured.

    The three constructors compare numbers. A NaN measurement fails each of them.
    """

    claim: str
    prediction: str
    measurement: str
    holds: bool

    @classmethod
    def near(cls, claim: str, measured: float, predicted: float, within: float = 0.0) -> "Claim":
        """Holds if the two differ by at most `within`, rounding aside."""
        holds = abs(measured - predicted) <= within + 1e-9 * abs(predicted)
        margin = f" ± {within:.3g}" if within else ""
        return cls(claim, f"{predicted:.6g}{margin}", f"{measured:.6g}", bool(holds))

    @classmethod
    def at_least(cls, claim: str, measured: float, bound: float) -> "Claim":
        return cls(claim, f"≥ {bound:.4g}", f"{measured:.4g}", bool(measured >= bound))

    @classmethod
    def at_most(cls, claim: str, measured: float, bound: float) -> "Claim":
        return cls(claim, f"≤ {bound:.4g}", f"{measured:.4g}", bool(measured <= bound))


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
