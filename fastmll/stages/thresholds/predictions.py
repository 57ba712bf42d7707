"""The scored rows that a threshold rule is fitted on."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastmll_kernels.layout import Float32Array, Int64Array

from ...data.matrices import gather_columns, get_csr_arrays, stack_rows
from ...data.targets import Labels, as_labels, sum_rows
from ...io.archive import Archive, require


class ValidationPredictions(NamedTuple):
    scores: Float32Array  # for the adaptive rule, followed by the hidden units
    labels: Labels  # 1, 0 or unknown
    weights: Float32Array
    columns: Int64Array | None = None  # the label of each score, if a row has only its top k

    @property
    def positive_count(self) -> int:
        return int(np.count_nonzero(self.labels.data == 1))

    def align_labels(self) -> Labels:
        """Return the labels in the columns of `scores`."""
        return self.labels if self.columns is None else gather_columns(self.labels, self.columns)

    def prepend_rows(self, earlier: ValidationPredictions | None) -> ValidationPredictions:
        """Rows that were scored for another rule are dropped."""
        if (
            earlier is None
            or earlier.scores.shape[1] != self.scores.shape[1]
            or (earlier.columns is None) != (self.columns is None)
        ):
            return self
        parts: Any = (
            b if b is None else stack_rows([a, b]) if sparse.issparse(b) else np.concatenate([a, b])
            for a, b in zip(earlier, self, strict=True)
        )
        return ValidationPredictions(*parts)

    def take_latest(
        self, positive_count: int, min_rows: int, max_scores: int
    ) -> ValidationPredictions:
        """Return the fewest last rows with `positive_count` positives, within `max_scores`."""
        positives = np.cumsum(sum_rows(self.labels, self.labels.data == 1)[::-1])
        n_rows = int(np.searchsorted(positives, positive_count)) + 1
        n_rows = max(min_rows, min(n_rows, max_scores // self.scores.shape[1]))
        parts: Any = (None if part is None else part[-n_rows:].copy() for part in self)
        return ValidationPredictions(*parts)

    def save(self, archive: Archive) -> None:
        archive["scores"] = self.scores
        archive["weights"] = self.weights
        archive["columns"] = self.columns
        archive["indptr"], archive["indices"], archive["targets"] = get_csr_arrays(self.labels)

    @classmethod
    def load(cls, archive: Archive, n_labels: int) -> ValidationPredictions:
        scores = archive.get_array("scores", np.float32, None, None)
        weights = archive.get_array("weights", np.float32, len(scores))
        columns = archive.get_optional_array("columns", np.int64, *scores.shape)
        arrays = (
            archive.get_array("targets", np.float32, None),
            archive.get_array("indices", np.int32, None),
            archive.get_array("indptr", np.int64, len(scores) + 1),
        )
        require(np.isfinite(scores).all(), "score_buffer.scores must be finite")
        require(((weights > 0) & (weights < 1e30)).all(), "score_buffer.weights must be positive")
        require(
            scores.shape[1] >= n_labels
            if columns is None
            else 0 <= columns.min() <= columns.max() < n_labels,
            f"score_buffer must have a score for each of {n_labels} labels, or valid columns",
        )
        return cls(
            scores, as_labels(sparse.csr_array(arrays, (len(scores), n_labels))), weights, columns
        )
