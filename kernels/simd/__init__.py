"""The small language that the kernels are written in: vectors, and views of memory.

LLVM lowers it to AVX-512, AVX2 or NEON. Only this directory and `compiler` touch LLVM's IR.
"""

from ..target import LANES
from .compress import append_nonzeros
from .functions import exp, log1p, sqrt, tanh, uniform
from .machine import (
    atomic_increment,
    atomic_read,
    atomic_write,
    flush_subnormals,
    prefetch_item,
    restore_float_mode,
    yield_core,
)
from .switch import call_on_rows, make_switch
from .tiles import (
    multiply_panel,
    multiply_sparse_panel,
    store_totals,
    transpose_square,
)
from .vector import (
    Vector,
    first,
    fma,
    lane_numbers,
    largest,
    maximum,
    padded,
    signed,
    single,
    splat,
    total,
    unsigned,
    where,
)
from .views import (
    Matrix,
    Row,
    load,
    load_end,
    load_quad,
    matrix,
    prefetch,
    store,
    store_end,
    store_quad,
    transposed,
    view,
    window,
)

__all__ = [
    "LANES",
    "Matrix",
    "Row",
    "Vector",
    "append_nonzeros",
    "atomic_increment",
    "atomic_read",
    "atomic_write",
    "call_on_rows",
    "exp",
    "first",
    "flush_subnormals",
    "fma",
    "lane_numbers",
    "largest",
    "load",
    "load_end",
    "load_quad",
    "log1p",
    "make_switch",
    "matrix",
    "maximum",
    "multiply_panel",
    "multiply_sparse_panel",
    "padded",
    "prefetch",
    "prefetch_item",
    "restore_float_mode",
    "signed",
    "single",
    "splat",
    "sqrt",
    "store",
    "store_end",
    "store_quad",
    "store_totals",
    "tanh",
    "total",
    "transpose_square",
    "transposed",
    "uniform",
    "unsigned",
    "view",
    "where",
    "window",
    "yield_core",
]
