"""Compiling a user's loss into a C function that the compiled kernels can call."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import carray, cfunc, njit, types
from numba.core.errors import NumbaError

from .. import jit  # noqa: F401 (which makes a fork wait for a compilation)

__all__ = ["NumbaError", "compile_callback", "jit_loss"]

_ROW = types.CPointer(types.float32)


def jit_loss(function: Callable[..., Any]) -> Any:
    """With bounds checks, so that a bug in it cannot write outside a row."""
    return njit(boundscheck=True, error_model="numpy")(getattr(function, "py_func", function))


@functools.cache
def compile_callback(loss: Any) -> Any:
    """Shows a jitted loss only a row's known labels. An exception in it gives a value of NaN."""

    @cfunc(types.float32(_ROW, _ROW, _ROW, types.intp), error_model="numpy")
    def callback(score_data: Any, target_data: Any, gradient_data: Any, count: int) -> Any:
        outputs, result = carray(score_data, count), carray(gradient_data, count)
        labels, known = carray(target_data, count), 0
        rows = np.zeros((3, count))  # in float64, where textbook formulas saturate far later
        for j in range(count):
            rows[0, known], rows[1, known] = outputs[j], labels[j]
            known += labels[j] >= 0
        try:
            value = loss(rows[0, :known], rows[1, :known], rows[2, :known]) if known else 0.0
        except Exception:
            return np.nan
        for j in range(count - 1, -1, -1):
            known -= labels[j] >= 0
            result[j] = rows[2, known] if labels[j] >= 0 else 0
        return value

    return callback
