"""Checks in a user's compiled code, which raise where Python would, or would get another number."""

import math
import operator
from typing import Any

import numpy as np
from llvmlite import ir as llvm
from numba.core import cgutils, ir, ir_utils, types

from bidsim.compiler.native import SequenceType
from bidsim.compiler.raising import DeferringLowering
from bidsim.compiler.rewrites import require_assigned

_WRAPPING = {operator.add: "add", operator.sub: "sub", operator.mul: "mul"}
_DIVISIONS = (operator.truediv, operator.floordiv, operator.mod, divmod)
_ROUNDINGS = (int, round, math.floor, math.ceil, math.trunc)
_TOO_LARGE = "a whole number outgrew 64 bits; use floats, or set `compiled = False` in the class"


class CheckedLowering(DeferringLowering):
    is_users = True

    def lower_binop(self, result_type: Any, expr: Any, op: Any) -> Any:
        plain = expr.immutable_fn if expr.op == "inplace_binop" else op
        operands = [expr.lhs, expr.rhs]
        if expr.op == "inplace_binop":
            self._check_broadcast(expr.rhs, expr.lhs)
        if plain in _WRAPPING and result_type == types.int64 and self._are_numbers(operands):
            # numba tells LLVM that these never overflow, which would let it drop the check.
            a, b = (self._cast_var(each, types.int64) for each in operands)
            result = getattr(self.builder, _WRAPPING[plain])(a, b)
        else:
            result = super().lower_binop(result_type, expr, op)
        self._check_arithmetic(plain, expr, result, expr.lhs, expr.rhs)
        return result

    def lower_call(self, result_type: Any, expr: Any) -> Any:
        function = self._callee(expr)
        if function is require_assigned:
            name = expr.args[0].unversioned_name.partition("_is_set")[0]
            unset = self.builder.not_(self._cast_var(expr.args[0], types.boolean))
            self.raise_if(unset, UnboundLocalError, f"{name} is read before it is given a value")
            return self.context.get_dummy_value()
        if isinstance(function, np.ufunc) and len(expr.args) > function.nin:  # it has an `out`
            for operand in expr.args[: function.nin]:
                self._check_broadcast(operand, expr.args[function.nin])
        result = super().lower_call(result_type, expr)
        if function in (pow, divmod) and len(expr.args) == 2:
            op = operator.pow if function is pow else divmod
            self._check_arithmetic(op, expr, result, *expr.args)
        elif function in _ROUNDINGS and len(expr.args) == 1 and self._are_numbers(expr.args):
            if isinstance(self.typeof(expr.args[0].name), types.Float):
                fits = self._is_below(self._cast_var(expr.args[0], types.float64), 2.0**63)
                message = "NaN, infinity or a number beyond 64 bits cannot become an integer"
                self.raise_if(self.builder.not_(fits), ValueError, message)
        elif getattr(function, "__module__", None) == "math" and self._are_numbers(expr.args):
            message = f"math.{function.__name__} has no finite result for this argument"
            self._check_finite(result, expr.args, message)
        return result

    def lower_getitem(
        self, result_type: Any, expr: Any, value: Any, index: Any, signature: Any
    ) -> Any:
        self._check_mask(value, index)
        return super().lower_getitem(result_type, expr, value, index, signature)

    def lower_setitem(self, target: Any, index: Any, value: Any, signature: Any) -> Any:
        self._check_mask(target, index)
        return super().lower_setitem(target, index, value, signature)

    def _check_mask(self, array: Any, index: Any) -> None:
        if getattr(self.typeof(index.name), "dtype", None) == types.boolean:
            for length, own in zip(self._shape(index), self._shape(array), strict=False):
                differs = self.builder.icmp_signed("!=", length, own)
                self.raise_if(differs, IndexError, "a mask must have the shape of its array")

    def _check_broadcast(self, source: Any, target: Any) -> None:
        """numba would read or write past an array that does not fit the one written in place."""
        builder, given, own = self.builder, self._shape(source), self._shape(target)
        message = "these arrays could not be broadcast to the shape of the one that is written"
        if own and len(given) > len(own):
            self.raise_if(cgutils.true_bit, ValueError, message)
        for length, room in zip(given[::-1], own[::-1], strict=False):
            unequal = (builder.icmp_signed("!=", length, x) for x in (room, length.type(1)))
            self.raise_if(builder.and_(*unequal), ValueError, message)

    def _shape(self, variable: Any) -> list[Any]:
        """Empty unless it is an array."""
        kind = self.typeof(variable.name)
        if not isinstance(kind, types.Array):
            return []
        array = self.context.make_array(kind)(
            self.context, self.builder, self.loadvar(variable.name)
        )
        return list(cgutils.unpack_tuple(self.builder, array.shape, kind.ndim))

    def _check_arithmetic(self, op: Any, expr: Any, result: Any, left: Any, right: Any) -> None:
        if not self._are_numbers([left, right]):
            return
        builder = self.builder
        whole = self.fndesc.calltypes[expr].return_type == types.int64
        if op is operator.pow and whole:
            negative = builder.icmp_signed(
                "<", self._cast_var(right, types.int64), cgutils.intp_t(0)
            )
            message = "a whole number to a negative power; write the base as a float, as in 2.0**-k"
            self.raise_if(negative, ValueError, message)
        if self._is_numpys(left) or self._is_numpys(right):
            return  # NumPy's numbers overflow and divide by zero without an error
        if op in _DIVISIONS:
            zero = builder.not_(self._cast_var(right, types.boolean))
            self.raise_later_if(zero, ZeroDivisionError, "division by zero")
        elif whole and (overflows := self._overflows(op, result, left, right)):
            refuse = self.raise_later_if if op in _WRAPPING else self.raise_if
            refuse(overflows, OverflowError, _TOO_LARGE)
        elif op is operator.pow:
            self._check_finite(result, [left, right], "this power has no finite, real result")

    def _overflows(self, op: Any, result: Any, left: Any, right: Any) -> Any:
        """Not by LLVM's own checked arithmetic, which does not vectorise."""
        builder = self.builder
        a, b = (self._cast_var(each, types.int64) for each in (left, right))
        if op in (operator.add, operator.sub):
            other = builder.xor(b, result) if op is operator.add else builder.xor(a, b)
            return builder.icmp_signed("<", builder.and_(builder.xor(a, result), other), a.type(0))
        if op in (operator.lshift, operator.rshift):
            too_far = builder.icmp_unsigned(">", b, b.type(63))
            if op is operator.rshift:
                return too_far
            lost = builder.icmp_signed("!=", builder.ashr(result, b), a)
            return builder.select(too_far, cgutils.true_bit, lost)
        x, y = (self._cast_var(each, types.float64) for each in (left, right))
        if op is operator.mul:
            return builder.not_(self._is_below(builder.fmul(x, y), 9.2e18))
        if op is operator.pow:
            power = builder.call(builder.module.declare_intrinsic("llvm.pow", [x.type]), [x, y])
            return builder.not_(self._is_below(power, 9.2e18))
        return None

    def _check_finite(self, result: Any, operands: list[Any], message: str) -> None:
        """Python raises if NaN comes of numbers, or infinity of finite ones."""
        if result.type != llvm.DoubleType():
            return
        builder = self.builder
        new_nan = builder.fcmp_unordered("uno", result, result)
        new_infinity = builder.not_(self._is_below(result, math.inf))
        for operand in operands:
            number = self._cast_var(operand, types.float64)
            new_nan = builder.and_(new_nan, builder.fcmp_ordered("ord", number, number))
            new_infinity = builder.and_(new_infinity, self._is_below(number, math.inf))
        self.raise_later_if(builder.or_(new_nan, new_infinity), ValueError, message)

    def _is_numpys(self, variable: Any, depth: int = 0) -> bool:
        """Whether Python would surely hold a NumPy number in this variable, and not its own."""
        found = ir_utils.guard(ir_utils.get_definition, self.func_ir, variable)
        if not isinstance(found, ir.Expr) or depth > 10:
            return False
        if found.op in ("binop", "inplace_binop"):
            return any(self._is_numpys(each, depth + 1) for each in (found.lhs, found.rhs))
        if found.op in ("getitem", "static_getitem"):
            source = self.typeof(found.value.name)
        elif found.op == "call":
            function = self._callee(found)
            if type(function).__module__.startswith("numpy"):
                return True
            source = getattr(self.typeof(found.func.name), "this", None)
        else:
            return False
        return isinstance(source, types.Array) and not isinstance(source, SequenceType)

    def _callee(self, call: Any) -> Any:
        kind = self.typeof(call.func.name)
        return kind.typing_key if isinstance(kind, types.Function) else None

    def _are_numbers(self, variables: list[Any]) -> bool:
        kinds = (self.typeof(each.name) for each in variables)
        real = types.Integer | types.Float | types.Boolean
        return all(isinstance(getattr(kind, "type", kind), real) for kind in kinds)  # or Optional

    def _is_below(self, number: Any, limit: float) -> Any:
        """In magnitude. NaN is not."""
        magnitude = self.builder.module.declare_intrinsic("llvm.fabs", [number.type])
        size = self.builder.call(magnitude, [number])
        return self.builder.fcmp_ordered("<", size, number.type(limit))
