"""Changes to a user's function, in numba's intermediate form, before its types are worked out."""

import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import numpy as np
from numba.core import analysis, ir, ir_utils, types
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.errors import UnsupportedError
from numba.extending import type_callable

from bidsim.compiler.numpy_forms import FUNCTIONS, METHODS, REQUIRED, Form
from bidsim.compiler.records import Constant


class Refused(UnsupportedError):  # type: ignore[misc]
    """Code that would mean something else compiled. The message says what to write instead."""

    def __init__(self, advice: str, loc: Any = None) -> None:
        super().__init__(advice, loc)
        self.advice = advice


def require_assigned(assigned: bool) -> None:
    """Marks where a variable is read. `checks.py` raises there if it has no value."""


@type_callable(require_assigned)  # type: ignore[untyped-decorator]
def _type_require_assigned(context: Any) -> Any:
    return lambda assigned: types.none


@register_pass(mutates_CFG=False, analysis_only=False)
class Rewrites(FunctionPass):  # type: ignore[misc]
    _name = "bidsim_rewrites"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        function = _Function(state.func_ir, state.args)
        for block in state.func_ir.blocks.values():
            block.body = [new for old in block.body for new in function.rewritten(old)]
        function.remove_replaced_lookups()
        _flag_unassigned(state.func_ir)
        state.func_ir._definitions = ir_utils.build_definitions(state.func_ir.blocks)
        return True


class _Function:
    def __init__(self, function: Any, argument_types: tuple[Any, ...]) -> None:
        self._function, self._types = function, argument_types
        self._replaced: list[Any] = []
        function._definitions = ir_utils.build_definitions(function.blocks)

    def rewritten(self, statement: Any) -> Iterator[Any]:
        value = statement.value if isinstance(statement, ir.Assign) else None
        constant = value.value if isinstance(value, ir.Const | ir.Global | ir.FreeVar) else None
        if isinstance(constant, int) and not -(2**63) <= constant < 2**63:
            raise Refused(f"{constant} does not fit in 64 bits; use a float", statement.loc)
        if isinstance(value, ir.Expr) and value.op == "getattr":
            # As a constant, it lets numba drop the branch of `if self.limit is None` not taken.
            record = self._record(value.value)
            kind = record._kinds.get(value.attr) if record else None
            if isinstance(kind, Constant):
                statement.value = ir.Const(kind.value, value.loc)
        elif isinstance(value, ir.Expr) and value.op == "call" and not value.vararg:
            yield from self._with_numpy_dtype(value, statement.target.scope)
            yield from self._with_numpy_form(value, statement.target.scope)
        yield statement

    def remove_replaced_lookups(self) -> None:
        """numba would fail to find `rng.choice`, even if nothing calls it."""
        blocks = self._function.blocks
        statements = [each for block in blocks.values() for each in block.body]
        used = {name for each in statements for name in _read_by(each)}
        unused = {var.name for var in self._replaced} - used
        for block in blocks.values():
            block.body = [
                each
                for each in block.body
                if not (isinstance(each, ir.Assign) and each.target.name in unused)
            ]

    def _definition(self, variable: Any) -> Any:
        return ir_utils.guard(ir_utils.get_definition, self._function, variable)

    def _record(self, variable: Any) -> Any:
        """The class of record that an argument, such as `self`, is a row of."""
        found = self._definition(variable)
        is_argument = isinstance(found, ir.Arg)
        return getattr(self._types[found.index], "record", None) if is_argument else None

    def _constant(self, variable: Any) -> Any:
        found = self._definition(variable)
        if isinstance(found, ir.Global | ir.FreeVar):
            return found.value
        if isinstance(found, ir.Expr) and found.op == "getattr":
            owner = self._constant(found.value)
            return getattr(owner, found.attr, None) if isinstance(owner, ModuleType) else None
        return None

    def _with_numpy_dtype(self, call: Any, scope: Any) -> Iterator[Any]:
        """Put `np.int64` for `int` in `np.zeros(3, int)`, and so on."""
        lookup = self._definition(call.func)
        is_method = (
            isinstance(lookup, ir.Expr) and lookup.op == "getattr" and lookup.attr == "astype"
        )
        if not is_method and getattr(self._constant(call.func), "__module__", None) != "numpy":
            return
        replaced = {}
        for variable in [*call.args, *dict(call.kws).values()]:
            if isinstance(kind := self._constant(variable), type) and kind in (int, float, bool):
                replaced[variable] = new = scope.redefine("$dtype", call.loc)
                yield ir.Assign(ir.Global("dtype", np.dtype(kind).type, call.loc), new, call.loc)
        call.args = [replaced.get(each, each) for each in call.args]
        call.kws = [(name, replaced.get(each, each)) for name, each in call.kws]

    def _forms_of(self, callee: Any) -> tuple[list[Form], list[Any]]:
        """What can stand in for a function or a method, and the method's object."""
        if (function := self._constant(callee)) is not None:
            for (module, name), forms in FUNCTIONS.items():
                if function is getattr(sys.modules.get(module), name, None):
                    return forms, []
            return [], []
        found = self._definition(callee)
        if isinstance(found, ir.Expr) and found.op == "getattr" and not self._record(found.value):
            return METHODS.get(found.attr, []), [found.value]
        return [], []

    def _with_numpy_form(self, call: Any, scope: Any) -> Iterator[Any]:
        """Make `call` one of a stand-in, if its arguments fit. Yields what must come before it."""
        forms, receiver = self._forms_of(call.func)
        positional = [*receiver, *call.args]
        for stand_in, parameters in forms:  # noqa: B007
            given = dict(zip(parameters, positional, strict=False)) | dict(call.kws)
            required = {name for name, default in parameters.items() if default is REQUIRED}
            complete = len(given) == len(positional) + len(call.kws)
            if complete and required <= given.keys() <= parameters.keys():
                break
        else:
            return
        for name in sorted(parameters.keys() - given.keys()):
            given[name] = scope.redefine("$default", call.loc)
            yield ir.Assign(ir.Const(parameters[name], call.loc), given[name], call.loc)
        self._replaced.append(call.func)
        call.func = scope.redefine("$form", call.loc)
        call.args, call.kws = [given[name] for name in parameters], ()
        yield ir.Assign(ir.Global(stand_in.__name__, stand_in, call.loc), call.func, call.loc)


