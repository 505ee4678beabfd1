"""Steps that spare numba needless work, which a first run would otherwise wait for."""

import operator
from types import SimpleNamespace
from typing import Any

from numba.core import codegen, ir
from numba.core.compiler_machinery import FunctionPass, register_pass

from bidsim.compiler.native import Row
from bidsim.compiler.records import Constant


@register_pass(mutates_CFG=False, analysis_only=False)
class FoldSwitches(FunctionPass):  # type: ignore[misc]
    """Write in the value of each `self.switch`, so that numba drops the branches not taken."""

    _name = "bidsim_fold_switches"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        code = state.func_ir
        if not (state.args and isinstance(state.args[0], Row)):
            return False
        own, kinds = code.arg_names[0], state.args[0].record._kinds
        if len(code._definitions[own]) > 1:
            return False
        known: dict[str, bool] = {}
        for block in code.blocks.values():
            for assignment in block.find_insts(ir.Assign):
                name, given = assignment.target.name, assignment.value
                if not isinstance(given, ir.Expr) or len(code._definitions[name]) > 1:
                    continue
                if given.op == "getattr" and given.value.name == own:
                    kind = kinds.get(given.attr)
                    if isinstance(kind, Constant) and isinstance(kind.value, bool):
                        known[name] = kind.value
                elif (
                    given.op == "unary" and given.fn is operator.not_ and given.value.name in known
                ):
                    known[name] = not known[given.value.name]
                if name in known:
                    assignment.value = ir.Const(known[name], assignment.loc)
                    code._definitions[name] = [assignment.value]
        return bool(known)


class InlinedLibrary(codegen.JITCodeLibrary):  # type: ignore[misc]
    """For a helper, which is turned into machine code only as part of its callers."""

    codegen = SimpleNamespace(set_env=lambda name, environment: None)

    def _optimize_final_module(self) -> None:
        # Counts of references to arrays are best dropped early, or they stay in callers' loops.
        if any(function.name == "NRT_incref" for function in self._final_module.functions):
            super()._optimize_final_module()

    def _finalize_final_module(self) -> None:
        self._finalize_dynamic_globals()
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0
