"""Training on partly whitened inputs. The linear map then folds into the first layer.

With covariance Σ, the inputs are multiplied by Σ^(-1/4). Directions of low variance then train
sooner, and input dropout no longer hides them in noise.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fastmll_kernels.layout import EMPTY_CSR, Inputs

from ....blas import limit_blas_threads
from ....data.matrices import Matrix, RowIndex, subsample_rows
from ....data.training_data import TrainingData
from ..network import Network, compute_padded_outputs
from ..state import NetworkTrainingState
from ..transform import Transform

SAMPLE_ROWS_PER_INPUT = 16
MIN_SAMPLE_ROWS = 4000
EIGENVALUE_FLOOR = 1e-3  # relative to the mean


@dataclass(frozen=True)
class Decorrelator:
    """A dense `transform`, followed by the affine map `projection`."""

    transform: Transform
    projection: Network

    @classmethod
    def fit(cls, data: TrainingData, transform: Transform) -> Self:
        n_inputs = transform.n_outputs
        rows = subsample_rows(data.rows, max(MIN_SAMPLE_ROWS, SAMPLE_ROWS_PER_INPUT * n_inputs))
        sample = transform.apply(data.X, rows).dense[:, :n_inputs]
        mean = sample.mean(axis=0, dtype=np.float64).astype(np.float32)
        sample = sample - mean
        with limit_blas_threads():
            variances, directions = np.linalg.eigh(np.float64(sample.T @ sample) / len(rows))
            variances = np.maximum(variances, 1e-30)
            factors = (variances + EIGENVALUE_FLOOR * variances.mean()) ** -0.25
            factors *= np.sqrt(variances.sum() / (variances * factors**2).sum())
            matrix = (directions * factors) @ directions.T
            matrix[transform.unused_inputs] = 0  # weights that never train must not act on new rows
            return cls(transform, Network.from_layers([np.vstack([matrix, -mean @ matrix])]))

    @property
    def n_outputs(self) -> int:
        return self.transform.n_outputs

    def has_sparse_output(self, X: Matrix) -> bool:
        return False

    def apply(self, X: Matrix, rows: RowIndex) -> Inputs:
        dense = compute_padded_outputs([self.projection], self.transform.apply(X, rows))
        dense[:, self.n_outputs :] = 0
        dense[:, self.n_outputs] = 1
        return Inputs(dense, EMPTY_CSR)

    def fold_into(self, member: NetworkTrainingState) -> NetworkTrainingState:
        """Return the member that gives the same outputs for the inputs of `transform`."""
        first, *upper = member.network.layers
        with limit_blas_threads():
            folded = self.projection.layers[0] @ first[:-1]
        folded[-1] += first[-1]
        state = member.optimizer.restart_from(member.network.with_layers([folded, *upper]))
        return replace(member, optimizer=state, network=state.get_network())
