"""Teach numba to read and write a `Record`, and to call a kernel by its address."""

import functools
import operator
from collections.abc import Mapping
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.typing import templates
from numba.extending import (
    intrinsic,
    lower_builtin,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    overload_attribute,
    overload_method,
    register_model,
)

from bidsim.compiler import memoised
from bidsim.compiler.digest import fingerprint
from bidsim.compiler.records import OUT_OF_BOUNDS, Array, Constant, Items, Record, is_table, rows

_CELL = ir.IntType(64)
_SCALARS = {float: types.float64, int: types.int64, bool: types.boolean}
_GENERATOR = types.NumPyRandomGeneratorType("NumPyRandomGeneratorType")


class Row(types.Type):  # type: ignore[misc]
    """The numba type of a record: its first cell, the stride between cells, and a count of rows."""

    record: type[Record]


class _RowModel(models.StructModel):  # type: ignore[misc]
    def __init__(self, manager: Any, row: Row) -> None:
        members = [("first", types.CPointer(types.int64)), ("stride", types.int64)]
        members.append(("count", types.int64))
        super().__init__(manager, row, members)


class SequenceType(types.Array):  # type: ignore[misc]
    """A tuple or list of numbers, which compiled code reads as an array."""

    def __init__(self, dtype: Any) -> None:
        super().__init__(dtype, 1, "C", readonly=True, name=f"tuple of {dtype}")

    @property
    def key(self) -> Any:
        return self.name


register_model(SequenceType)(models.ArrayModel)


class Property(NamedTuple):
    """Among a record's methods, one that is read as an attribute."""

    getter: Any


