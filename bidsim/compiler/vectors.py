"""Loops and hints that numba cannot express, for the innermost work of an auction.

A plain function here says what is meant, and is what plain Python plug-ins run. Compiled code gets
its `native` form instead.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import callconv, cgutils, types
from numba.extending import intrinsic
from numpy.typing import NDArray

TAGS = 2**13  # the most keys that `leading` takes
MOST_LEADING = 9  # and the most that it gives

_LANES = 4
_WHOLE = ir.IntType(64)


def fold(step: Callable[..., Any], first: int, last: int, state: Any, *args: Any) -> Any:
    """Apply `state = step(k, state, *args)` for each k in a range, and return the last state.

    It promises that no step reads what another writes. A plain loop would check that at run time,
    which is much of the cost of a small auction. If a step raises, later ones may still run.
    """
    return fold_in_turn(step, first, last, state, *args)


def fold_in_turn(step: Callable[..., Any], first: int, last: int, state: Any, *args: Any) -> Any:
    """`fold` without the promise. Steps that reach scattered rows are faster one by one."""
    for k in range(first, last):
        state = step(k, state, *args)
    return state


@intrinsic  # type: ignore[untyped-decorator]
def _fold(typing: Any, step: Any, first: Any, last: Any, state: Any, *args: Any) -> Any:
    state, rest = types.unliteral(state), tuple(map(types.unliteral, args))
    inner = typing.resolve_function_type(step, (types.int64, state, *rest), {})

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        compiled = step.dispatcher.overloads[inner.args]
        context.add_linking_libs([compiled.library])
        callee = context.declare_function(builder.module, compiled.fndesc)
        carried = cgutils.alloca_once_value(builder, values[3])
        others = cgutils.unpack_tuple(builder, values[4], len(rest))
        group = _distinct(builder.module)
        raised = cgutils.alloca_once_value(builder, _WHOLE(0))
        with cgutils.for_range(builder, values[2], start=values[1]) as loop:
            given = (loop.index, builder.load(carried), *others)
            form, body = (inner.return_type, inner.args), builder.block
            status, result = context.call_conv.call_function(builder, callee, *form, given)
            for instruction in body.instructions:
                if isinstance(instruction, ir.CallInstr):
                    instruction.set_metadata("llvm.access.group", group)
            with cgutils.if_unlikely(builder, status.is_python_exc):
                context.call_conv.return_exc(builder)
            # A loop that can end early does not vectorise, so an error waits until it is over.
            error = builder.ptrtoint(status.excinfoptr, _WHOLE)
            error, earlier = builder.select(status.is_error, error, _WHOLE(0)), builder.load(raised)
            builder.store(
                builder.select(builder.icmp_signed(">", error, earlier), error, earlier), raised
            )
            builder.store(context.cast(builder, result, inner.return_type, state), carried)
            latch = builder.block
        hints = [
            ["llvm.loop.parallel_accesses", group],
            ["llvm.loop.interleave.count", ir.IntType(32)(1)],
        ]
        loop_id = _distinct(builder.module)
        loop_id.operands = (loop_id, *map(builder.module.add_metadata, hints))
        latch.terminator.set_metadata("llvm.loop", loop_id)
        with cgutils.if_unlikely(builder, cgutils.is_not_null(builder, builder.load(raised))):
            error = builder.inttoptr(builder.load(raised), status.excinfoptr.type)
            failure = status._replace(code=callconv.RETCODE_USEREXC, excinfoptr=error)
            context.call_conv.return_status_propagate(builder, failure)
        return builder.load(carried)

    return state(step, types.int64, types.int64, state, types.StarArgTuple(rest)), generate


fold.native = _fold  # type: ignore[attr-defined]


def leading(keys: NDArray[np.int64], top: NDArray[np.int64]) -> None:
    """Fill `top` with the largest keys in descending order, then zeros. It takes one vector pass.

    With a plain pass in its place, auctions among 30 to 100 bidders take 15-40% longer.
    Keys are the bits of non-negative floats, and each comes out with its index in place of its
    remainder by `TAGS`. They must be a column of a table, whose padding is safe to read.
    """
    tagged = [key & -TAGS | k for k, key in enumerate(keys.tolist())]
    top[:] = sorted(tagged + [0] * len(top), reverse=True)[: len(top)]


@intrinsic  # type: ignore[untyped-decorator]
def _leading(_: Any, keys: Any, top: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        source, target = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args, args, strict=True)
        )
        size, places = (builder.extract_value(each.shape, 0) for each in (source, target))
        # Each lane ranks every fourth key. Floats are used because every processor orders them.
        whole, real = (ir.VectorType(kind, _LANES) for kind in (_WHOLE, ir.DoubleType()))
        ranks, own, other = (cgutils.alloca_once(builder, real, MOST_LEADING) for _ in range(3))

        def get(vectors: Any, index: Any) -> Any:
            return builder.load(builder.gep(vectors, [index]))

        def put(vectors: Any, index: Any, vector: Any) -> None:
            builder.store(vector, builder.gep(vectors, [index]))

        def pick(order: str, one: Any, another: Any) -> Any:
            return builder.select(builder.fcmp_ordered(order, one, another), one, another)

        def shuffled(vector: Any, order: list[int]) -> Any:
            return builder.shuffle_vector(
                vector, vector, ir.VectorType(cgutils.int32_t, _LANES)(order)
            )

        def spread(number: Any) -> Any:
            return shuffled(builder.insert_element(whole(None), number, _WHOLE(0)), [0] * _LANES)

        next_tags = cgutils.alloca_once_value(builder, whole(list(range(_LANES))))

        def take(first: Any, is_last: bool) -> None:
            pointer = builder.bitcast(builder.gep(source.data, [first]), whole.as_pointer())
            tags = builder.load(next_tags)
            builder.store(builder.add(tags, whole(_LANES)), next_tags)
            tagged = builder.or_(builder.and_(builder.load(pointer, align=8), whole(-TAGS)), tags)
            if is_last:
                inside = builder.icmp_signed("<", tags, spread(size))
                tagged = builder.select(inside, tagged, whole(0))
            put(own, _WHOLE(0), builder.bitcast(tagged, real))
            with cgutils.for_range(builder, places) as place:
                new, old = get(own, _WHOLE(0)), get(ranks, place.index)
                put(ranks, place.index, pick(">", new, old))
                put(own, _WHOLE(0), pick("<", new, old))

        with cgutils.for_range(builder, places) as place:
            put(ranks, place.index, real(None))
        filled = builder.and_(size, _WHOLE(-_LANES))
        with cgutils.for_range_slice(builder, _WHOLE(0), filled, _WHOLE(_LANES)) as (first, _):
            take(first, False)
        with builder.if_then(builder.icmp_signed("<", filled, size)):
            take(filled, True)
        for distance in (2, 1):
            with cgutils.for_range(builder, places) as place:
                put(own, place.index, mine := get(ranks, place.index))
                put(other, place.index, shuffled(mine, [lane ^ distance for lane in range(_LANES)]))
            # Of two sorted lists' best p + 1, some come from one and the rest from the other.
            with cgutils.for_range(builder, places) as place:
                p = place.index
                put(ranks, p, pick(">", get(own, p), get(other, p)))
                with cgutils.for_range(builder, p) as split:
                    rest = builder.sub(builder.sub(p, split.index), _WHOLE(1))
                    least = pick("<", get(own, split.index), get(other, rest))
                    put(ranks, p, pick(">", get(ranks, p), least))
        with cgutils.for_range(builder, places) as place:
            lanes = builder.bitcast(get(ranks, place.index), whole)
            cell = builder.gep(target.data, [place.index])
            builder.store(builder.extract_element(lanes, _WHOLE(0)), cell)
        return context.get_dummy_value()

    return types.none(keys, top), generate


leading.native = _leading  # type: ignore[attr-defined]


@intrinsic  # type: ignore[untyped-decorator]
def prefetch(_: Any, cells: Any, index: Any) -> Any:
    """Ask for an item of an array, or a cell of a row, to be cached. It may lie past the end."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if streamed := isinstance(cells, types.Array):
            data = context.make_array(cells)(context, builder, args[0]).data
        else:
            data = builder.extract_value(args[0], 0)
        pointer = builder.bitcast(builder.gep(data, [args[1]]), cgutils.voidptr_t)
        flags = [cgutils.int32_t(flag) for flag in (0, 3 - streamed, 1)]  # read; how soon; data
        form = ir.FunctionType(ir.VoidType(), [part.type for part in (pointer, *flags)])
        function = cgutils.get_or_insert_function(builder.module, form, "llvm.prefetch.p0")
        builder.call(function, [pointer, *flags])
        return context.get_dummy_value()

    return types.none(cells, types.int64), generate


