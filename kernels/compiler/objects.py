"""Compiling a kernel to an object file, which needs neither Numba nor Python's API.

It exports `int NAME(void *result, int64_t *words)`, which returns 0 unless a bounds check fails,
and the string `NAME_signature`. A scalar argument takes one word, and an array takes its address
and its shape.
"""

import pkgutil
from collections.abc import Iterator
from importlib import import_module
from itertools import count
from pathlib import Path
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.core.compiler_lock import global_compiler_lock
from numba.np.arrayobj import populate_array

from ..jit import ENTRY_POINTS
from .signatures import encode_type, get_signature

WORD = ir.IntType(64)


def import_kernels() -> dict[str, Any]:
    """Return every entry point's dispatcher by name."""
    for module in pkgutil.iter_modules([Path(__file__).parent.parent]):
        if not module.ispkg and module.name != "entry_points":
            import_module(f"..{module.name}", __package__)
    return ENTRY_POINTS


def _unpack_value(context: Any, builder: Any, numba_type: Any, words: Iterator[Any]) -> ir.Value:
    if isinstance(numba_type, types.BaseTuple):
        items = [_unpack_value(context, builder, item, words) for item in numba_type]
        return context.make_tuple(builder, numba_type, items)
    if numba_type == types.float64:
        return builder.bitcast(next(words), ir.DoubleType())
    if not isinstance(numba_type, types.Array):
        return builder.trunc(next(words), context.get_value_type(numba_type))
    array = context.make_array(numba_type)(context, builder)
    data = builder.inttoptr(next(words), array.data.type)
    shape = [next(words) for _ in range(numba_type.ndim)]
    strides = [WORD(context.get_abi_sizeof(context.get_data_type(numba_type.dtype)))]
    for length in shape[:0:-1]:
        strides.insert(0, builder.mul(strides[0], length))
    populate_array(array, data, shape, strides, strides[-1], None)
    return array._getvalue()


def _build_wrapper(name: str, compiled: Any) -> ir.Module:
    context, signature = compiled.target_context, compiled.signature
    module = context.create_module(name)
    function_type = ir.FunctionType(cgutils.int32_t, [cgutils.voidptr_t, WORD.as_pointer()])
    function = ir.Function(module, function_type, name)
    builder = ir.IRBuilder(function.append_basic_block())
    result_address, words_address = function.args
    words = (builder.load(builder.gep(words_address, [WORD(i)]), typ=WORD) for i in count())
    arguments = [_unpack_value(context, builder, kind, words) for kind in signature.args]
    callee = context.declare_function(module, compiled.fndesc)
    status, result = context.call_conv.call_function(
        builder, callee, signature.return_type, signature.args, arguments
    )
    builder.store(result, builder.bitcast(result_address, result.type.as_pointer()))
    builder.ret(builder.zext(status.is_error, cgutils.int32_t))
    code = encode_type(signature.return_type) + encode_type(types.Tuple(signature.args))
    add_string(module, f"{name}_signature", code)
    return module


def add_string(module: ir.Module, symbol: str, text: str) -> None:
    value = cgutils.make_bytearray(text.encode() + b"\0")
    variable = ir.GlobalVariable(module, value.type, symbol)
    variable.initializer, variable.global_constant = value, True


@global_compiler_lock
def compile_object(name: str, machine: binding.TargetMachine) -> bytes:
    """`machine` must have the CPU name and the features that Numba is configured with."""
    dispatcher = import_kernels()[name]
    signature = get_signature(dispatcher.py_func)
    dispatcher.compile(signature)
    compiled = dispatcher.overloads[signature.args]
    module = binding.parse_assembly(str(_build_wrapper(name, compiled)))
    module.link_in(compiled.library._get_module_for_linking(), preserve=True)
    for value in *module.functions, *module.global_variables:
        if not value.is_declaration and value.name not in (name, f"{name}_signature"):
            value.linkage = "internal"  # so that kernels which share functions link together
    return machine.emit_object(module)
