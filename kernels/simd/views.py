"""`Matrix` and `Row`: views of float32 memory that cost a pointer and a few integers.

Numba's own slices clamp, wrap negative indices and compile slowly. These do none of that, and
with NUMBA_BOUNDSCHECK=1 every access through them is checked, vector loads and stores included.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, Protocol

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, make_attribute_wrapper, models, register_model

from ..target import LANES
from .vector import FLOAT, FLOATS, INT32, INTS, broadcast, call, vector

INDEX = cgutils.intp_t
QUAD = ir.VectorType(FLOAT, 4)
_DATA = 4  # the position of the data pointer in Numba's array structure


class Row(Protocol):
    """One row of a matrix, as kernels see it."""

    columns: int

    def __getitem__(self, column: int) -> float: ...
    def __setitem__(self, column: int, value: float) -> None: ...


class Matrix(Protocol):
    """A matrix as kernels see it. Vector access needs adjacent columns: not a transposed view."""

    rows: int
    columns: int

    def __getitem__(self, row: int) -> Row: ...


class MatrixType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Matrix")


class RowType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Row")


matrix_type, row_type, index = MatrixType(), RowType(), types.intp
_FIELDS = {matrix_type: ["columns", "rows", "row_step", "column_step"], row_type: ["columns"]}


@register_model(MatrixType)
@register_model(RowType)
class _ViewModel(models.StructModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        members = [
            ("data", types.CPointer(types.float32)),
            *((name, index) for name in _FIELDS[numba_type]),
        ]
        super().__init__(manager, numba_type, members)


make_attribute_wrapper(MatrixType, "rows", "rows")
make_attribute_wrapper(MatrixType, "columns", "columns")
make_attribute_wrapper(RowType, "columns", "columns")


class View:
    """A `Matrix` or `Row` while code is being emitted."""

    def __init__(self, context: Any, builder: Any, value: ir.Value) -> None:
        self.context, self.builder = context, builder
        # Kernels unroll by hand: LLVM's unrolling slows their short loops and their compiling.
        builder.function.attributes.add("optsize")
        fields = [builder.extract_value(value, i) for i in range(len(value.type))]
        self.data, self.columns, *rest = fields
        self.rows, self.row_step, self.column_step = rest or (INDEX(1), INDEX(0), INDEX(1))

    def address(self, row: Any, column: Any, width: Any = 1, strided: bool = False) -> ir.Value:
        """Where `width` elements of a row start."""
        builder = self.builder
        row, column, width = (INDEX(n) if isinstance(n, int) else n for n in (row, column, width))
        _check_span(self.context, builder, row, INDEX(1), self.rows)
        _check_span(self.context, builder, column, width, self.columns)
        return self.get_unchecked_address(
            row, builder.mul(column, self.column_step) if strided else column
        )

    def get_unchecked_address(self, row: ir.Value, element_offset: ir.Value) -> ir.Value:
        start = self.builder.gep(self.data, [self.builder.mul(row, self.row_step)])
        return self.builder.gep(start, [element_offset])

    def load(self, row: Any, column: Any, kind: ir.VectorType = FLOATS) -> ir.Value:
        address = self.builder.bitcast(self.address(row, column, kind.count), kind.as_pointer())
        return self.builder.load(address, align=4, typ=kind)

    def store(self, row: Any, column: Any, value: ir.Value) -> None:
        address = self.address(row, column, value.type.count)
        self.builder.store(value, self.builder.bitcast(address, value.type.as_pointer()), align=4)


def _check_span(context: Any, builder: Any, start: Any, length: Any, limit: Any) -> None:
    if context.enable_boundscheck:
        remaining = builder.add(limit, INDEX(1))
        for value in start, length, builder.add(start, length):
            cgutils.do_boundscheck(context, builder, value, remaining)


def item_address(builder: Any, array: ir.Value, position: Any) -> ir.Value:
    """Of an element of a contiguous array."""
    position = INDEX(position) if isinstance(position, int) else position
    return builder.gep(builder.extract_value(array, _DATA), [position])


def item(builder: Any, array: ir.Value, position: Any, kind: ir.Type) -> ir.Value:
    return builder.load(item_address(builder, array, position), typ=kind)


def primitive(result: Any, *kinds: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Make `emit(builder, *args)` callable from kernels. Views arrive as `View` objects."""

    def decorate(emit: Callable[..., Any]) -> Callable[..., Any]:
        def stub(*args: Any) -> Any:
            raise TypeError(f"{emit.__name__} exists only inside kernels")

        stub.__name__, stub.__doc__ = emit.__name__, emit.__doc__
        _define(stub, result, kinds, emit)
        return stub

    return decorate


def _define(function: Any, result: Any, kinds: Any, emit: Callable[..., Any]) -> None:
    class Template(AbstractTemplate):
        key = function

        def generic(self, args: Any, keywords: Any) -> Any:
            convert = self.context.can_convert
            if len(args) == len(kinds) and all(map(convert, args, kinds, strict=True)):
                return result(*kinds)
            return None

    @lower_builtin(function, *kinds)
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> ir.Value:
        values = [
            View(context, builder, arg) if kind in (matrix_type, row_type) else arg
            for arg, kind in zip(args, kinds, strict=True)
        ]
        value = emit(builder, *values)
        return context.get_dummy_value() if value is None else value

    infer_global(function, types.Function(Template))


