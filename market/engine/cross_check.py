"""Run a kernel of a user's class both as plain Python and compiled, from the same state.

The checks in compiled code catch the differences from Python that are known. This looks for others.
"""

import contextlib
import functools
import io
import time
from collections import defaultdict
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from bidsim.compiler import memoised
from bidsim.compiler.cache import Notes
from bidsim.compiler.functions import kernel
from bidsim.compiler.native import call
from bidsim.compiler.records import column
from bidsim.market.engine.explanations import where_raised
from bidsim.market.engine.snapshot import Snapshot
from bidsim.protocol.errors import place_of
from bidsim.protocol.plugin import Plugin

if TYPE_CHECKING:
    from bidsim.market.engine.groups import Group

CALLS = 300  # of each kernel
SECONDS = 0.12  # for each kernel, if that comes first
_LATER_SECONDS = 0.0005  # for each kernel in each later run, if the first was too short
_BEGUN, _DIFFERS = "run both ways", "differs from Python: "  # notes
_BIDDERS = 4  # of a cohort, in each call
_TOLERANCE = 1e-6  # sums and exponentials may round differently, also in float32
_ZERO = 1e-12

# The rule that a message about a kernel points to.
RULE_OF = {name: name for name in ("bid", "learn", "convert", "clear", "quote")}
RULE_OF |= {"notify": "tick", "appraise": "gain", "acquire": "add"}


def known_difference(notes: Notes) -> str | None:
    """Why an earlier run found that these rules must stay in Python."""
    reasons = (name.removeprefix(_DIFFERS) for name in notes.names if name.startswith(_DIFFERS))
    return min(reasons, default=None)


