"""The steps by which numba compiles a function, with checks where a user's plug-in reaches it."""

import operator
from typing import Any

from numba.core import compiler, inline_closurecall, ir, typed_passes, types, untyped_passes
from numba.core.compiler_machinery import AnalysisPass, register_pass

from bidsim.compiler.checks import CheckedLowering
from bidsim.compiler.native import Row, SequenceType, field_type
from bidsim.compiler.raising import DeferringLowering
from bidsim.compiler.records import Array, Constant, Items
from bidsim.compiler.rewrites import Refused, Rewrites
from bidsim.compiler.shortcuts import FoldSwitches, InlinedLibrary

_WIDTHS = (bool, int, float)

failures: list[tuple[Any, Exception]] = []  # users' code that did not compile, innermost first


class NarrowFields(Exception):
    """Some fields are given what their kinds cannot hold. `kinds` has the ones that can."""

    def __init__(self, kinds: dict[str, type]) -> None:
        self.kinds = kinds


@register_pass(mutates_CFG=False, analysis_only=True)
class _CheckStores(AnalysisPass):  # type: ignore[misc]
    """Refuse what would lose information on its way into a record, or means another thing here."""

    _name = "bidsim_check_stores"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        wider: dict[str, type] = {}
        for block in state.func_ir.blocks.values():
            for store in block.find_insts(ir.SetAttr):
                row, given = state.typemap[store.target.name], state.typemap[store.value.name]
                if isinstance(row, Row) and (kind := _kind_needed(row.record, store, given)):
                    wider[store.attr] = max(kind, wider.get(store.attr, bool), key=_WIDTHS.index)
            for expr in [*block.find_exprs("binop"), *block.find_exprs("inplace_binop")]:
                operands = {type(state.typemap[each.name]) for each in (expr.lhs, expr.rhs)}
                is_search = expr.fn is operator.contains
                if SequenceType in operands and types.Array not in operands and not is_search:
                    message = "arithmetic on a tuple or list; make it a NumPy array in `start`"
                    raise Refused(message, expr.loc)
            for expr in block.find_exprs("getattr"):
                if expr.attr == "flat" and isinstance(state.typemap[expr.value.name], types.Array):
                    raise Refused("indices of `flat` cannot be checked; use `ravel()`", expr.loc)
        if wider:
            raise NarrowFields(wider)
        return False


def _kind_needed(record: Any, store: Any, given: Any) -> type | None:
    """The kind of number that a field must become in order to take a value of the type `given`."""
    name, kind = store.attr, record._kinds[store.attr]
    if isinstance(kind, Array) and kind.counted and isinstance(given, types.Array):
        own = field_type(kind)
        if (given.dtype, given.ndim) != (own.dtype, own.ndim):
            message = f"self.{name} starts as a {own.ndim}-d array of {own.dtype}, and is given a"
            raise Refused(
                f"{message} {given.ndim}-d array of {given.dtype}; start it as that", store.loc
            )
        if given.layout != "C" or not given.mutable:
            raise Refused(f"self.{name} is given a view; store its .copy()", store.loc)
        return None
    if isinstance(kind, Items) and isinstance(given, types.BaseTuple):
        allowed = {int: types.Integer, float: types.Integer | types.Float}
        pairs = zip(given, kind.kinds, strict=False)
        if len(given) != len(kind.kinds) or not all(isinstance(x, allowed[k]) for x, k in pairs):
            message = f"self.{name} is given another tuple than it starts as; keep its length, and"
            raise Refused(f"{message} start with 0.0 where a float will go", store.loc)
        return None
    if isinstance(kind, Constant) and isinstance(kind.value, bool):
        return bool
    numbers = {types.Boolean: bool, types.Integer: int, types.Float: float}
    needed = next((each for cls, each in numbers.items() if isinstance(given, cls)), None)
    if needed is None or kind not in _WIDTHS:
        message = f"self.{name} is given another sort of thing than it starts as"
        raise Refused(f"{message}; keep it a number, an array or a short tuple", store.loc)
    if _WIDTHS.index(needed) <= _WIDTHS.index(kind):
        return None
    if not record._widens:
        raise Refused(f"{name} is the engine's, and cannot take this value", store.loc)
    return needed


@register_pass(mutates_CFG=True, analysis_only=False)
class _Deferring(typed_passes.NativeLowering):  # type: ignore[misc]
    _name = "bidsim_deferring_lowering"
    lowering_class = DeferringLowering


@register_pass(mutates_CFG=True, analysis_only=False)
class _Checked(typed_passes.NativeLowering):  # type: ignore[misc]
    _name = "bidsim_checked_lowering"
    lowering_class = CheckedLowering


class OwnCode(compiler.CompilerBase):  # type: ignore[misc]
    """For code that reaches none of a user's."""

    lowering: type = typed_passes.NativeLowering
    # Each step, and the one that it follows.
    additions: tuple[tuple[type, type], ...] = ((FoldSwitches, untyped_passes.WithLifting),)

    def define_pipelines(self) -> list[Any]:
        if type(self) is OwnCode and self.state.flags.forceinline:
            codegen, name = self.state.targetctx.codegen(), self.state.func_id.func_qualname
            self.state.library = InlinedLibrary(codegen, name)
        passes = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        for step, earlier in self.additions:
            passes.add_pass_after(step, earlier)
        passes.passes = [
            (self.lowering if step is typed_passes.NativeLowering else step, description)
            for step, description in passes.passes
        ]
        passes.finalize()
        return [passes]


class CallingCode(OwnCode):
    """For the engine's loops over a user's plug-ins."""

    lowering = _Deferring


class InheritedCode(CallingCode):
    """For bidsim's own rules and helpers, when a user's plug-in reaches them."""

    additions = (*OwnCode.additions, (_CheckStores, typed_passes.NopythonTypeInference))


class UsersCode(CallingCode):
    lowering = _Checked
    additions = (*InheritedCode.additions, (Rewrites, untyped_passes.InlineClosureLikes))

    def compile_extra(self, function: Any) -> Any:
        # numba's shortcut for `np.array([… for …])` makes a list of pairs a vector, not a matrix.
        before, inline_closurecall.enable_inline_arraycall = (
            inline_closurecall.enable_inline_arraycall,
            False,
        )
        try:
            return super().compile_extra(function)
        except Exception as error:
            failures.append((function.__code__, error))  # its callers' errors bury it in text
            raise
        finally:
            inline_closurecall.enable_inline_arraycall = before
