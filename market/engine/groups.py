"""The state of a run's plug-ins, and the kernels that work on it: compiled, or plain Python."""

import functools
import warnings
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from bidsim.compiler.functions import JIT_DISABLED, specialised
from bidsim.compiler.records import (
    Array,
    Constant,
    Items,
    Record,
    column,
    location,
    record_class,
    release_arrays,
)
from bidsim.market.engine import kernels, programs
from bidsim.market.engine.cross_check import RULE_OF, CrossCheck, known_difference
from bidsim.market.engine.explanations import why_not_compiled
from bidsim.market.engine.state import EngineState, MechanismState, layout_of
from bidsim.protocol.errors import InputError, PlainPythonWarning
from bidsim.protocol.plugin import Ints, Plugin, class_data, is_built_in
from bidsim.protocol.randomness import numpy_untouched

_Traced = record_class("Traced", dict.fromkeys(programs.TRACED, float))
_WATCHED_CALLS = 300  # of a plain Python kernel, in which a library's random draws are looked for


class Group:
    """Started plug-ins of one class, with the same switches, that share one table of state.

    `wanted` names its functions in `kernels.py`, and `constants` their placeholders. A mechanism
    also has its `book`.
    """

    def __init__(
        self,
        engine: EngineState,
        plugins: Sequence[Plugin],
        rules: programs.Rules,
        wanted: tuple[str, ...],
        constants: Mapping[str, Any],
        book: MechanismState | None = None,
    ) -> None:
        self.engine, self.book, self.plugins, self._rules = engine, book, plugins, rules
        self._wanted = wanted
        self._constants = {"LAYOUT": layout_of(engine), "SHAPE": None, **constants}
        self._bound: list[tuple[Record, dict[str, str]]] = []
        self._callbacks: list[Callable[[], None]] = []  # the engine holds only their ids
        self.kernels: dict[str, int] = {}
        self.table: Record
        self.compiled = False
        cls, state = type(plugins[0]), programs.state_of(plugins, rules)
        self.traced = next((name for name in programs.TRACED if name in state), None)
        kinds = tuple((name, kind) for name, (kind, _) in state.items())
        made = self._compile(kinds) if cls.compiled and not JIT_DISABLED else None
        if made is None:
            self.table = _Traced(len(plugins))
            self._use_python()
            return
        self.table, self.compiled = made.record(len(plugins)), True
        for name, (_, values) in state.items():
            self._store(name, values)
        self.kernels = dict(made.entry_points)
        if not is_built_in(cls):
            weakref.finalize(self, release_arrays, self.table).atexit = False
            CrossCheck(self, made.entry_points, programs.notes_on(rules, kinds))

    def _compile(self, kinds: programs.Kinds) -> programs.CompiledClass | None:
        cls, constants = type(self.plugins[0]), tuple(self._constants.items())
        if not is_built_in(cls) and (
            reason := known_difference(programs.notes_on(self._rules, kinds))
        ):
            self._warn(reason)
            return None
        made = programs.compile_program(cls, self._rules, kinds, constants, self._wanted)
        if isinstance(made, programs.CompiledClass):
            return made
        self._warn(why_not_compiled(self.plugins[0], *made))
        return None

    def _warn(self, reason: str) -> None:
        message = (
            f"{type(self.plugins[0]).__name__} runs as plain Python, which is slow: "
            f"{reason}\nSet `compiled = False` in the class if that is meant."
        )
        warnings.warn(message, PlainPythonWarning, stacklevel=2)

    def _store(self, name: str, values: list[Any]) -> None:
        kind = self.table._kinds[name]
        if kind in (float, int, bool):
            if len(values) > 1 or values[0]:  # it starts as zeros
                column(self.table, name)[:] = values
        elif not isinstance(kind, Constant):
            for row, value in enumerate(values):
                self.table._accessors[name].__set__(self.table[row], value)

    def bind(self, record: Record, **kernels: str) -> None:
        """Keep these fields of `record` pointing at these kernels, or at zero for one it lacks."""
        self._bound.append((record, kernels))
        for field, name in kernels.items():
            setattr(record, field, self.kernels.get(name, 0))

    def set_kernel(self, name: str, kernel: int | Callable[[], None]) -> None:
        """Have the engine call this address, or this Python function, from now on."""
        if callable(kernel):
            self._callbacks.append(kernel)
            kernel = -id(kernel)
        self.kernels[name] = kernel
        for record, fields in self._bound:
            for field in (field for field in fields if fields[field] == name):
                setattr(record, field, kernel)

    @property
    def starts_alike(self) -> bool:
        """Whether `table` is all its state, and starts the same under every seed.

        A user's `start` may read anything. A built-in one uses the seed only for a generator.
        """
        draws = np.random.Generator in self.table._kinds.values()
        return self.compiled and is_built_in(type(self.plugins[0])) and not draws

    @property
    def state_bytes(self) -> int:
        return self.table._cells.nbytes + sum(array.nbytes for array in self.table._held.values())

    def traced_addresses(self, row: int, count: int) -> Ints:
        """Where the multipliers of some neighbouring plugins lie."""
        return location(self.table[row], self.traced)[0] + 8 * self.table._step * np.arange(count)

    @functools.cached_property
    def changing(self) -> list[str]:
        """The state that compiled rules change in the table, and not on the plug-ins."""
        return [
            name
            for name, kind in self.table._kinds.items()
            if kind in (float, int, bool)
            or isinstance(kind, Items)
            or (isinstance(kind, Array) and kind.counted)
        ]

    def read(self, row: int) -> Any:
        """The plug-in in `row`, with its present state."""
        if self.compiled:
            cells, accessors = self.table[row], self.table._accessors
            vars(self.plugins[row]).update({x: accessors[x].__get__(cells) for x in self.changing})
        return self.plugins[row]

    def write(self, row: int, name: str, value: Any) -> None:
        kind = self.table._kinds.get(name) if self.compiled else None
        if kind in (int, bool) and kind(value) != value:
            self._widen(name)
        elif kind is not None and kind not in (float, int, bool):
            raise InputError(f"{name} is not a number that can be set in the middle of a run")
        setattr(self.plugins[row], name, value)
        if not self.compiled:
            self._publish([row])
        elif kind is not None:
            self.table._accessors[name].__set__(self.table[row], value)

    def _widen(self, name: str) -> None:
        """Compile again with floats in a field. Each cell stays where it is."""
        made = self._compile(tuple((self.table._kinds | {name: float}).items()))
        if made is None:
            self.continue_in_python(range(len(self.plugins)), None)
            return
        for each, kind in made.record._kinds.items():
            if kind is float and self.table._kinds[each] is not float:
                cells = column(self.table, each)
                cells.view(np.float64)[:] = cells.astype(float)
        self.table.__class__ = made.record
        for kernel, address in made.entry_points.items():
            self.set_kernel(kernel, address)

    def continue_in_python(self, stale: Iterable[int], reason: str | None) -> None:
        """Leave the compiled kernels. The plug-ins in the rows `stale` are behind the table."""
        for row in stale:
            self.read(row)
        self.compiled = False
        self._use_python()
        if reason:
            self._warn(reason)

    def in_python(self, name: str, fetch: Callable[[int], Plugin]) -> Callable[[], None]:
        """A kernel as plain Python, which gets the plug-in in each row from `fetch`."""
        origin, step = location(self.table)[0], 8 * self.table._step

        class States:
            def __init__(self, address: int, stride: int) -> None:
                self.offset = (address - origin) // step

            def __getitem__(self, index: int) -> Plugin:
                return fetch(index + self.offset)

        engine, book = self.engine, self.book
        replaced = {
            "open_state": lambda *_: engine,
            "open_mechanism": lambda *_: book,
            "open_plugins": States,
        }
        return functools.partial(specialised(getattr(kernels, name), self._constants | replaced), 0)

    def _use_python(self) -> None:
        self.engine.ran_python = True
        self._publish(range(len(self.plugins)))
        for name in self._wanted:
            self.set_kernel(name, self._callback(name))

    def _callback(self, name: str) -> Callable[[], None]:
        cls, touched, calls = type(self.plugins[0]), set(), 0
        # The run has its own copies. A change to the class's would carry over to the next run.
        arrays = [
            x for x in class_data(cls).values() if isinstance(x, np.ndarray) and x.flags.writeable
        ]

        def fetch(row: int) -> Plugin:
            touched.add(row)
            return self.plugins[row]

        def run() -> None:
            nonlocal calls
            calls += 1
            try:
                for array in arrays:
                    array.flags.writeable = False
                if calls <= _WATCHED_CALLS:
                    with numpy_untouched(cls, RULE_OF[name]):
                        kernel()
                else:
                    kernel()
            finally:
                for array in arrays:
                    array.flags.writeable = True
            self._publish(touched)
            touched.clear()

        kernel = self.in_python(name, fetch)
        return run

    def _publish(self, rows: Iterable[int]) -> None:
        """Copy plain Python plug-ins' multipliers to where the trace reads them."""
        if self.traced:
            cells = column(self.table, self.traced)
            for row in rows:
                cells[row] = getattr(self.plugins[row], self.traced)