class CrossCheck:
    """Stands in for a group's kernels during their first calls, unless the `notes` say they passed.

    Where both ways agree, the compiled result stands, so a run is the same with or without this.
    Where they do not, Python's stands, and the group goes on in Python.
    """

    def __init__(self, group: "Group", entry_points: dict[str, int], notes: Notes) -> None:
        self._group, self._entry_points, self._notes = group, entry_points, notes
        self._passed = f"agrees with Python in {sorted(entry_points)}"
        self._before, self._rows = Snapshot(), dict[int, None]()
        self._left = dict.fromkeys(
            entry_points, _LATER_SECONDS if _BEGUN in notes.names else SECONDS
        )
        if self._passed not in notes.names:
            for name in entry_points:
                plain = group.in_python(name, self._fetch)
                group.set_kernel(name, functools.partial(self._call, name, plain))

    def _call(self, name: str, plain: Callable[[], None]) -> None:
        group, target = self._group, self._entry_points[name]
        address = (group.book or group.engine).address
        _call_compiled(0, address)  # so that loading it does not count
        began, spent, arguments = time.process_time(), _spent(self._notes), group.engine.call
        first, last = arguments.first, arguments.last
        start, stop = first, last
        if name in ("bid", "learn") and last - first > _BIDDERS:
            start += spent[name, "calls"] * _BIDDERS % (last - first)
            if name == "learn":  # a winner takes other branches than the rest
                order = group.engine.participants.order
                entries = order[first:last] if len(order) else slice(first, last)
                start = first + int(column(group.engine.entries, "bid")[entries].argmax())
            stop = min(start + _BIDDERS, last)
        if first < start:
            arguments.first, arguments.last = first, start
            _call_compiled(target, address)
        arguments.first, arguments.last = start, stop
        self._both_ways(name, plain, lambda: _call_compiled(target, address))
        if stop < last:
            arguments.first, arguments.last = stop, last
            _call_compiled(target if group.compiled else group.kernels[name], address)
        arguments.first, arguments.last = first, last
        if group.compiled:
            self._count(name, time.process_time() - began)

    def _count(self, name: str, seconds: float) -> None:
        """Hand over to the compiled kernel once this one has been checked enough."""
        spent = _spent(self._notes)
        spent[name, "calls"] += 1
        spent[name, "seconds"] += seconds
        self._left[name] -= seconds
        enough = spent[name, "calls"] >= CALLS or spent[name, "seconds"] > SECONDS
        if enough or self._left[name] < 0:
            self._group.set_kernel(name, self._entry_points[name])
        self._notes.add(self._passed if enough and name in ("bid", "clear", "appraise") else _BEGUN)

    def _fetch(self, row: int) -> Plugin:
        plugin: Plugin = self._group.plugins[row]
        if row not in self._rows:
            self._rows[row] = None
            self._before.add(self._group.read(row), *vars(plugin).values())
        return plugin

    def _both_ways(
        self, name: str, plain: Callable[[], None], compiled: Callable[[], None]
    ) -> None:
        group, engine = self._group, self._group.engine
        self._before, self._rows = Snapshot(), {}
        self._before.add(
            engine._cells, engine.entries._cells, engine.accounts._cells, engine.quotes._cells
        )
        if group.book is not None:
            self._before.add(group.book._cells, *group.book._held.values())
        cls, rule = type(group.plugins[0]), RULE_OF[name]
        # The user sees what a rule prints only once.
        with contextlib.redirect_stdout(io.StringIO()), np.errstate(all="ignore"):
            python_error = _raised_by(plain)
        expected, after = self._results(), self._before.again()
        self._before.restore()
        error = _raised_by(compiled)
        if python_error:
            if not error:
                reason = f"compiled, it misses an error{where_raised(python_error, cls, (rule,))}"
                self._notes.add(_DIFFERS + reason)
            raise python_error
        if error:
            reason = f"compiled, it raises where Python does not ({error})"
            reason += where_raised(error, cls, (rule,))
        else:
            for row in self._rows:
                group.read(row)
            found = self._results()
            differing = (key[1] for key in expected if not _agree(expected[key], found[key]))
            if (label := next(differing, None)) is None:
                return
            reason = f"compiled, it gives another value for {label}\n{place_of(cls, rule)}"
        self._notes.add(_DIFFERS + reason)
        after.restore()
        others = (row for row in range(len(group.plugins)) if row not in self._rows)
        group.continue_in_python(others, reason)

    def _results(self) -> dict[tuple[int, str], Any]:
        """What a kernel has told the engine, and the state of the plug-ins that it reached."""
        group, engine, book = self._group, self._group.engine, self._group.book
        told: dict[str, Any] = {
            "the bid": column(engine.entries, "bid"),
            "the gain": engine.call.amount,
        }
        if book is not None:
            told = {"the winners": book.winners, "the prices": book.prices, "book.rng": book.rng}
            told["a quote"] = engine.quotes._cells
        results = {(-1, label): _frozen(value) for label, value in told.items()}
        for row in self._rows:
            for name in group.table._accessors:
                results[row, f"self.{name}"] = _frozen(getattr(group.plugins[row], name))
        return results


@memoised
def _spent(notes: Notes) -> defaultdict[tuple[str, str], Any]:
    """The calls and seconds that each kernel has had so far, over this process's runs."""
    return defaultdict(int)


@kernel
def _call_compiled(target: int, address: int) -> None:
    if target:
        call(target, address)


def _raised_by(run: Callable[[], None]) -> Exception | None:
    try:
        run()
    except Exception as error:
        return error
    return None


def _frozen(value: Any) -> Any:
    if isinstance(value, np.random.Generator):
        return repr(value.bit_generator.state["state"])
    return value.copy() if isinstance(value, np.ndarray) else value


def _agree(plain: Any, compiled: Any) -> bool:
    if isinstance(plain, np.ndarray) or isinstance(compiled, np.ndarray):
        if np.shape(plain) != np.shape(compiled):
            return False
        same = np.array_equal(plain, compiled)
    else:
        same = plain == compiled
    return same or (
        not isinstance(plain, str) and np.allclose(plain, compiled, _TOLERANCE, _ZERO, True)
    )
