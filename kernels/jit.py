"""The decorators of compiled functions, and Numba's options for them."""

import os
from collections.abc import Callable
from typing import Any

from llvmlite.binding import ffi
from numba import config, njit
from numba.core.compiler_lock import global_compiler_lock

if config.DISABLE_JIT:
    raise ImportError("fastmll's kernels exist only as compiled code: unset NUMBA_DISABLE_JIT.")

# Without Numba's runtime there is no reference counting, and a kernel cannot allocate.
_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cpython_wrapper": True}
_OPTIONS |= {"no_cfunc_wrapper": True, "no_rewrites": True}  # which only lengthen compiling

ENTRY_POINTS: dict[str, Any] = {}


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """A function that Python calls, through `entry_points`. Its annotations are its signature."""
    ENTRY_POINTS[function.__name__] = internal_kernel(function)
    return ENTRY_POINTS[function.__name__]


def internal_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """A function that only kernels call."""
    return njit(**_OPTIONS)(function)


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    """A function with so little to do for each row that a call would be much of its time."""
    return njit(forceinline=True, **_OPTIONS)(function)


if hasattr(os, "register_at_fork"):  # or a child would wait for a lock that no thread will release
    # The garbage collector takes LLVM's lock too. The last one registered is acquired first.
    for _lock in ffi.lib._lock._lock, global_compiler_lock:
        os.register_at_fork(
            before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
        )
