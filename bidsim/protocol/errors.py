"""The errors that bidsim raises on purpose. The command line prints them without a traceback."""

import difflib
import inspect
import linecache
from collections.abc import Iterable


class InputError(ValueError):
    """A parameter, scenario or data file is wrong. The message names the cause and the cure."""


class PluginError(ValueError):
    """A bidder or mechanism broke the market's rules, or raised, in the middle of a run."""


class PlainPythonWarning(UserWarning):
    """A plug-in could not be compiled, and runs as plain Python: right, but slowly."""


def unknown(what: str, name: object, known: Iterable[str]) -> str:
    """Say that `name` is not a known `what`, and suggest the nearest one."""
    choices = sorted(known)
    nearest = difflib.get_close_matches(str(name).lower(), choices, n=1)
    hint = f"did you mean {nearest[0]!r}?" if nearest else f"choose from {', '.join(choices)}"
    return f"unknown {what} {name!r}; {hint}"


def place(filename: str, line: int) -> str:
    """A line of the user's code, as a traceback shows it."""
    source = linecache.getline(filename, line).strip()
    return f'  File "{filename}", line {line}' + (f"\n    {source}" if source else "")


def place_of(cls: type, method: str) -> str:
    """Where a method is defined."""
    code = inspect.unwrap(getattr(cls, method)).__code__
    return place(code.co_filename, code.co_firstlineno)
