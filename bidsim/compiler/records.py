"""Tables of named fields that Python and compiled code both read as `table[row].field`.

A table usually stores each field contiguously, so a loop over its rows vectorises. Every cell is 8
bytes. A number takes one cell; an array, a generator or another table is held by its address.
"""

import ctypes
import enum
import inspect
import math
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, NamedTuple, Self, TypeVar, get_args

import numpy as np
from numba.core.runtime.nrt import MemInfo
from numpy.typing import NDArray

from bidsim.compiler import memoised


class Array(NamedTuple):
    dtype: str
    ndim: int = 1
    length: int | str | None = None  # a constant, or the field that says how much of it is seen
    # A lone record has room in itself for so many 8-byte items. Compiled code that knows the length
    # then knows the address too, and so can keep the items in registers.
    room: int = 0
    step: int = 0  # if it is a column of a table, the cells from one item to the next
    writable: bool = True
    counted: bool = False  # whether compiled code may put another array in its place
    sequence: bool = False  # whether it stands for a tuple or a list


class Constant(NamedTuple):
    """A value that compiled code is specialised to. It takes no cell."""

    value: bool | str | None


class Items(NamedTuple):
    """A short tuple of numbers, with a cell for each."""

    kinds: tuple[type, ...]


Vector = Annotated[NDArray[np.float64], Array("f8")]
Matrix = Annotated[NDArray[np.float64], Array("f8", 2)]
Indices = Annotated[NDArray[np.int64], Array("i8")]

AnyRecord = TypeVar("AnyRecord", bound="Record")

SMALL_STRIDE = 136
_FLOAT, _WHOLE = np.dtype(np.float64), np.dtype(np.int64)
_SMALL_TABLE = 2**13  # cells. The system zeroes the pages of a larger one only as they are used.
OUT_OF_BOUNDS = "index is out of bounds"


class Layout(enum.Enum):
    """How a table with a row for each bidder lies in memory."""

    COLUMNS = enum.auto()
    # Columns that are `SMALL_STRIDE` apart. Compiled code then finds a field without arithmetic,
    # which halves the cost of a small auction.
    SMALL = enum.auto()
    # Each row in one piece, so that an auction among a few of many bidders reads few cache lines.
    ROWS = enum.auto()


