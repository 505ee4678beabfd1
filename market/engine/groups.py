"""The state of a run's plug-ins, and the kernels that work on it: compiled, or plain Python."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from bidsim.compiler.functions import specialised
from bidsim.compiler.records import Constant, Record, column, location, record_class
from bidsim.market.engine import kernels, programs
from bidsim.market.engine.state import EngineState, MechanismState, layout_of
from bidsim.protocol.plugin import Ints, Plugin

_Traced = record_class("Traced", {"multiplier": float})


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
        self._engine, self._book, self.plugins = engine, book, plugins
        cls = type(plugins[0])
        constants = {"LAYOUT": layout_of(engine), "SHAPE": None, **constants}
        self.traced = next((name for name in programs.TRACED if hasattr(plugins[0], name)), None)
        state = programs.state_of(plugins, rules)
        kinds = tuple((name, kind) for name, (kind, _) in state.items())
        fixed = tuple(constants.items())
        made = programs.compile_program(cls, rules, kinds, fixed, wanted) if cls.compiled else None
        self.compiled = made is not None
        if self.traced not in state:
            self.traced = None
        self._numbers: list[str] = []  # the state that lives in the table and not on the plugins
        if made is None:
            self.table: Record = _Traced(len(plugins))
            self._callbacks = [self._in_python(name, constants) for name in wanted]
            self.kernels = dict(zip(wanted, (-id(f) for f in self._callbacks), strict=True))
            self._publish(range(len(plugins)))
        else:
            self.table = made.record(len(plugins))
            self.kernels = made.entry_points
            for name, (kind, values) in state.items():
                if kind in (float, int, bool):
                    column(self.table, name)[:] = values
                    self._numbers.append(name)
                elif not isinstance(kind, Constant):
                    for row, value in enumerate(values):
                        self.table._accessors[name].__set__(self.table[row], value)

    def traced_addresses(self, row: int, count: int) -> Ints:
        """Where the multipliers of some neighbouring plugins lie."""
        first = location(self.table[row], self.traced if self.compiled else "multiplier")[0]
        return first + 8 * self.table._step * np.arange(count)

    def read(self, row: int) -> Any:
        """The plug-in in `row`, with its present state."""
        for name in self._numbers:
            setattr(self.plugins[row], name, self.table._accessors[name].__get__(self.table[row]))
        return self.plugins[row]

    def write(self, row: int, name: str, value: Any) -> None:
        in_table = self.compiled and name in self.table._accessors
        setattr(self.plugins[row], name, value)
        if in_table:
            self.table._accessors[name].__set__(self.table[row], value)
        elif not self.compiled:
            self._publish([row])

    def _in_python(self, name: str, constants: Mapping[str, Any]) -> Callable[[], None]:
        origin, touched = location(self.table)[0], set()
        plugins = self.plugins

        class States:
            def __init__(self, address: int, stride: int) -> None:
                self.offset = (address - origin) // 8

            def __getitem__(self, index: int) -> Plugin:
                touched.add(index + self.offset)
                return plugins[index + self.offset]

        engine, book = self._engine, self._book
        replaced = {
            "open_state": lambda *_: engine,
            "open_mechanism": lambda *_: book,
            "open_plugins": States,
        }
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
                self.table._cells[0, row] = getattr(self.plugins[row], self.traced)
