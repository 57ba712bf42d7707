"""The four core training kernels, as validated functions of 2-D arrays.

`fastmll.reference` implements the same four as literal NumPy formulas. Deltas are float32.

Parameters
----------
outputs : array of shape (n_rows, n_labels)
    The output activations.
potentials : array of shape (n_rows, n_labels)
    The output pre-activations.
Y : array or sparse matrix of shape (n_rows, n_labels)
    Labels as 0/1 or ±1, with NaN where they are unknown.
targets : array or sparse matrix of shape (n_rows, n_labels)
    Rows of probabilities.
deltas : array of shape (n_rows, n_labels)
    The deltas of the output units.
weights : array of shape (n_hidden, n_labels)
    The hidden-to-output weights.
hidden : array of shape (n_rows, n_hidden)
    The tanh activations of the hidden units.

Returns
-------
result : ndarray
    One row, or one scalar, per input row.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastmll_kernels.cython import ranking
from fastmll_kernels.entry_points import apply_tanh_slope, compute_output_deltas
from fastmll_kernels.layout import Float32Array, Objective

from .data.matrices import Matrix, get_csr_arrays, make_slices, take_rows, to_dense
from .data.targets import Labels, as_distributions, as_labels
from .data.validation import check_finite, check_matrix
from .docstrings import make_doc_decorator
from .losses import LOSSES, evaluate_loss, to_kernel_targets
from .parallel import parallel_map
from .scorers.network.network import pad_rows

__all__ = ["best_thresholds", "bpmll_delta", "hidden_delta", "softmax_delta"]
add_shared_docs = make_doc_decorator(__doc__)

BLOCK_ELEMENTS = 1 << 16  # so that a block's float32 copies fit in the L2 cache
MAX_SERIAL_BLOCKS = 4  # up to here, starting a thread costs more time than it saves
MAX_TANH_OUTPUT = 30  # above this magnitude, exp(c_l - c_k) overflows
MAX_ROUNDED_LOGIT = 64  # above this magnitude, rounding to float32 loses the logits' differences


def _check_same_shape(
    name: str, values: Any, targets_name: str, targets: Any
) -> tuple[NDArray[Any], Matrix]:
    values = to_dense(check_matrix(values, name))
    targets = check_matrix(targets, targets_name)
    if values.shape != targets.shape:
        raise ValueError(
            f"{name} has shape {values.shape}, but {targets_name} has shape {targets.shape}."
        )
    return values, targets


def _as_float32(table: Matrix) -> Float32Array:
    """Convert to the aligned, writable, C-contiguous layout that the kernels are compiled for."""
    values = to_dense(table)
    if values.dtype == np.float32 and values.flags.carray:
        return values
    with np.errstate(over="ignore"):
        return np.array(values, np.float32, order="C")


@lru_cache(8)
def _get_objective(loss: str, label_count: int) -> Objective:
    return LOSSES[loss].make_objective(np.ones(label_count))


def _map_blocks(job: Callable[[slice], Any], shape: tuple[int, ...]) -> list[Any]:
    blocks = make_slices(shape[0], shape[1], BLOCK_ELEMENTS)
    return parallel_map(job, blocks) if len(blocks) > MAX_SERIAL_BLOCKS else list(map(job, blocks))


def _try_fast_deltas(
    loss: str, outputs: NDArray[Any], limit: float, targets: Matrix, negative_label: float
) -> Float32Array | None:
    """Validate and compute in one pass. Return None if the input requires the general path."""
    if not outputs.size:
        return None
    objective = _get_objective(loss, outputs.shape[1])
    deltas = np.empty(outputs.shape, np.float32)

    def compute_block(rows: slice) -> bool:
        return compute_output_deltas(
            objective,
            _as_float32(outputs[rows]),
            float(limit),
            _as_float32(take_rows(targets, rows)),
            negative_label,
            np.empty((3, len(objective.class_weight)), np.float32),  # scratch
            deltas[rows].ravel(),
        )

    return deltas if all(_map_blocks(compute_block, outputs.shape)) else None


def _compute_gradient(loss: str, outputs: NDArray[Any], labels: Labels) -> Float32Array:
    objective = _get_objective(loss, labels.shape[1])
    gradient = evaluate_loss(objective, pad_rows(outputs), to_kernel_targets(labels))[1]
    return np.ascontiguousarray(gradient)


@add_shared_docs
def bpmll_delta(outputs: Any, Y: Any) -> Float32Array:
    """The negative gradient of each row's BP-MLL loss with respect to the tanh pre-activations."""
    values, labels = _check_same_shape("outputs", outputs, "Y", Y)
    negative_label = -1.0 if isinstance(labels, np.ndarray) and -1 in labels[:8] else 0.0
    deltas = _try_fast_deltas("bpmll", values, MAX_TANH_OUTPUT, labels, negative_label)
    if deltas is not None:
        return deltas
    return -_compute_gradient(
        "bpmll", check_finite(values, "outputs", MAX_TANH_OUTPUT), as_labels(Y)
    )


@add_shared_docs
def softmax_delta(potentials: Any, targets: Any) -> Float32Array:
    """softmax(potentials) - targets: the gradient of each row's negative log-likelihood."""
    values, table = _check_same_shape("potentials", potentials, "targets", targets)
    limit = 1e38 if values.dtype == np.float32 else MAX_ROUNDED_LOGIT
    if (deltas := _try_fast_deltas("softmax", values, limit, table, np.nan)) is not None:
        return deltas
    values = check_finite(values, "potentials")
    labels = as_distributions(targets, "targets")
    if values.dtype != np.float32:
        values = values - values.max(axis=1, keepdims=True)
    return _compute_gradient("softmax", values, labels)


@add_shared_docs
def hidden_delta(deltas: Any, weights: Any, hidden: Any) -> Float32Array:
    """(deltas @ weights.T) * (1 - hidden²), for weights of shape (hidden units, outputs)."""
    inputs = {"deltas": deltas, "weights": weights, "hidden": hidden}
    deltas, weights, hidden = [
        _as_float32(check_matrix(table, name)) for name, table in inputs.items()
    ]
    if len(deltas) != len(hidden) or weights.shape != (hidden.shape[1], deltas.shape[1]):
        raise ValueError(
            "The shapes must be deltas (m, Q), weights (H, Q) and hidden (m, H), "
            f"got {deltas.shape}, {weights.shape} and {hidden.shape}."
        )
    with np.errstate(over="ignore", invalid="ignore"):
        result = np.dot(deltas, weights.T)  # a single product: use BLAS's running threads
    if not (apply_tanh_slope(hidden.ravel(), result.ravel()) and deltas.size and result.size):
        for name, table in inputs.items():  # non-finite inputs propagate to the result
            check_finite(table, name)
    return result


@add_shared_docs
def best_thresholds(outputs: Any, Y: Any) -> NDArray[np.float64]:
    """For each row, the lowest threshold that minimises the number of misclassified labels."""
    values = check_finite(_check_same_shape("outputs", outputs, "Y", Y)[0], "outputs")
    indptr, *entries = get_csr_arrays(as_labels(Y))

    def compute_block(rows: slice) -> NDArray[np.float64]:
        return ranking.find_best_thresholds(
            values[rows], indptr[rows.start : rows.stop + 1], *entries
        )

    return np.concatenate(_map_blocks(compute_block, values.shape))
