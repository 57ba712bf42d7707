"""Calling a function by number or by address. One passed as an argument would miss the cache."""

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .views import View, index, primitive, row_type


def make_switch(functions: Sequence[Any]) -> Callable[[int, tuple[Any, ...]], float]:
    """A kernel's call `(code, arguments)`, which gives functions[code](*arguments) in float32."""

    @intrinsic
    def call_by_code(typing: Any, code: Any, arguments: Any) -> Any:
        kinds = [types.Dispatcher(function) for function in functions]
        signatures = [kind.get_call_type(typing, arguments.types, {}) for kind in kinds]

        def emit(context: Any, builder: Any, _: Any, args: Any) -> ir.Value:
            result = cgutils.alloca_once(builder, ir.FloatType(), zfill=True)
            end = builder.append_basic_block()
            cases = builder.switch(args[0], end)
            for number, (kind, signature) in enumerate(zip(kinds, signatures, strict=True)):
                builder.position_at_end(case := builder.append_basic_block())
                cases.add_case(number, case)
                call = context.get_function(kind, signature)
                value = call(builder, cgutils.unpack_tuple(builder, args[1]))
                value = context.cast(builder, value, signature.return_type, types.float32)
                builder.store(value, result)
                builder.branch(end)
            builder.position_at_end(end)
            return builder.load(result)

        return types.float32(types.intp, arguments), emit

    return call_by_code


@primitive(types.float32, index, row_type, row_type, row_type, index)
def call_on_rows(builder: Any, address: Any, a: View, b: View, c: View, count: Any) -> ir.Value:
    """Call the C function `float f(float *a, float *b, float *c, intptr_t count)`."""
    arguments = [*(row.address(0, 0, count) for row in (a, b, c)), count]
    kind = ir.FunctionType(ir.FloatType(), [argument.type for argument in arguments])
    return builder.call(builder.inttoptr(address, kind.as_pointer()), arguments)
