"""A vector of `LANES` float32 values, and `@traced` for straight-line maths on it.

A traced function runs once at compile time, on `Vector` objects that emit LLVM instructions
in place of computing. That costs almost no compile time, unlike a nested jitted function.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model

from ..target import LANES

single: Callable[[Any], float] = np.float32  # type: ignore[assignment]
signed: Callable[[Any], int] = np.intp  # type: ignore[assignment]
# As an index, this spares the check for counting from the end.
unsigned: Callable[[Any], int] = np.uintp  # type: ignore[assignment]

FLOAT, INT32 = ir.FloatType(), ir.IntType(32)
FLOATS, INTS = ir.VectorType(FLOAT, LANES), ir.VectorType(INT32, LANES)


class VectorType(types.Type):
    """Numba's name for a vector of floats, or for the mask that a comparison gives."""

    def __init__(self, name: str, llvm_type: ir.Type) -> None:
        self.llvm_type = llvm_type
        super().__init__(name=f"{name}x{LANES}")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: VectorType) -> None:
        super().__init__(manager, numba_type, numba_type.llvm_type)


vector = VectorType("float32", FLOATS)
mask = VectorType("mask", ir.VectorType(ir.IntType(1), LANES))


def call(builder: Any, name: str, result: ir.Type, *args: ir.Value, **options: Any) -> ir.Value:
    """Call an LLVM intrinsic or a C library function."""
    signature = ir.FunctionType(result, [arg.type for arg in args])
    function = cgutils.get_or_insert_function(builder.module, signature, name)
    return builder.call(function, args, **options)


def broadcast(builder: Any, scalar: ir.Value) -> ir.Value:
    lanes = ir.Constant(ir.VectorType(scalar.type, LANES), ir.Undefined)
    lanes = builder.insert_element(lanes, scalar, INT32(0))
    return builder.shuffle_vector(lanes, lanes, INTS([0] * LANES))


def _instruction(name: str, *leading: str, swap: bool = False) -> Callable[[Any, Any], Vector]:
    def emit(self: Vector, other: Vector | float) -> Vector:
        operands = self.value, self.operand(other)
        order = reversed(operands) if swap else operands
        return self.wrap_value(getattr(self.builder, name)(*leading, *order))

    return emit


class Vector:
    """A vector while it is being traced. Python numbers mix with it freely."""

    def __init__(self, builder: Any, value: ir.Value) -> None:
        self.builder = builder
        self.value = value if isinstance(value.type, ir.VectorType) else broadcast(builder, value)

    def wrap_value(self, value: ir.Value) -> Vector:
        return Vector(self.builder, value)

    def operand(self, other: Vector | float) -> ir.Value:
        return other.value if isinstance(other, Vector) else FLOATS([float(other)] * LANES)

    def apply(self, name: str, *others: Vector | float) -> Vector:
        operands = map(self.operand, (self, *others))
        return self.wrap_value(call(self.builder, f"llvm.{name}.v{LANES}f32", FLOATS, *operands))

    __add__ = __radd__ = _instruction("fadd")
    __mul__ = __rmul__ = _instruction("fmul")
    __sub__, __rsub__ = _instruction("fsub"), _instruction("fsub", swap=True)
    __truediv__, __rtruediv__ = _instruction("fdiv"), _instruction("fdiv", swap=True)
    # Every comparison with NaN is false.
    __lt__, __gt__ = _instruction("fcmp_ordered", "<"), _instruction("fcmp_ordered", ">")
    __ge__ = _instruction("fcmp_ordered", ">=")
    __eq__ = _instruction("fcmp_ordered", "==")  # type: ignore[assignment]

    def __neg__(self) -> Vector:
        return self.wrap_value(self.builder.fneg(self.value))

    def __abs__(self) -> Vector:
        return self.apply("fabs")


def _register(function: Any, arity: int, result: Any, accepts: Callable[[Any], bool]) -> None:
    class Template(AbstractTemplate):
        key = function

        def generic(self, args: Any, keywords: Any) -> Any:
            if len(args) == arity and accepts(args):
                return result(*(a if isinstance(a, VectorType) else types.float32 for a in args))
            return None

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> ir.Value:
        traced = function(*(Vector(builder, arg) for arg in args))
        return traced.value if isinstance(traced, Vector) else traced

    infer_global(function, types.Function(Template))
    for kinds in itertools.product([VectorType, types.Float], repeat=arity):
        if accepts([vector if kind is VectorType else None for kind in kinds]):
            lower_builtin(function, *kinds)(emit)


def _traced[Function: Callable[..., Any]](result: Any) -> Callable[[Function], Function]:
    def decorate(function: Function) -> Function:
        _register(function, function.__code__.co_argcount, result, lambda args: True)
        return function

    return decorate


traced = _traced(vector)

for _operator, _arity, _result in [
    *((f, 2, vector) for f in (operator.add, operator.sub, operator.mul, operator.truediv)),
    *((f, 2, vector) for f in (operator.iadd, operator.imul)),
    *((f, 2, mask) for f in (operator.lt, operator.gt, operator.ge, operator.eq)),
    *((f, 1, vector) for f in (operator.neg, abs)),
]:
    _register(_operator, _arity, _result, lambda args: vector in args)


@traced
def splat(x: Any) -> Vector:
    """A number in every lane."""
    return x


@traced
def fma(a: Any, b: Any, c: Any) -> Vector:
    """a * b + c, rounded once where the CPU can."""
    return a.apply("fmuladd", b, c)


@traced
def where(condition: Vector, if_true: Any, if_false: Any) -> Vector:
    choices = condition.operand(if_true), condition.operand(if_false)
    return condition.wrap_value(condition.builder.select(condition.value, *choices))


@traced
def maximum(x: Vector, floor: Any) -> Vector:
    """The larger value. Unlike LLVM's maxnum it lets a NaN in x through, so divergence shows."""
    return where(x < floor, floor, x)


def clip(x: Vector, low: float, high: float) -> Vector:
    x = maximum(x, low)
    return where(x > high, high, x)


@traced
def lane_numbers(start: Any) -> Vector:
    """start, start + 1, ..."""
    return start + start.wrap_value(FLOATS([float(lane) for lane in range(LANES)]))


@_traced(types.float32)
def first(x: Vector) -> float:
    return x.builder.extract_element(x.value, INT32(0))


def _reduce(x: Vector, combine: Callable[[Vector, Vector], Vector]) -> float:
    distance = LANES
    while distance := distance // 2:
        partners = INTS([lane ^ distance for lane in range(LANES)])
        x = combine(x, x.wrap_value(x.builder.shuffle_vector(x.value, x.value, partners)))
    return first(x)


@_traced(types.float32)
def total(x: Vector) -> float:
    return _reduce(x, operator.add)


@_traced(types.float32)
def largest(x: Vector) -> float:
    return _reduce(x, maximum)


@intrinsic
def padded(_: Any, count: Any) -> Any:
    """count, rounded up to whole vectors."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> ir.Value:
        index = args[0].type
        return builder.and_(builder.add(args[0], index(LANES - 1)), index(-LANES))

    return types.intp(types.intp), emit
