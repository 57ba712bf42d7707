"""The kernels that Python calls. Each is loaded at its first call.

They come from the prebuilt library for this CPU, with no import of Numba. If there is none, if the
source has changed since the build, or if one of JIT_VARIABLES is set, Numba compiles them.
"""

import ctypes
import functools
import os
from collections.abc import Callable
from importlib.util import find_spec
from typing import TYPE_CHECKING

from .cython.call import Kernel
from .target import HOST_TARGET, JIT_VARIABLES, compute_source_hash

__all__ = [
    "add_outputs",
    "apply_shortfalls",
    "apply_softplus",
    "apply_tanh_slope",
    "compute_losses",
    "compute_match_channels",
    "compute_output_deltas",
    "compute_pair_dots",
    "compute_shortfalls",
    "compute_table",
    "evaluate_curves",
    "expand_channels",
    "find_nearest_tokens",
    "flush_lazy_updates",
    "match_phrases",
    "pool_tokens",
    "predict_scores",
    "predict_top_k",
    "rescale_weights",
    "select_heads",
    "select_top_pairs",
    "sum_conditional_rates",
    "train_mini_batch",
    "train_per_sample",
    "train_sparse_linear",
    "update_average",
]


@functools.cache
def _load_prebuilt_library() -> Callable[[str], int] | None:
    """Return a function from a symbol to its address."""
    if not HOST_TARGET or any(name in os.environ for name in JIT_VARIABLES):
        return None
    if not (spec := find_spec(f".prebuilt.{HOST_TARGET}", __package__)):
        return None
    library = ctypes.CDLL(spec.origin)

    def get_address(symbol: str) -> int:
        return ctypes.addressof(ctypes.c_char.in_dll(library, symbol))

    is_current = ctypes.string_at(get_address("source_hash")).decode() == compute_source_hash()
    return get_address if is_current else None


def _load_kernel(name: str) -> tuple[int, int]:
    if not (get_address := _load_prebuilt_library()):
        from .compiler.cache import load_object

        get_address = load_object(name)
    return get_address(name), get_address(f"{name}_signature")


if TYPE_CHECKING:
    from .binning import evaluate_curves
    from .column_embedding import compute_table
    from .embeddings import compute_pair_dots, find_nearest_tokens, pool_tokens
    from .mini_batch import train_mini_batch
    from .network import add_outputs
    from .ops import apply_tanh_slope, compute_output_deltas
    from .optimizers import rescale_weights, update_average
    from .per_sample import train_per_sample
    from .sparse_layer import flush_lazy_updates
    from .sparse_linear import predict_scores, predict_top_k, train_sparse_linear
    from .stacker import (
        apply_shortfalls,
        apply_softplus,
        compute_match_channels,
        compute_shortfalls,
        expand_channels,
        match_phrases,
        select_heads,
        select_top_pairs,
        sum_conditional_rates,
    )
    from .validation import compute_losses
else:
    globals().update({name: Kernel(name, _load_kernel) for name in __all__})
