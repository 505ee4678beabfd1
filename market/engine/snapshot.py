"""A copy of some of the engine's memory, to go back to."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from bidsim.compiler.records import Record
from bidsim.protocol.plugin import Plugin


class Snapshot:
    """The contents of some arrays, generators and tables, and the attributes of some plug-ins."""

    def __init__(self, *things: Any, but: Iterable[Any] = ()) -> None:
        self._things: dict[int, Any] = {}
        self._left_out, self._tables = set(map(id, but)), list[Any]()
        self._memory: list[tuple[Any, Any]] = []
        self._dictionaries: list[tuple[dict[Any, Any], dict[Any, Any]]] = []
        self._generators: list[tuple[np.random.BitGenerator, Any]] = []
        self.add(*things)

    def add(self, *things: Any) -> None:
        """A table is added with all that it holds."""
        for thing in things:
            if id(thing) in self._things or id(thing) in self._left_out:
                continue
            self._things[id(thing)] = thing
            if isinstance(thing, np.ndarray) and thing.flags.writeable and thing.size:
                self._memory.append((thing, thing.copy()))
            elif isinstance(thing, np.random.Generator):
                self._generators.append((thing.bit_generator, thing.bit_generator.state))
            elif isinstance(thing, Plugin):
                self._dictionaries.append((vars(thing), vars(thing).copy()))
            elif isinstance(thing, Record):
                self._add_table(thing)

    def _add_table(self, table: Record) -> None:
        self._tables.append(table._cells)
        self.add(self._tables[-1])
        if table._held:
            self._dictionaries.append((table._held, table._held.copy()))
        for held in table._held.values():
            is_array = isinstance(held, np.ndarray)
            if not (is_array and any(np.may_share_memory(held, each) for each in self._tables)):
                self.add(held)

    def again(self) -> "Snapshot":
        return Snapshot(*self._things.values())

    def restore(self) -> None:
        for memory, saved in self._memory:
            memory[...] = saved
        for dictionary, entries in self._dictionaries:
            dictionary.clear()
            dictionary.update(entries)
        for generator, state in self._generators:
            generator.state = state