def opener(record: type[Record], methods: Mapping[str, Any] | None = None) -> Any:
    """A function for compiled code that turns an address and a stride into a `record`."""
    row = _row_type(record, tuple((methods or {}).items()))

    def open_row(_: Any, address: Any, stride: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return _make_row(context, builder, row, *args)

        return row(types.int64, types.int64), generate

    open_row.__name__ = open_row.__qualname__ = f"open_{row.name}"
    return intrinsic(open_row)


@memoised
def _row_type(record: type[Record], methods: tuple[tuple[str, Any], ...] = ()) -> Row:
    kinds = [(n, _row_type(k).name if is_table(k) else k) for n, k in record._kinds.items()]
    layout = kinds, record._offsets, record._known_stride, record._step, record._widens
    name = f"{record.__name__}_{fingerprint([repr(layout), methods])[:20]}"
    # numba attaches methods to the class of a type, so each record gets a class of its own.
    cls = type(name, (Row,), {"record": record})
    register_model(cls)(_RowModel)
    for method_name, method in methods:
        is_property = isinstance(method, Property)
        dispatcher = method.getter if is_property else method
        options = {key: x for key, x in dispatcher.targetoptions.items() if key != "nopython"}
        options["pipeline_class"] = dispatcher.pipeline
        overload_member = overload_attribute if is_property else overload_method
        attach = overload_member(cls, method_name, strict=False, jit_options=options)
        attach(_returning(dispatcher.py_func))
    row: Row = cls(name)
    return row


def _returning(function: Any) -> Any:
    return functools.wraps(function)(lambda *args, **kwargs: function)


def field_type(kind: Any) -> Any:
    if isinstance(kind, Array):
        item, layout = numba.from_dtype(np.dtype(kind.dtype)), "A" if kind.step > 1 else "C"
        if kind.sequence:
            return SequenceType(item)
        return types.Array(item, kind.ndim, layout, readonly=not kind.writable)
    if isinstance(kind, Constant):
        return numba.typeof(kind.value)
    if isinstance(kind, Items):
        return types.Tuple([_SCALARS[each] for each in kind.kinds])
    return _row_type(kind) if is_table(kind) else _SCALARS.get(kind, _GENERATOR)


@templates.infer_getattr
class _Fields(templates.AttributeTemplate):  # type: ignore[misc]
    key = Row

    def generic_resolve(self, row: Row, name: str) -> Any:
        return field_type(row.record._kinds[name]) if name in row.record._kinds else None


def _make_row(context: Any, builder: Any, row: Row, address: Any, stride: Any) -> Any:
    first = builder.inttoptr(address, _CELL.as_pointer())
    return cgutils.pack_struct(builder, (first, stride, _CELL(1)))


def _access(builder: Any, row: Row, value: Any, name: str, cell: int = 0, new: Any = None) -> Any:
    """Load one cell of a field, or store `new` in it."""
    first, stride = cgutils.unpack_tuple(builder, value, 2)
    stride = _CELL(row.record._known_stride) if row.record._known_stride else stride
    offset = builder.mul(stride, _CELL(row.record._offsets[name] + cell))
    field = row.record._kinds[name]
    kind = (
        ir.DoubleType()
        if (field.kinds[cell] if isinstance(field, Items) else field) is float
        else _CELL
    )
    pointer = builder.bitcast(builder.gep(first, [offset], inbounds=True), kind.as_pointer())
    return builder.load(pointer) if new is None else builder.store(new, pointer)


@lower_getattr_generic(Row)  # type: ignore[untyped-decorator]
def _get(context: Any, builder: Any, row: Row, value: Any, name: str) -> Any:
    kind, offset = row.record._kinds[name], row.record._offsets[name]
    result = field_type(kind)
    load = functools.partial(_access, builder, row, value)
    if isinstance(kind, Constant):
        return context.get_constant_generic(builder, result, kind.value)
    if kind in _SCALARS:
        return cgutils.is_not_null(builder, load(name)) if kind is bool else load(name)
    if isinstance(kind, Items):
        return context.make_tuple(builder, result, [load(name, k) for k in range(len(result))])
    if is_table(kind) and kind._inline:
        first = builder.gep(builder.extract_value(value, 0), [_CELL(offset)], inbounds=True)
        return builder.insert_value(value, first, 0)
    if is_table(kind):
        return _make_row(context, builder, result, load(name), load(name, 1))
    if isinstance(kind, Array):
        item = context.get_data_type(result.dtype)
        data = builder.inttoptr(load(name), item.as_pointer())
        shape = [load(name, 1 + axis) for axis in range(kind.ndim)]
        if kind.length is not None:
            shape = [load(kind.length) if isinstance(kind.length, str) else _CELL(kind.length)]
        if kind.room and kind.length is not None:
            room = builder.gep(builder.extract_value(value, 0), [_CELL(offset + 2)], inbounds=True)
            data = builder.bitcast(room, item.as_pointer())
        size = context.get_abi_sizeof(item)
        strides = [_CELL(size * max(kind.step, 1))]
        for length in shape[:0:-1]:
            strides.insert(0, builder.mul(strides[0], length))
        array = context.make_array(result)(context, builder)
        layout = {"shape": shape, "strides": strides, "itemsize": _CELL(size)}
        owner = None
        if kind.counted:
            owner = builder.inttoptr(load(name, 1 + kind.ndim), array.meminfo.type)
        context.populate_array(array, data=data, meminfo=owner, **layout)
        if kind.counted:
            context.nrt.incref(builder, result, array._getvalue())
        return array._getvalue()
    # What is left is a generator, held as NumPy's `bitgen_t`: its state, then its functions.
    generator = cgutils.create_struct_proxy(result)(context, builder)
    bits_type = context.data_model_manager[result].get_type("bit_generator")
    bits = cgutils.create_struct_proxy(bits_type)(context, builder)
    source = builder.inttoptr(load(name), _CELL.as_pointer())
    members = ("state", "fnptr_next_uint64", "fnptr_next_uint32", "fnptr_next_double")
    for k, member in enumerate(members):
        setattr(bits, member, builder.load(builder.gep(source, [_CELL(k)])))
    generator.bit_generator = bits._getvalue()
    return generator._getvalue()


@lower_setattr_generic(Row)  # type: ignore[untyped-decorator]
def _set(context: Any, builder: Any, signature: Any, args: Any, name: str) -> None:
    (row, given), (value, new) = signature.args, args
    kind = row.record._kinds[name]
    if kind in _SCALARS:
        new = context.cast(builder, new, given, _SCALARS[kind])
        _access(builder, row, value, name, new=builder.zext(new, _CELL) if kind is bool else new)
    elif isinstance(kind, Items):
        items = context.cast(builder, new, given, field_type(kind))
        for cell, item in enumerate(cgutils.unpack_tuple(builder, items)):
            _access(builder, row, value, name, cell, item)
    elif isinstance(kind, Array) and kind.counted:
        old = _get(context, builder, row, value, name)
        array = context.make_array(given)(context, builder, new)
        context.nrt.incref(builder, given, new)
        data, owner = (builder.ptrtoint(each, _CELL) for each in (array.data, array.meminfo))
        for cell, number in enumerate([data, *cgutils.unpack_tuple(builder, array.shape), owner]):
            _access(builder, row, value, name, cell, number)
        for _ in ("the table's reference", "the one just taken"):
            context.nrt.decref(builder, field_type(kind), old)
    elif isinstance(kind, Array):
        # `self.x += y` assigns the same array back. Any other array would be freed on return.
        data = builder.ptrtoint(context.make_array(given)(context, builder, new).data, _CELL)
        moved = builder.icmp_signed("!=", data, _access(builder, row, value, name))
        with cgutils.if_unlikely(builder, moved):
            message = f"an array is changed in place: write self.{name}[:] = ..."
            context.call_conv.return_user_exc(builder, ValueError, (message,))
    else:
        raise numba.TypingError(f"self.{name} cannot be changed by a compiled rule")


@templates.infer_global(operator.getitem)
class _Indexing(templates.AbstractTemplate):  # type: ignore[misc]
    def generic(self, args: Any, kwargs: Any) -> Any:
        row, offset = args
        if isinstance(row, Row) and isinstance(offset, types.Integer):
            return row(row, types.int64)
        return None


@lower_builtin(operator.getitem, Row, types.Integer)  # type: ignore[untyped-decorator]
def _getitem(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    (first, stride, count), offset = cgutils.unpack_tuple(builder, args[0]), args[1]
    if context.enable_boundscheck:
        with cgutils.if_unlikely(builder, builder.icmp_unsigned(">=", offset, count)):
            context.call_conv.return_user_exc(builder, IndexError, (OUT_OF_BOUNDS,))
    cells = builder.mul(offset, _CELL(signature.args[0].record._step))
    first = builder.gep(first, [cells], inbounds=True)
    return cgutils.pack_struct(builder, (first, stride, builder.sub(count, offset)))


@intrinsic  # type: ignore[untyped-decorator]
def _rows(_: Any, table: Any, start: Any, count: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.insert_value(_getitem(context, builder, signature, args), args[2], 2)

    return table(table, types.int64, types.int64), generate


rows.native = _rows  # type: ignore[attr-defined]


@intrinsic  # type: ignore[untyped-decorator]
def copy_rows(_: Any, source: Any, target: Any, count: Any) -> Any:
    """Copy `count` rows of numbers between tables, one of whose fields begin the other's."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        with cgutils.for_range(
            builder, _CELL(min(source.record._width, target.record._width))
        ) as cell:
            rows = (cgutils.unpack_tuple(builder, row, 2) for row in (args[1], args[0]))
            ends = [builder.gep(first, [builder.mul(stride, cell.index)]) for first, stride in rows]
            cgutils.raw_memcpy(builder, *ends, args[2], 8)
        return context.get_dummy_value()

    return types.none(source, target, types.int64), generate


def entry_point(dispatcher: Any) -> int:
    """Compile a kernel of one integer argument, and return the address that `call` takes."""
    signature = (types.int64,)
    if signature not in dispatcher.overloads:
        dispatcher.compile(signature)
        result = dispatcher.overloads[signature]
        dispatcher.address = result.library.get_pointer_to_function(result.fndesc.llvm_func_name)
    return int(dispatcher.address)


@intrinsic  # type: ignore[untyped-decorator]
def call(_: Any, target: Any, argument: Any) -> Any:
    """Call the kernel at `target`, or, if that is negative, the Python function with that `id`.

    This is numba's own calling convention, so unlike a `cfunc` the callee can raise.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        convention, api = context.call_conv, context.get_python_api(builder)
        in_python = builder.icmp_signed("<", args[0], _CELL(0))
        with builder.if_else(in_python, likely=False) as (python, compiled):
            with python:
                function = builder.inttoptr(builder.neg(args[0]), api.pyobj)
                result = api.call_function_objargs(function, ())
                with cgutils.if_unlikely(builder, cgutils.is_null(builder, result)):
                    convention.return_exc(builder)
                api.decref(result)
            with compiled:
                form = (types.none, (types.int64,))
                pointer = convention.get_function_type(*form).as_pointer()
                function = builder.inttoptr(args[0], pointer)
                status, _ = convention.call_function(builder, function, *form, args[1:])
                with cgutils.if_unlikely(builder, status.is_error):
                    convention.return_status_propagate(builder, status)
        return context.get_dummy_value()

    return types.none(types.int64, types.int64), generate