def items_from(array: NDArray[Any], start: int) -> Any:
    """`array[start:]`, to be indexed and no more. Compiled code gets a bare pointer.

    An array is counted wherever it is passed, and that keeps a loop with a branch from vectorising.
    """
    return array[start:]


@intrinsic  # type: ignore[untyped-decorator]
def _items_from(_: Any, array: Any, start: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.gep(context.make_array(array)(context, builder, args[0]).data, [args[1]])

    return types.CPointer(array.dtype)(array, types.int64), generate


items_from.native = _items_from  # type: ignore[attr-defined]


def lowest_bit(bits: np.uint64) -> int:
    """The place of the lowest bit that is set. There must be one."""
    return (int(bits) & -int(bits)).bit_length() - 1


@intrinsic  # type: ignore[untyped-decorator]
def _lowest_bit(_: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], cgutils.true_bit)

    return types.int64(types.uint64), generate


lowest_bit.native = _lowest_bit  # type: ignore[attr-defined]


def narrow_vectors(lanes: int) -> None:
    """Have the calling kernel use vectors of at most so many numbers, a constant.

    Wider ones leave more scalar steps at the end, and take longer from a store to the next load.
    """


@intrinsic(prefer_literal=True)  # type: ignore[untyped-decorator]
def _narrow_vectors(_: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        # llvmlite's own `add` takes only the attributes on its list.
        set.add(builder.function.attributes, f'"prefer-vector-width"="{64 * lanes.literal_value}"')
        return context.get_dummy_value()

    return types.none(lanes), generate


narrow_vectors.native = _narrow_vectors  # type: ignore[attr-defined]


def unlikely(condition: bool) -> bool:
    """`condition`, with a hint to branch on it rather than work out both sides."""
    return condition


@intrinsic  # type: ignore[untyped-decorator]
def _unlikely(_: Any, condition: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        form = ir.FunctionType(cgutils.bool_t, [cgutils.bool_t] * 2)
        expect = cgutils.get_or_insert_function(builder.module, form, "llvm.expect.i1")
        return builder.call(expect, [args[0], cgutils.false_bit])

    return types.boolean(types.boolean), generate


unlikely.native = _unlikely  # type: ignore[attr-defined]


def choose(condition: bool, yes: float, no: float) -> float:
    """One of two numbers, without a branch: both are fetched while the condition is worked out."""
    return yes if condition else no


@intrinsic  # type: ignore[untyped-decorator]
def _choose(_: Any, condition: Any, yes: Any, no: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(*args)

    return types.float64(types.boolean, types.float64, types.float64), generate


choose.native = _choose  # type: ignore[attr-defined]


def at_most(number: float, limit: float) -> float:
    """`min`, for a limit that seldom binds: what follows need not wait for the limit."""
    return rarely(limit) if unlikely(number > limit) else number


def at_least(number: float, limit: float) -> float:
    return rarely(limit) if unlikely(number < limit) else number


def rarely(number: float) -> float:
    """`number`, with a barrier that stops the compiler from turning its branch into a select."""
    return number


@intrinsic  # type: ignore[untyped-decorator]
def _rarely(_: Any, number: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True)
        return args[0]

    return number(number), generate


rarely.native = _rarely  # type: ignore[attr-defined]


class _Distinct(ir.MDValue):  # type: ignore[misc]
    """Metadata that LLVM does not merge with its equals."""

    __hash__ = object.__hash__

    def descr(self, buffer: list[str]) -> None:
        buffer.append("distinct ")
        super().descr(buffer)


def _distinct(module: Any) -> _Distinct:
    return _Distinct(module, [], name=str(len(module.metadata)))
