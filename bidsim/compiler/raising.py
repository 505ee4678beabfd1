"""How errors leave a user's compiled code: with her line, and without a branch where that is safe.

A loop over bidders vectorises only if no bidder can leave it early. So an error after which it is
harmless to go on, such as a division by zero, is kept *pending*. The function raises the first such
error when it returns, enters a loop or meets another error.
"""

from typing import Any

from llvmlite import ir as llvm
from numba.core import analysis, callconv, cgutils, cpu, lowering, types

from bidsim.compiler.native import Row

RULE = "a rule"  # what a traceback calls a user's compiled function

_STEPS_BETWEEN_SIGNALS = 2**12
_ADDRESS = cgutils.intp_t


class DeferringLowering(lowering.Lower):  # type: ignore[misc]
    """For bidsim's code on the way to a user's."""

    is_users = False

    def pre_lower(self) -> None:
        super().pre_lower()
        self.context.__class__ = _Context  # this function's own copy
        self._loop_heads = analysis.compute_cfg_from_blocks(self.func_ir.blocks).loops()
        self.calls_rule = False  # whether the callee at hand gives its errors a line itself
        self.can_go_on = False  # whether zero can stand for its result

    def setup_function(self, fndesc: Any) -> None:
        super().setup_function(fndesc)
        self.builder.lowering = self
        self.pending = cgutils.alloca_once_value(self.builder, _ADDRESS(0))
        self._steps = cgutils.alloca_once_value(self.builder, _ADDRESS(0))

    def pre_block(self, block: Any) -> None:
        super().pre_block(block)
        if any(block is self.func_ir.blocks[label] for label in self._loop_heads):
            builder = self.builder
            with cgutils.if_unlikely(builder, self.is_pending()):
                self.call_conv._return_errcode_raw(builder, callconv.RETCODE_USEREXC)
            if self.is_users:
                self._answer_signals()

    def _answer_signals(self) -> None:
        """Now and then in a loop, let other threads run and Ctrl-C through, as Python does."""
        builder, api = self.builder, self.context.get_python_api(self.builder)
        steps = builder.add(builder.load(self._steps), _ADDRESS(1))
        builder.store(steps, self._steps)
        due = builder.and_(steps, _ADDRESS(_STEPS_BETWEEN_SIGNALS - 1))
        with cgutils.if_unlikely(builder, cgutils.is_null(builder, due)):
            api.restore_thread(api.save_thread())
            form = llvm.FunctionType(cgutils.int32_t, [])
            check = cgutils.get_or_insert_function(builder.module, form, "PyErr_CheckSignals")
            interrupted = cgutils.is_not_null(builder, builder.call(check, []))
            with cgutils.if_unlikely(builder, interrupted):
                self.call_conv.return_exc(builder)

    def lower_call(self, result_type: Any, expr: Any) -> Any:
        callee = self.typeof(expr.func.name)
        is_method = isinstance(getattr(callee, "this", None), Row)
        is_helper = getattr(getattr(callee, "dispatcher", None), "is_users", False)
        self.calls_rule = is_method or is_helper
        result = self.fndesc.calltypes[expr].return_type
        is_simple = isinstance(result, types.Number | types.Boolean | types.NoneType)
        self.can_go_on = is_simple and self.calls_rule
        try:
            return super().lower_call(result_type, expr)
        finally:
            self.calls_rule = self.can_go_on = False

    def is_pending(self) -> Any:
        return cgutils.is_not_null(self.builder, self.builder.load(self.pending))

    def defer(self, condition: Any, error: Any) -> None:
        """`error` points to numba's description of it."""
        builder = self.builder
        new = builder.select(condition, builder.ptrtoint(error, _ADDRESS), _ADDRESS(0))
        builder.store(
            builder.select(self.is_pending(), builder.load(self.pending), new), self.pending
        )

    def raise_if(self, condition: Any, error: type[Exception], message: str) -> None:
        with cgutils.if_unlikely(self.builder, condition):
            self.call_conv.return_user_exc(self.builder, error, (message,))

    def raise_later_if(self, condition: Any, error: type[Exception], message: str) -> None:
        if _in_try(self.builder):
            self.raise_if(condition, error, message)
        else:
            described = self.call_conv.build_excinfo_struct(error, (message,), self.loc, RULE)
            self.defer(
                condition, self.context.get_python_api(self.builder).serialize_object(described)
            )


def _in_try(builder: Any) -> bool:
    return hasattr(builder, "_in_try_block")


class _Context(cpu.CPUContext):  # type: ignore[misc]
    @property
    def call_conv(self) -> Any:
        return _Convention(self)


class _Convention(callconv.CPUCallConv):  # type: ignore[misc]
    """A builder without a `lowering` is at work on one of numba's own functions."""

    def return_user_exc(
        self, builder: Any, exc: Any, exc_args: Any = None, *args: Any, **kwargs: Any
    ) -> None:
        if hasattr(builder, "lowering") and builder.lowering.is_users:
            args, kwargs = (builder.lowering.loc, RULE), {}
        super().return_user_exc(builder, exc, exc_args, *args, **kwargs)

    def call_function(self, builder: Any, *args: Any, **kwargs: Any) -> Any:
        status, result = super().call_function(builder, *args, **kwargs)
        caller = getattr(builder, "lowering", None)
        if caller and caller.can_go_on and not _in_try(builder):
            caller.defer(status.is_user_exc, status.excinfoptr)
            status = status._replace(is_error=status.is_python_exc)
        return status, result

    def return_status_propagate(self, builder: Any, status: Any) -> None:
        caller = getattr(builder, "lowering", None)
        if caller and caller.is_users and not caller.calls_rule and not _in_try(builder):
            # A library's error has no line of hers yet, so raise it anew from this one.
            with builder.if_then(
                builder.and_(status.is_user_exc, builder.not_(caller.is_pending()))
            ):
                api = self.context.get_python_api(builder)
                packed = api.unserialize(status.excinfoptr)
                place = RULE, caller.loc.filename, caller.loc.line
                parts = [api.tuple_getitem(packed, k) for k in range(2)]
                parts.append(api.unserialize(api.serialize_object(place)))
                api.raise_object(api.tuple_pack(parts))
                self.return_exc(builder)
        super().return_status_propagate(builder, status)

    def _return_errcode_raw(self, builder: Any, code: Any) -> None:
        if hasattr(builder, "lowering"):
            in_python = builder.icmp_signed("==", code, callconv.RETCODE_EXC)
            raises = builder.and_(builder.lowering.is_pending(), builder.not_(in_python))
            slot = self._get_excinfo_argument(builder.function)
            error = builder.inttoptr(builder.load(builder.lowering.pending), slot.type.pointee)
            if code is not callconv.RETCODE_OK:
                error = builder.select(raises, error, builder.load(slot))
            builder.store(error, slot)
            code = builder.select(raises, callconv.RETCODE_USEREXC, code)
        super()._return_errcode_raw(builder, code)
