"""Seat a run's plug-ins at its desk: give each its state, and each cohort its kernels."""

import copy
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from bidsim.compiler.functions import specialised
from bidsim.compiler.records import Constant, Record, column, location, record_class
from bidsim.market.engine import kernels, programs
from bidsim.market.engine.state import Desk, layout_of
from bidsim.protocol.plugin import Ints, Plugin, is_built_in

AnyPlugin = TypeVar("AnyPlugin", bound=Plugin)

_Traced = record_class("Traced", {"multiplier": float})


def seat(plugin: AnyPlugin) -> AnyPlugin:
    """A run's own copy of a plug-in, so that one run leaves no mark on the next."""
    cls = type(plugin)
    other = object.__new__(cls)
    other.__dict__ = vars(plugin).copy() if is_built_in(cls) else copy.deepcopy(vars(plugin))
    other._frozen = False
    return other


class Group:
    """Started plug-ins of one class, with the same switches, that share one table of state.

    `hooks` says which kernel each of a cohort's `act`, `react` and `wake` stands for.
    """

    def __init__(
        self,
        desk: Desk,
        seats: Sequence[Plugin],
        rules: programs.Rules,
        hooks: Mapping[str, str],
        constants: Mapping[str, Any],
    ) -> None:
        self.desk, self.seats = desk, seats
        cls = type(seats[0])
        constants = {"LAYOUT": layout_of(desk), "SHAPE": None, **constants}
        self.traced = next((name for name in programs.TRACED if hasattr(seats[0], name)), None)
        state = programs.state_of(seats, rules)
        kinds = tuple((name, kind) for name, (kind, _) in state.items())
        wanted, fixed = tuple(hooks.values()), tuple(constants.items())
        made = programs.compile_program(cls, rules, kinds, fixed, wanted) if cls.compiled else None
        self.compiled = made is not None
        if self.traced not in state:
            self.traced = None
        self._numbers: list[str] = []  # the state that lives in the table and not on the seats
        if made is None:
            self.table: Record = _Traced(len(seats))
            self._callbacks = [self._in_python(name, constants) for name in wanted]
            self.entry_points = dict(zip(hooks, (-id(f) for f in self._callbacks), strict=True))
            self._publish(range(len(seats)))
        else:
            self.table = made.record(len(seats))
            self.entry_points = {hook: made.entry_points[name] for hook, name in hooks.items()}
            for name, (kind, values) in state.items():
                if kind in (float, int, bool):
                    column(self.table, name)[:] = values
                    self._numbers.append(name)
                elif not isinstance(kind, Constant):
                    for row, value in enumerate(values):
                        self.table._accessors[name].__set__(self.table[row], value)

    def install(self, cohort: int, first: int, end: int, row: int) -> None:
        """Let bidders `first` to `end` be a cohort whose states begin at `row`."""
        record = self.desk.cohorts[cohort]
        record.end = end
        record.states, record.stride = location(self.table[row - first])
        record.act = self.entry_points["act"]
        record.react = self.entry_points.get("react", 0)
        record.wake = self.entry_points.get("wake", 0)

    def traced_addresses(self, row: int, count: int) -> Ints:
        """Where the multipliers of some neighbouring seats lie."""
        first = location(self.table[row], self.traced if self.compiled else "multiplier")[0]
        return first + 8 * self.table._step * np.arange(count)

    def read(self, row: int) -> Any:
        """The plug-in in `row`, with its present state."""
        for name in self._numbers:
            setattr(self.seats[row], name, self.table._accessors[name].__get__(self.table[row]))
        return self.seats[row]

    def write(self, row: int, name: str, value: Any) -> None:
        in_table = self.compiled and name in self.table._accessors
        setattr(self.seats[row], name, value)
        if in_table:
            self.table._accessors[name].__set__(self.table[row], value)
        elif not self.compiled:
            self._publish([row])

    def _in_python(self, name: str, constants: Mapping[str, Any]) -> Callable[[], None]:
        origin, touched = location(self.table)[0], set()
        seats = self.seats

        class States:
            def __init__(self, address: int, stride: int) -> None:
                self.offset = (address - origin) // 8

            def __getitem__(self, index: int) -> Plugin:
                touched.add(index + self.offset)
                return seats[index + self.offset]

        desk = self.desk
        replaced = {"open_desk": lambda *_: desk, "open_states": States}
        kernel = specialised(getattr(kernels, name), {**constants, **replaced})

        def run() -> None:
            kernel(0)
            self._publish(touched)
            touched.clear()

        return run

    def _publish(self, rows: Any) -> None:
        """Copy plain Python plug-ins' multipliers to where the trace reads them."""
        if self.traced:
            for row in rows:
                self.table._cells[0, row] = getattr(self.seats[row], self.traced)


Terms = tuple[Mapping[str, str], Mapping[str, Any]]  # a group's hooks and constants


class Span(NamedTuple):
    """A cohort: bidders from `first` up to `end`, whose states begin at `row` of their group."""

    group: Group
    first: int
    end: int
    row: int


class Seating:
    """The plug-ins of one family, one for each bidder or None, in groups and cohorts."""

    def __init__(
        self,
        desk: Desk,
        seats: Sequence[Any],
        variant: Callable[[Any], object],
        terms: Callable[[Any], Terms],
        first_cohort: int,
    ) -> None:
        """Plug-ins of one class share a group if they agree in their switches and `variant`."""
        rules = {cls: programs.rules_of(cls) for cls in set(map(type, seats)) - {type(None)}}

        def key(each: Any) -> Any:
            if each is None:
                return None
            cls = type(each)
            return cls, variant(each), *[getattr(each, name) for name in rules[cls].switches]

        members: dict[Any, list[Any]] = {}
        spans, first = [], 0
        for label, neighbours in itertools.groupby(seats, key):
            cohort = list(neighbours)
            if label is not None:
                group = members.setdefault(label, [])
                spans.append((label, first, first + len(cohort), len(group)))
                group += cohort
            first += len(cohort)
        groups = {
            label: Group(desk, group, rules[label[0]], *terms(group[0]))
            for label, group in members.items()
        }
        self.cohorts = {
            cohort: Span(groups[label], first, end, row)
            for cohort, (label, first, end, row) in enumerate(spans, first_cohort)
        }
        for number, span in self.cohorts.items():
            span.group.install(number, span.first, span.end, span.row)
