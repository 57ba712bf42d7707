"""A linear output layer in closed form, with sample weights and unknown labels."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import eigh, solve

from fastmll_kernels.layout import Int64Array

from ....data.matrices import get_csr_arrays, subsample_rows
from ....data.targets import count_labels
from ....losses import LEAST_SQUARES
from ....parallel import check_cancelled
from ..network import Network
from .loader import Loader


def solve_output_layer(loader: Loader, class_weight: NDArray[Any]) -> Network:
    """Fit targets of ±1, with the ridge penalty that generalized cross-validation selects."""
    labels = loader.data.labels
    weights = loader.data.weights.astype(np.float64)
    rows = loader.data.rows[loader.has_gradient(LEAST_SQUARES)[loader.data.rows]]
    width = loader.n_inputs + 1
    # Centered units keep the normal equations well conditioned, and the bias unpenalized.
    sample = loader.get_inputs(subsample_rows(rows, 1000)).dense[:, :width]
    center = sample.mean(axis=0, dtype=np.float64)
    center[-1] = 0

    def get_units(block: Int64Array) -> NDArray[np.float64]:
        return loader.get_inputs(block).dense[:, :width] - center

    def compute_gram(indices: Int64Array) -> NDArray[np.float64]:
        gram = np.zeros((width, width))
        for block in loader.split_rows(indices, 0):
            check_cancelled()
            weighted = get_units(block) * np.sqrt(weights[block, None])
            gram += weighted.T @ weighted
        return gram

    # A target times its class weight is -1, plus this for the stored entries.
    excess = labels.astype(np.float64)
    excess.data = np.where(np.isnan(labels.data), 1, 1 + class_weight[labels.indices])
    gram = compute_gram(rows)
    moments: Any = sum(
        excess[block].T @ (get_units(block) * weights[block, None])
        for block in loader.split_rows(rows, 0)
    )
    moments = moments.T - gram[:, -1:]

    positive, known = count_labels(labels[rows], weights[rows])
    target_energy = (known + (class_weight**2 - 1) * positive).sum()
    ridge = np.eye(width) * _select_ridge(gram, moments, target_energy, len(rows))
    ridge[-1, -1] *= 1e-6
    layer = solve(gram + ridge, moments, assume_a="pos")
    indptr, row_indices, values = get_csr_arrays(labels[rows].T.tocsr())
    for label in np.flatnonzero((known < weights[rows].sum() * (1 - 1e-9)) | (class_weight != 1)):
        entries = slice(indptr[label], indptr[label + 1])
        is_unknown = np.isnan(values[entries])
        label_rows = rows[row_indices[entries]]
        label_gram = (
            gram
            - compute_gram(label_rows[is_unknown])
            + (class_weight[label] - 1) * compute_gram(label_rows[~is_unknown])
        )
        layer[:, label] = np.linalg.solve(label_gram + ridge, moments[:, label])
    layer[-1] -= center @ layer
    return Network.from_layers([layer])


def _select_ridge(
    gram: NDArray[Any], moments: NDArray[Any], target_energy: float, n_rows: int
) -> float:
    spectrum, basis = eigh(gram)
    spectrum = np.maximum(spectrum, 0)
    energy = np.square(basis.T @ moments).sum(axis=1)
    ridges = (spectrum[-1] * np.logspace(-10, -1, 37))[:, None]
    explained = (energy * (spectrum + 2 * ridges) / (spectrum + ridges) ** 2).sum(axis=1)
    residual_dof = np.maximum(n_rows - (spectrum / (spectrum + ridges)).sum(axis=1), 1e-9)
    return float(ridges[np.argmin((target_energy * (1 + 1e-6) - explained) / residual_dof**2), 0])