_capsule_address = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Record:
    """A row of a table. Subclasses declare the fields as annotations."""

    __slots__ = ("_address", "_count", "_held", "_row", "_rows", "_stride", "_views")
    _kinds: ClassVar[dict[str, Any]] = {}
    _offsets: ClassVar[dict[str, int]]  # each field's first cell
    _accessors: ClassVar[dict[str, property]]
    _width: ClassVar[int]
    _known_stride: ClassVar[int] = 0  # from field to field, if compiled code may assume one
    _step: ClassVar[int] = 1  # from row to row
    _inline: ClassVar[bool] = False
    _widens: ClassVar[bool] = False  # whether its kinds follow from what the user's code stores
    _parts: ClassVar[list[str]]

    def __init_subclass__(cls) -> None:
        declared = {
            name: get_args(hint)[1] if hasattr(hint, "__metadata__") else hint
            for name, hint in inspect.get_annotations(cls).items()
        }
        cls._kinds = cls._kinds | declared
        cls._offsets, cls._accessors, cls._parts, cls._width = {}, {}, [], 0
        for name, kind in cls._kinds.items():
            cls._offsets[name] = cls._width
            if is_table(kind) and kind._inline:
                cls._parts.append(name)
                cls._width += kind._width
            elif not isinstance(kind, Constant):
                cls._accessors[name] = _accessor(name, kind, cls._width)
                if not name.startswith("_"):  # a plug-in's private state could clash with ours
                    setattr(cls, name, cls._accessors[name])
                cls._width += _cells_of(kind)

    def __init__(self, rows: int = 1) -> None:
        """The first row of a new table of zeros."""
        stride = self._known_stride or (1 if rows == 1 else _spaced(rows))
        size = self._width * stride if self._step == 1 else rows * self._step
        # Python's own buffers are much quicker to make and to slice than NumPy's arrays.
        memory = bytearray(8 * size + 64) if size < _SMALL_TABLE else np.zeros(size + 8).data
        start = ctypes.addressof(ctypes.c_char.from_buffer(memory))
        skip = -start % 64
        cells = memoryview(memory).cast("B")[skip : skip + 8 * size]
        self._address, self._stride, self._rows = start + skip, stride, rows
        self._views: tuple[Any, Any] = (cells.cast("d"), cells.cast("q"))
        self._held: dict[tuple[str, int], Any] = {}
        self._row = 0
        self._count: int | None = None  # how many rows may be reached from here; see `rows`
        for name in self._parts:
            part = object.__new__(self._kinds[name])
            part._address, part._stride, part._row = self._address, 1, self._offsets[name]
            part._views, part._held = self._views, self._held
            setattr(self, name, part)

    @property
    def _cells(self) -> NDArray[np.float64]:
        """The whole table, as fields × rows."""
        shape, strides = (self._width, self._rows), (8 * self._stride, 8 * self._step)
        return np.ndarray(shape, float, self._views[0], 0, strides)

    def __getitem__(self, offset: int) -> Self:
        if self._count is not None and not 0 <= offset < self._count:
            raise IndexError(OUT_OF_BOUNDS)
        other = object.__new__(type(self))
        other._count = None if self._count is None else self._count - offset
        other._address, other._stride, other._rows = self._address, self._stride, self._rows
        other._views, other._held = self._views, self._held
        other._row = self._row + offset * self._step
        return other


def rows(table: AnyRecord, start: int, count: int) -> AnyRecord:
    """Some rows of a table, to hand to a plug-in: in a user's code, an index past them raises."""
    first = table[start]
    first._count = count
    return first


def _cells_of(kind: Any) -> int:
    if isinstance(kind, Array):
        return 1 + kind.ndim + kind.room + kind.counted
    if isinstance(kind, Items):
        return len(kind.kinds)
    return 2 if is_table(kind) else 1


def is_table(kind: object) -> bool:
    return isinstance(kind, type) and issubclass(kind, Record)


class Part(Record):
    """Fields that lie within a record of one row, so that reaching them costs no extra load."""

    _inline = True
    _known_stride = 1


def _spaced(cells: int) -> int:
    """An odd number of cache lines, so that stretches this far apart use different cache sets."""
    return (cells + 7) // 8 * 8 | 8


def address(array: NDArray[Any]) -> int:
    # The data pointer follows the object header. `array.ctypes.data` is ten times slower.
    return ctypes.c_size_t.from_address(id(array) + object.__basicsize__).value


def location(record: Record, name: str | None = None) -> tuple[int, int]:
    """The address of a row, or of one of its fields, and the stride between fields."""
    cell = record._offsets[name] if name else 0
    return record._address + 8 * (cell * record._stride + record._row), record._stride


def column(table: Record, name: str) -> NDArray[Any]:
    """A writable view of one numeric field in all rows."""
    dtype = _FLOAT if table._kinds[name] is float else _WHOLE
    first = 8 * table._offsets[name] * table._stride if table._rows else 0
    return np.ndarray(table._rows, dtype, table._views[0], first, 8 * table._step)


def fill(table: Record, **columns: Any) -> None:
    for name, values in columns.items():
        column(table, name)[:] = values


def regrown(table: Any, start: int, stop: int, room: int) -> Any:
    """A new table that begins with the given rows of `table` and has `room` for more."""
    grown = type(table)(stop - start + room)
    if stop > start:
        grown._cells[:, : stop - start] = table._cells[:, start:stop]
    return grown


