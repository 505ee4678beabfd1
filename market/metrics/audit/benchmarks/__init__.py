"""Further benchmarks for the audit, one a module, each computed from one bidder's `History`.

A module defines `columns(history)`, a dict of her entries in the audit, and `wanted(bidder)`,
which says who gets them without asking. Modules whose names start with `_` are helpers.
"""

import importlib
import pkgutil
from types import ModuleType


def available() -> dict[str, ModuleType]:
    names = [each.name for each in pkgutil.iter_modules(__path__) if not each.name.startswith("_")]
    return {name: importlib.import_module(f"{__name__}.{name}") for name in names}
