"""The sparse linear model as a `Scorer`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from fastmll_kernels import entry_points as kernels
from fastmll_kernels.cython.sparsity import normalize_weighted_rows
from fastmll_kernels.layout import CSRArrays, Float32Array, Int64Array

from ...data.feature_map import FeatureIndexMap
from ...data.label_map import UNTRAINED_SCORE, LabelIndexMap
from ...data.matrices import (
    Matrix,
    RowIndex,
    gather_values,
    get_csr_arrays,
    get_entry_rows,
    locate_entry,
    take_rows,
    to_csr,
)
from ...data.signature import Signature
from ...data.statistics import make_overflow_error
from ...data.targets import LabelCounts
from ...data.training_data import TrainingData
from ...io.archive import Archive, require
from ...training.context import FitContext
from ..base import Attribution, Curve, FittedScorer, Scorer

if TYPE_CHECKING:
    from ...io.onnx import Tensor

INTERCEPT_INPUT = 0.2  # appended to each unit-norm row; its coefficients are learned intercepts
PRIOR_KNOTS = 0, 0.06, 0.15, 0.3, 0.6, 1.2
PRIOR_SLOPES = 5, 20, 15, 8, 4, 2.5, 2


class SparseLinearSettings(NamedTuple):
    feature_weights: Float32Array  # 0 excludes a feature
    n_epochs: int
    max_nonzeros: int  # coefficients for each feature


@dataclass(frozen=True)
class SparseLinearState:
    """What training resumes from."""

    sum_squared_gradients: NDArray[np.float16]  # Adagrad's, which need little precision
    feature_counts: Float32Array  # the training rows in which each feature is nonzero
    seed: int
    losses: list[float]  # of each epoch, on the positive labels

    validation = ()
    best_epoch = None


def normalize_inputs(X: Matrix, rows: RowIndex, feature_weights: Float32Array) -> CSRArrays:
    """Return weighted unit-norm rows with the intercept input. A missing value counts as 0."""
    block = to_csr(take_rows(X, rows))
    capacity = len(block.indices) + block.shape[0]
    inputs = CSRArrays(
        np.empty(block.shape[0] + 1, np.int64),
        np.empty(capacity, np.int32),
        np.empty(capacity, np.float32),
    )
    overflow = normalize_weighted_rows(
        get_csr_arrays(block), feature_weights, INTERCEPT_INPUT, inputs
    )
    if overflow >= 0:
        row, column = locate_entry(block, overflow)
        raise make_overflow_error(X, rows, row, column)
    return inputs


@dataclass(frozen=True)
class SparseLinearModel(Scorer):
    name: ClassVar = "sparse_linear"
    requires_calibration: ClassVar = True
    memorizes_rows: ClassVar = True
    supports_top_k: ClassVar = True
    supports_new_features: ClassVar = True
    supports_shards: ClassVar = True

    feature_weights: Float32Array
    coef: CSRArrays  # features × labels, with a last row for the intercept input
    bias: Float32Array  # a small prior, which ranks labels with a sum of 0 by their frequency
    state: SparseLinearState | None = None

    @classmethod
    def fit_rows(cls, data: TrainingData, settings: Any, context: FitContext) -> Any:
        from .training import train_model

        return train_model(None, data, settings, context, settings.n_epochs)

    @classmethod
    def update(
        cls, previous: Self | None, data: TrainingData, settings: Any, context: FitContext
    ) -> FittedScorer:
        from .training import train_model

        return FittedScorer(train_model(previous, data, settings, context, n_epochs=1))

    def add_labels(self, label_map: LabelIndexMap) -> Self:
        coef = self.coef._replace(indices=label_map.old[self.coef.indices].astype(np.int32))
        return replace(
            self, coef=coef, bias=label_map.expand_label_axis(self.bias, UNTRAINED_SCORE)
        )

    def remap_features(self, feature_map: FeatureIndexMap) -> Self:
        indptr = self.coef.indptr
        starts = np.append(feature_map.take_features(indptr), indptr[-2])  # with the intercept's
        counts = np.append(feature_map.take_features(np.diff(indptr)), indptr[-1] - indptr[-2])
        indptr = np.append(0, counts.cumsum())
        entries = np.repeat(starts - indptr[:-1], counts) + np.arange(indptr[-1])
        coef = CSRArrays(indptr, *(array.take(entries) for array in self.coef[1:]))
        state = self.state and replace(
            self.state,
            sum_squared_gradients=self.state.sum_squared_gradients.take(entries),
            feature_counts=feature_map.take_features(self.state.feature_counts),
        )
        weights = feature_map.fill_by_column(self.feature_weights)
        return replace(self, feature_weights=weights, coef=coef, state=state)

    def get_calibration_prior(self, counts: LabelCounts) -> tuple[Curve, float]:
        """A score of 1 has a probability of 0.5, and one of 0 about a fifth of the base rate."""
        curve = Curve(np.array(PRIOR_KNOTS, np.float32), np.array(PRIOR_SLOPES, np.float32))
        one = np.ones(1, np.float32)
        probability_at_zero = np.clip(0.2 * counts.positive.mean() / counts.n_rows, 1e-7, 0.02)
        curve.slopes[1:-2] *= -np.log(probability_at_zero) / curve.evaluate(one)[0]
        return curve, -curve.evaluate(one)[0]

    def prepare_inputs(self, X: Matrix, rows: RowIndex) -> CSRArrays:
        return normalize_inputs(X, rows, self.feature_weights)

    def predict_scores(self, inputs: CSRArrays) -> Float32Array:
        scores = np.zeros((len(inputs.indptr) - 1, len(self.bias)), np.float32)
        kernels.predict_scores(inputs, self.coef, self.bias, scores)
        return scores

    @cached_property
    def _bias_order(self) -> Int64Array:
        return np.argsort(-self.bias, stable=True)

    def predict_top_k(
        self, inputs: CSRArrays, k: int, requested_labels: Int64Array
    ) -> tuple[Int64Array, Float32Array]:
        labels = np.empty((len(requested_labels), k), np.int64)
        scores = np.empty(labels.shape, np.float32)
        requested = (
            np.ascontiguousarray(requested_labels),
            np.empty(requested_labels.shape, np.float32),
        )
        scratch = np.zeros(len(self.bias), np.float32), np.zeros(len(self.bias), np.int32)
        kernels.predict_top_k(
            inputs, self.coef, self.bias, self._bias_order, *scratch, *requested, labels, scores
        )
        return np.concatenate([labels, requested[0]], 1), np.concatenate([scores, requested[1]], 1)

    @cached_property
    def _coef_matrix(self) -> sparse.csr_array:
        shape = len(self.feature_weights) + 1, len(self.bias)
        return sparse.csr_array(self.coef[::-1], shape, copy=True)

    def compute_attributions(
        self, X: Matrix, rows: RowIndex, inputs: CSRArrays, labels: Int64Array
    ) -> Attribution:
        """Exact: each input times its coefficient. The intercept belongs to the baseline."""
        n_features, coef = X.shape[1], self._coef_matrix
        terms = sparse.csr_array(inputs[::-1], (len(labels), n_features + 1))[:, :n_features]
        terms.data *= gather_values(coef, terms.indices, labels[get_entry_rows(terms)])
        intercepts = INTERCEPT_INPUT * gather_values(coef, np.full(len(labels), n_features), labels)
        baseline = self.bias[labels] + intercepts
        return Attribution(terms, baseline, baseline + terms.sum(axis=1))

    def to_onnx(self, X: Tensor) -> tuple[Tensor, None]:
        from .onnx import build_scores

        return build_scores(self, X), None

    @property
    def members(self) -> Sequence[Any]:
        return [self.state]

    def get_layers(self) -> list[tuple[Any, Float32Array]]:
        coef = self._coef_matrix
        return [(coef[:-1], self.bias + INTERCEPT_INPUT * coef[-1:].toarray()[0])]

    def drop_training_state(self) -> Self:
        return replace(self, state=None)

    def save(self, archive: Archive) -> None:
        archive["feature_weights"] = self.feature_weights
        archive["bias"] = self.bias
        archive["counts"] = np.diff(self.coef.indptr).astype(np.uint8)
        archive["labels"] = self.coef.indices.astype(np.min_scalar_type(len(self.bias)))
        archive["coef"] = archive.quantize_weights(self.coef.values)
        if self.state and not archive.serving:
            archive.metadata |= {"seed": self.state.seed, "losses": self.state.losses}
            archive["sum_squared_gradients"] = self.state.sum_squared_gradients
            archive["feature_counts"] = self.state.feature_counts

    @classmethod
    def load(cls, archive: Archive, signature: Signature) -> Self:
        n_features, n_labels = signature.n_features, signature.n_labels
        counts = archive.get_array("counts", np.uint8, n_features + 1)
        indptr = np.append(0, counts.cumsum(dtype=np.int64))
        labels = archive.get_array("labels", np.min_scalar_type(n_labels).type, int(indptr[-1]))
        values = archive.get_bounded_array("coef", np.float32, len(labels))
        bias = archive.get_bounded_array("bias", np.float32, n_labels)
        feature_weights = archive.get_array("feature_weights", np.float32, n_features)
        require(labels.max(initial=0) < n_labels, f"sparse_linear.labels must be below {n_labels}")
        require(np.isfinite(feature_weights).all(), "sparse_linear.feature_weights must be finite")
        state = None
        if not archive.serving:
            squared_gradients = archive.get_array("sum_squared_gradients", np.float16, len(labels))
            seed = int(archive.metadata["seed"])
            require(
                (squared_gradients >= 1).all(),
                "sparse_linear.sum_squared_gradients must be at least 1",
            )
            require(0 <= seed < 2**63, "sparse_linear.seed must be in [0, 2**63)")
            feature_counts = archive.get_array("feature_counts", np.float32, n_features)
            is_valid = ((feature_counts >= 0) & (feature_counts < 1e30)).all()
            require(is_valid, "sparse_linear.feature_counts must be in [0, 1e30)")
            losses = list(map(float, archive.metadata["losses"]))
            state = SparseLinearState(squared_gradients, feature_counts, seed, losses)
        return cls(feature_weights, CSRArrays(indptr, labels.astype(np.int32), values), bias, state)
