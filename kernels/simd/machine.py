"""What kernels need from the CPU and the system: atomics, yielding, prefetches, float modes."""

import sys
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ..target import MACHINE
from .vector import INT32, call
from .views import emit_prefetch, item_address, primitive

INT64 = ir.IntType(64)
_COUNTERS = types.int64[::1]


@primitive(types.int64, _COUNTERS, types.intp)
def atomic_increment(builder: Any, counters: Any, position: Any) -> ir.Value:
    """Add one to a counter, and return what it held before."""
    address = item_address(builder, counters, position)
    return builder.atomic_rmw("add", address, INT64(1), "acq_rel")


@primitive(types.int64, _COUNTERS, types.intp)
def atomic_read(builder: Any, counters: Any, position: Any) -> ir.Value:
    address = item_address(builder, counters, position)
    return builder.load_atomic(address, "acquire", 8, typ=INT64)


@primitive(types.none)
def yield_core(builder: Any) -> None:
    call(builder, "SwitchToThread" if sys.platform == "win32" else "sched_yield", INT32)


@primitive(types.none, _COUNTERS, types.intp, types.int64)
def atomic_write(builder: Any, counters: Any, position: Any, value: Any) -> None:
    address = item_address(builder, counters, position)
    builder.store_atomic(value, address, "release", 8)


def _mxcsr(builder: Any, instruction: str, mode: ir.Value) -> ir.Value:
    slot = cgutils.alloca_once_value(builder, builder.trunc(mode, INT32))
    address = builder.bitcast(slot, cgutils.voidptr_t)
    call(builder, f"llvm.x86.sse.{instruction}", ir.VoidType(), address)
    return builder.zext(builder.load(slot), INT64)


def _set_mode(builder: Any, mode: ir.Value) -> None:
    if MACHINE == "x86_64":
        _mxcsr(builder, "ldmxcsr", mode)
    elif MACHINE == "aarch64":
        call(builder, "llvm.aarch64.set.fpcr", ir.VoidType(), mode)


@primitive(types.int64)
def flush_subnormals(builder: Any) -> ir.Value:
    """Treat subnormal floats as zero on this thread, and return the mode to restore.

    Adam's moments of dead units decay into the subnormal range, where arithmetic is slow.
    """
    if MACHINE == "x86_64":
        mode, flush = _mxcsr(builder, "stmxcsr", INT64(0)), 0x8040
    elif MACHINE == "aarch64":
        mode, flush = call(builder, "llvm.aarch64.get.fpcr", INT64), 1 << 24
    else:
        return INT64(0)
    _set_mode(builder, builder.or_(mode, INT64(flush)))
    return mode


restore_float_mode = primitive(types.none, types.int64)(_set_mode)


@intrinsic
def prefetch_item(_: Any, array: Any, position: Any) -> Any:
    """Prefetch the cache line of array[position], which will be needed soon. It need not exist."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> ir.Value:
        emit_prefetch(builder, item_address(builder, *args))
        return context.get_dummy_value()

    return types.none(array, types.intp), emit