def record_class(name: str, kinds: Mapping[str, Any], base: type[Record] = Record) -> type[Record]:
    """A record with these fields, after those of `base` or in the place of their namesakes."""
    return type(name, (base,), {"__annotations__": dict(kinds)})


@memoised
def laid_out(record: type[AnyRecord], layout: Layout) -> type[AnyRecord]:
    known = {
        Layout.COLUMNS: {},
        Layout.SMALL: {"_known_stride": SMALL_STRIDE},
        Layout.ROWS: {"_known_stride": 1, "_step": _spaced(record._width)},
    }
    return type(record.__name__, (record,), known[layout])


def _present_array(row: Record, name: str, kind: Array) -> NDArray[Any]:
    """The array in a field: the one that Python gave it, or a view of its replacement."""
    first = row._offsets[name] * row._stride + row._row
    data, *shape, owner = (row._views[1][first + k * row._stride] for k in range(kind.ndim + 2))
    given: NDArray[Any] = row._held[name, row._row]
    if (data, *shape) == (address(given), *given.shape):
        return given
    memory: Any = (ctypes.c_byte * (math.prod(shape) * given.itemsize)).from_address(data)
    memory.owner = MemInfo(owner) if owner else row  # it lives as long as the view does
    if owner:
        memory.owner.acquire()
    return np.ndarray(shape, kind.dtype, memory)


def release_arrays(table: Record) -> None:
    """Free the arrays that compiled code has put in a table, when it will not run again."""
    for name, kind in table._kinds.items():
        if isinstance(kind, Array) and kind.counted:
            owners = table._cells[table._offsets[name] + 1 + kind.ndim].view(np.int64)
            for owner in owners[owners != 0].tolist():
                MemInfo(owner)  # takes over the table's reference, and drops it


def _accessor(name: str, kind: Any, cell: int) -> property:
    if kind in (float, int, bool):
        view = kind is not float

        def read(self: Record) -> Any:
            return kind(self._views[view][cell * self._stride + self._row])

        def write(self: Record, value: Any) -> None:
            self._views[view][cell * self._stride + self._row] = kind(value)

        return property(read, write)

    if isinstance(kind, Items):
        parts = [_accessor(name, each, cell + k) for k, each in enumerate(kind.kinds)]

        def write_items(self: Record, values: tuple[Any, ...]) -> None:
            for part, value in zip(parts, values, strict=True):
                part.__set__(self, value)

        return property(lambda self: tuple(part.__get__(self) for part in parts), write_items)

    def fetch(self: Record) -> Any:
        return self._held[name, self._row]

    def hold(self: Record, value: Any, *cells: int) -> None:
        self._held[name, self._row] = value  # keeps the address alive
        view, place = self._views[1], cell * self._stride + self._row
        for number in cells:
            view[place] = number
            place += self._stride

    def hold_table(self: Record, table: Record) -> None:
        hold(self, table, table._address + 8 * table._row, table._stride)

    def hold_generator(self: Record, generator: np.random.Generator) -> None:
        hold(self, generator, _capsule_address(generator.bit_generator.capsule, b"BitGenerator"))

    if not isinstance(kind, Array):
        return property(fetch, hold_table if is_table(kind) else hold_generator)
    dtype = np.dtype(kind.dtype)

    def fetch_array(self: Record) -> Any:
        if kind.counted:
            return _present_array(self, name, kind)
        held = self._held[name, self._row]
        return held[: getattr(self, kind.length)] if isinstance(kind.length, str) else held

    def hold_array(self: Record, array: Any) -> None:
        if 0 < len(array) <= kind.room:
            inside = np.ndarray(len(array), dtype, self._views[0], 8 * (cell + 2))
            inside[:] = array
            array = inside
        elif not kind.step:
            array = np.ascontiguousarray(array, dtype)
        if not kind.writable:
            array = array.view()
            array.setflags(write=False)
        hold(self, array, address(array), *array.shape)

    return property(fetch_array, hold_array)
