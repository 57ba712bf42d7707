"""A kernel's Numba types, from its annotations, and their code, which `cython/call.pyx` reads."""

from annotationlib import get_annotations
from collections.abc import Callable
from typing import Annotated, Any, get_args, get_origin

import numpy as np
from numba import from_dtype, types
from numba.np.numpy_support import as_dtype

SCALAR_TYPES = {None: types.none, bool: types.boolean, int: types.int64, float: types.float64}
SCALAR_CODES = dict(zip(SCALAR_TYPES.values(), "NBIF", strict=True))


def _convert_annotation(annotation: Any) -> Any:
    if annotation in SCALAR_TYPES:
        return SCALAR_TYPES[annotation]
    if hasattr(annotation, "_fields"):
        fields = list(map(_convert_annotation, get_annotations(annotation).values()))
        return types.BaseTuple.from_types(fields, annotation)
    array, *metadata = get_args(annotation) if get_origin(annotation) is Annotated else [annotation]
    ndim = next((item for item in metadata if isinstance(item, int)), 1)
    dtype = next((item for item in metadata if isinstance(item, np.dtype)), get_args(array)[0])
    return types.Array(from_dtype(np.dtype(dtype)), ndim, "C")


def get_signature(function: Callable[..., Any]) -> Any:
    *parameters, result = map(_convert_annotation, get_annotations(function).values())
    return result(*parameters)


def encode_type(numba_type: Any) -> str:
    """An array is "A" and then its dtype's kind, its item size and its ndim, as one byte each."""
    if isinstance(numba_type, types.Array):
        dtype = as_dtype(numba_type.dtype)
        return f"A{dtype.kind}{dtype.itemsize:c}{numba_type.ndim:c}"
    if isinstance(numba_type, types.BaseTuple):
        return f"({len(numba_type):c}{''.join(map(encode_type, numba_type))}"
    return SCALAR_CODES[numba_type]