def _pack(builder: Any, *fields: ir.Value) -> ir.Value:
    return cgutils.make_anonymous_struct(builder, fields)


@intrinsic
def matrix(_: Any, buffer: Any, start: Any, rows: Any, stride: Any) -> Any:
    """The rows × stride matrix that begins at element `start` of a contiguous array."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> ir.Value:
        array = context.make_array(buffer)(context, builder, args[0])
        (start, rows, stride) = args[1:]
        _check_span(context, builder, start, builder.mul(rows, stride), array.nitems)
        return _pack(builder, builder.gep(array.data, [start]), stride, rows, stride, INDEX(1))

    return matrix_type(buffer, index, index, index), emit


@intrinsic
def view(_: Any, array: Any) -> Any:
    """A C-contiguous array as a `Matrix` if it is 2-D, or as a `Row` if it is 1-D."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> ir.Value:
        source = context.make_array(array)(context, builder, args[0])
        *rows, columns = cgutils.unpack_tuple(builder, source.shape)
        return _pack(builder, source.data, columns, *([*rows, columns, INDEX(1)] if rows else []))

    if array.dtype != types.float32 or array.layout != "C":
        return None
    return (matrix_type if array.ndim == 2 else row_type)(array), emit


@primitive(matrix_type, matrix_type, index, index, index, index)
def window(builder: Any, m: View, top: Any, bottom: Any, left: Any, right: Any) -> ir.Value:
    """m[top:bottom, left:right]"""
    rows, columns = builder.sub(bottom, top), builder.sub(right, left)
    _check_span(m.context, builder, top, rows, m.rows)
    _check_span(m.context, builder, left, columns, m.columns)
    data = m.get_unchecked_address(top, builder.mul(left, m.column_step))
    return _pack(builder, data, columns, rows, m.row_step, m.column_step)


@primitive(matrix_type, matrix_type)
def transposed(builder: Any, m: View) -> ir.Value:
    return _pack(builder, m.data, m.rows, m.columns, m.column_step, m.row_step)


@primitive(vector, row_type, index)
def load(builder: Any, row: View, column: Any) -> ir.Value:
    return row.load(0, column)


@primitive(types.none, row_type, index, vector)
def store(builder: Any, row: View, column: Any, value: Any) -> None:
    row.store(0, column, value)


@primitive(vector, row_type, index)
def load_quad(builder: Any, row: View, column: Any) -> ir.Value:
    """Four elements, with zeros in the other lanes."""
    lanes = INTS([min(lane, 4) for lane in range(LANES)])
    return builder.shuffle_vector(row.load(0, column, QUAD), QUAD(None), lanes)


@primitive(types.none, row_type, index, vector)
def store_quad(builder: Any, row: View, column: Any, value: Any) -> None:
    row.store(
        0, column, builder.shuffle_vector(value, value, ir.VectorType(INT32, 4)([0, 1, 2, 3]))
    )


def _masked(builder: Any, row: View, column: Any) -> tuple[ir.Value, ...]:
    """The address, the alignment and the mask for the lanes that lie within the row."""
    remaining = builder.sub(row.columns, column)
    remaining = builder.select(
        builder.icmp_signed("<", remaining, INDEX(LANES)), remaining, INDEX(LANES)
    )
    within = INTS(list(range(LANES))), broadcast(builder, builder.trunc(remaining, INT32))
    address = builder.bitcast(row.address(0, column, remaining), FLOATS.as_pointer())
    return address, INT32(4), builder.icmp_signed("<", *within)


@primitive(vector, row_type, index, types.float32)
def load_end(builder: Any, row: View, column: Any, fill: Any) -> ir.Value:
    """For a row that is not padded: the lanes past its end are `fill`."""
    arguments = *_masked(builder, row, column), broadcast(builder, fill)
    return call(builder, f"llvm.masked.load.v{LANES}f32.p0", FLOATS, *arguments)


@primitive(types.none, row_type, index, vector)
def store_end(builder: Any, row: View, column: Any, value: Any) -> None:
    arguments = value, *_masked(builder, row, column)
    call(builder, f"llvm.masked.store.v{LANES}f32.p0", ir.VoidType(), *arguments)


def emit_prefetch(builder: Any, address: ir.Value) -> None:
    address = builder.bitcast(address, cgutils.voidptr_t)
    call(builder, "llvm.prefetch.p0", ir.VoidType(), address, INT32(0), INT32(3), INT32(1))


@primitive(types.none, row_type, index)
def prefetch(builder: Any, row: View, column: Any) -> None:
    """Prefetch a cache line that will be needed soon. Any address is harmless."""
    emit_prefetch(builder, row.get_unchecked_address(INDEX(0), column))


def _get_row(builder: Any, m: View, row: Any) -> ir.Value:
    return _pack(builder, m.address(row, 0, 0), m.columns)


def _get_element(builder: Any, row: View, column: Any) -> ir.Value:
    return builder.load(row.address(0, column), typ=FLOAT)


def _set_element(builder: Any, row: View, column: Any, value: Any) -> None:
    builder.store(value, row.address(0, column))


_define(operator.getitem, row_type, (matrix_type, index), _get_row)
_define(operator.getitem, types.float32, (row_type, index), _get_element)
_define(operator.setitem, types.none, (row_type, index, types.float32), _set_element)