def _read_by(statement: Any) -> set[str]:
    read = statement.value if isinstance(statement, ir.Assign) else statement
    if isinstance(read, ir.Var):
        return {read.name}
    return {var.name for var in read.list_vars()} if isinstance(read, ir.Inst) else set()


def _read_before_set(blocks: dict[int, Any]) -> set[str]:
    """The variables that some path from the function's start reads before it sets them."""
    uses = analysis.compute_use_defs(blocks)
    needed = {label: set(names) for label, names in uses.usemap.items()}
    growing = True
    while growing:
        growing = False
        for label, block in blocks.items():
            for successor in block.terminator.get_targets():
                if more := needed[successor] - uses.defmap[label] - needed[label]:
                    needed[label] |= more
                    growing = True
    return needed[min(blocks)]


def _flag_unassigned(function: Any) -> None:
    """Keep a flag for each variable that may be read before it is set. numba would read zero."""
    blocks = function.blocks
    entry = blocks[min(blocks)]
    doubtful = sorted(name for name in _read_before_set(blocks) if not name.startswith("$"))
    flags = {name: entry.scope.redefine(f"{name}_is_set", entry.loc) for name in doubtful}
    if not flags:
        return

    def flagged(statement: Any) -> Iterator[Any]:
        loc = statement.loc
        for name in sorted(_read_by(statement) & flags.keys()):
            check, nothing = (entry.scope.redefine("$check", loc) for _ in range(2))
            yield ir.Assign(ir.Global("require_assigned", require_assigned, loc), check, loc)
            yield ir.Assign(ir.Expr.call(check, [flags[name]], (), loc), nothing, loc)
        yield statement
        if isinstance(statement, ir.Assign) and statement.target.name in flags:
            yield ir.Assign(ir.Const(True, loc), flags[statement.target.name], loc)

    for block in blocks.values():
        block.body = [new for old in block.body for new in flagged(old)]
    entry.body[:0] = [
        ir.Assign(ir.Const(False, entry.loc), flag, entry.loc) for flag in flags.values()
    ]
