"""What a user is told when her plug-in fails or does not compile: the cause, the line, a cure."""

import difflib
import re
import sys
import traceback
from types import CodeType

from bidsim.compiler.bytecode import names_in
from bidsim.compiler.digest import is_users_file
from bidsim.compiler.raising import RULE
from bidsim.protocol.bidder import Auction, Clock, Conversions, Gap, Outcome
from bidsim.protocol.book import Book
from bidsim.protocol.errors import place, place_of, unknown
from bidsim.protocol.mechanism import Offer, Quote
from bidsim.protocol.plugin import Plugin, is_built_in

_STATE = "numbers, booleans, short tuples, contiguous NumPy arrays and `setting.generator()`"

_FIELDS: dict[str, tuple[str, ...]] = {
    cls.__name__: cls._fields for cls in (Auction, Clock, Conversions, Gap, Offer, Outcome)
}
_FIELDS |= {cls.__name__: tuple(cls._kinds) for cls in (Book, Quote)}
_REWRITE = "write it with loops or plainer NumPy"

# The first pattern that numba's report holds gives the explanation.
_CAUSES = {
    r"'super'|LOAD_SUPER_ATTR": "super() does not compile; write `Base.learn(self, outcome)`",
    r"\byield\b|generator expression": "write a list comprehension in place of the generator",
    r"setitem\(readonly array": (
        "this array is a global or the engine's; change a copy, or keep it on `self`"
    ),
    r"(?:setitem\(|attribute '\w+' of type )tuple of": (
        "a tuple or list cannot be changed; make it a NumPy array in `start`"
    ),
    r"[gs]etitem\((?:array\([^)]*\)|tuple of \w+), (?:\w*Tuple\([^)]*)?float64": (
        "an index is a float, or is given one elsewhere; write `int(index)`"
    ),
    r">>> choice\(": "`choice` compiles without `replace`; take from `rng.permutation(n)`",
    r"Untyped global name '(\w+)'": (
        r"\1 is not a number, an array, or a function that numba knows and that does not call "
        f"itself; {_REWRITE}"
    ),
    r"re-entrant": "a method that calls itself does not compile; write a loop",
    r"NameError: (name '\w+' is not defined)": r"\1",
    r"Unknown attribute '(\w+)' of type (?:Module\(<module '([\w.]+)'|(\w+))": (
        rf"numba has no \1 for \2\3; {_REWRITE}"
    ),
    r"Cannot unify (.*?) for '(\w+)": r"\2 holds two sorts of thing (\1); give each its own name",
    r">>> (\w+\(.*\))": rf"numba has no form of \1; {_REWRITE}",
}


def why_not_compiled(plugin: Plugin, code: CodeType | None, error: Exception) -> str:
    """`error` is numba's, from the user's function `code` if it arose in one."""
    report = re.sub(r"\x1b\[[\d;]*m|_[0-9a-f]{20}", "", str(error))
    cause = (
        getattr(error, "advice", None)
        or _state_at_fault(plugin, report)
        or _misspelt(report)
        or _cause(report)
    )
    if code is None:
        return cause
    line = getattr(getattr(error, "loc", None), "line", None)
    if line is None or error.loc.filename != code.co_filename:  # type: ignore[attr-defined]
        lines = re.findall(r"(?:line |\.py \()(\d+)", report)
        line = int(lines[-1]) if lines else code.co_firstlineno
    if "super" in names_in(code):
        cause = _cause("'super'")
    return f"{cause}\n{place(code.co_filename, line)}"


def _state_at_fault(plugin: Plugin, report: str) -> str | None:
    owner = re.escape(type(plugin).__name__)
    found = re.search(rf"attribute '(\w+)' of type {owner}\b|setattr: \({owner}\)\.(\w+)", report)
    if not found:
        return None
    name = found[1] or found[2]
    if not hasattr(plugin, name):
        if similar := difflib.get_close_matches(name, vars(plugin), n=1, cutoff=0.8):
            return f"self.{name} is not set in `start`; did you mean self.{similar[0]}?"
        return f"self.{name} has no value yet; give it a first one in `start`"
    value = getattr(plugin, name)
    if callable(value):
        return f"self.{name} is no plain method; make it one, or a function of the module"
    return f"self.{name} is a {type(value).__name__}, and compiled state is {_STATE}"


def _misspelt(report: str) -> str | None:
    found = re.search(r"Unknown attribute '(\w+)' of type (\w+)", report)
    if not found or found[2] not in _FIELDS:
        return None
    return f"{found[2]}: {unknown('field', found[1], _FIELDS[found[2]])}"


def _cause(report: str) -> str:
    for pattern, explanation in _CAUSES.items():
        if found := re.search(pattern, report):
            return found.expand(explanation)
    lines = (line for line in report.splitlines() if line.strip() and "Failed in" not in line)
    return f"{next(lines, '')[:200].rstrip('.')}; {_REWRITE}"


def where_raised(error: BaseException, cls: type[Plugin], rules: tuple[str, ...]) -> str:
    """The user's line that raised `error`. If the engine did, her first of these `rules`."""
    if is_built_in(cls):
        return ""
    members = (getattr(x, "__code__", None) for base in cls.__mro__ for x in vars(base).values())
    class_files = {code.co_filename for code in members if code}
    modules = (module for name, module in sys.modules.copy().items() if name.startswith("bidsim."))
    own_files = {getattr(module, "__file__", None) for module in modules}
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        path = frame.filename
        is_hers = frame.name == RULE or path in class_files or is_users_file(path)
        if frame.lineno and is_hers and path not in own_files:
            return f"\n{place(path, frame.lineno)}"
    own = (rule for rule in rules if hasattr(cls, rule) and not is_built_in(getattr(cls, rule)))
    return next((f"\n{place_of(cls, rule)}" for rule in own), "")
