"""One batch of rows on its way through a model's scorers and stages."""

from collections.abc import Mapping
from functools import cached_property
from itertools import dropwhile
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from fastmll_kernels.layout import Float32Array, Int64Array

from ..data.features import Features
from ..data.matrices import RowIndex, mask_to_csr, scatter_columns, take_entries
from ..data.targets import Labels
from ..data.text.documents import Documents
from ..scorers.base import InputCache
from ..stages.base import Scores, Stage
from ..stages.top_k import find_top_k, select_top_k

if TYPE_CHECKING:
    from .model import Model

INITIAL_TOP_K = 16
MAX_SPARSE_TOP_K = 256  # a longer list is slower than scoring every label


class Batch:
    """Some rows of the features. `row_slice` is their range among all those being scored."""

    def __init__(
        self,
        model: Model,
        features: Features,
        row_slice: slice,
        rows: RowIndex,
        input_caches: Mapping[str, InputCache | None] = {},
    ) -> None:
        self.model, self.features = model, features
        self.row_slice, self.rows = row_slice, rows
        self._top_k: tuple[Int64Array, Float32Array] | None = None
        self.inputs = {
            name: cache(rows)
            if (cache := input_caches.get(name))
            else scorer.prepare_inputs(features.X, rows)
            for name, scorer in model.scorers.items()
        }

    @property
    def n_rows(self) -> int:
        return self.row_slice.stop - self.row_slice.start

    @cached_property
    def documents(self) -> Documents:
        assert self.features.documents
        return self.features.documents.take_rows(self.rows)

    @cached_property
    def evidence_inputs(self) -> dict[str, Any]:
        assert self.model.stacker
        return self.model.stacker.prepare_inputs(self)

    @cached_property
    def proposed_labels(self) -> Int64Array:
        """Those that the stacker scores, besides each row's top labels."""
        stacker = self.model.stacker
        return stacker.propose_labels(self) if stacker else np.empty((self.n_rows, 0), np.int64)

    def predict_sources(self) -> dict[str, Float32Array]:
        """Return each scorer's scores."""
        return {name: s.predict_scores(self.inputs[name]) for name, s in self.model.scorers.items()}

    def predict_top_sources(
        self, k: int, requested_labels: Int64Array
    ) -> tuple[Int64Array, dict[str, Float32Array]]:
        """Return the labels and the scores of the model's `top_k_scorer`."""
        ((name, scorer),) = self.model.scorers.items()
        labels, scores = scorer.predict_top_k(self.inputs[name], k, requested_labels)
        return labels, {name: scores}

    def score_all_labels(self, stop: Stage | None = None) -> Scores[Float32Array]:
        """Through the stages, or through those before `stop`."""
        return self.model.apply_stages(
            Scores.from_sources(self.predict_sources(), None, self), stop
        )

    def score_labels(
        self, k: int, requested_labels: Int64Array, stop: Stage | None = None
    ) -> Scores[Float32Array]:
        """Like `score_all_labels`, for each row's top k followed by its `requested_labels`."""
        if not self.model.supports_sparse_top_k:
            return self.score_all_labels(stop).select_top_k(k, requested_labels)
        labels, sources = self.predict_top_sources(min(k, self.model.n_labels), requested_labels)
        return self.model.apply_stages(Scores.from_sources(sources, labels, self), stop)

    def score_pairs(self, labels: Int64Array, stop: Stage | None = None) -> Float32Array:
        """Like `score_all_labels`, for only these sorted labels in every row."""
        requested = np.broadcast_to(labels, (self.n_rows, len(labels)))
        n_top = self.model.stacker.n_top if self.model.stacker else 1
        scores = self.score_labels(n_top, np.hstack([requested, self.proposed_labels]), stop)
        assert scores.labels is not None
        rows, entries = np.isin(scores.labels, labels).nonzero()
        result = np.empty(requested.shape, np.float32)
        columns = np.searchsorted(labels, scores.labels[rows, entries])
        result[rows, columns] = scores.values[
            rows, entries
        ]  # of repeated labels, the last is valid
        return result

    def score_top_k(self, k: int, stop: Stage | None = None) -> tuple[Int64Array, Float32Array]:
        """Like `score_all_labels`, for each row's top k in order."""
        return select_top_k(*self._score_candidates(k, stop), k, self.model.n_labels)

    def _score_candidates(self, k: int, stop: Stage | None = None) -> tuple[Any, Float32Array]:
        """After a stacker, the top k are among its candidates and the top k of the others."""
        if stacker := self.model.stacker:
            k += stacker.n_top + self.proposed_labels.shape[1]
        scores = self.score_labels(k, self.proposed_labels, stop)
        return scores.labels, scores.values

    @cached_property
    def scores(self) -> Float32Array:
        return self.score_all_labels().values

    def compute_hidden_units(self) -> list[Float32Array]:
        """Of each scorer that has any."""
        return [
            scorer.compute_hidden_units(self.inputs[name])
            for name, scorer in self.model.scorers.items()
            if scorer.n_hidden_units
        ]

    def find_top_k(self, k: int) -> tuple[Int64Array, Float32Array]:
        """Return each row's top k labels in order, and their scores."""
        if self.model.prefers_sparse_top_k and k <= MAX_SPARSE_TOP_K:
            if self._top_k is None or self._top_k[0].shape[1] < k:
                self._top_k = self._find_sparse_top_k(k)
            return self._top_k[0][:, :k].copy(), self._top_k[1][:, :k].copy()
        labels = find_top_k(self.scores, k)
        return labels, take_entries(self.scores, labels)

    def _find_sparse_top_k(self, k: int) -> tuple[Any, Float32Array]:
        """After a hierarchy, the top k are among the earlier top k and their ancestors."""
        model = self.model
        if model.stacker:  # so that `predict_sparse` reuses them
            k = min(max(k, INITIAL_TOP_K), model.n_labels)
        labels, values = self.score_top_k(k, stop=model.hierarchy)
        scores = Scores(values, {}, labels, self)
        for stage in dropwhile(lambda stage: stage is not model.hierarchy, model.stages.values()):
            scores = stage.transform(scores)
        return scores.labels, scores.values

    def predict_top_k(self, k: int) -> tuple[Int64Array, Float32Array]:
        """`find_top_k` with probabilities, if the model has them."""
        normalizer, inputs = self.model.softmax_normalizer, next(iter(self.inputs.values()))
        if normalizer and k <= MAX_SPARSE_TOP_K and normalizer.accepts_inputs(inputs):
            labels, scores = self._score_candidates(k)
            labels, scores = select_top_k(labels, scores, labels.shape[1], self.model.n_labels)
            totals = normalizer.sum_terms(inputs, labels, scores)
            probabilities = np.exp(scores[:, :k], dtype=np.float64) / totals[:, None]
            return labels[:, :k], probabilities.astype(np.float32)
        labels, scores = self.find_top_k(k)
        if self.model.thresholds:
            return labels, self.model.link.inverse(scores)
        return labels, take_entries(self.predict_probabilities(), labels)

    def predict_probabilities(self) -> Float32Array:
        """Return the scores, if the model has no probabilities."""
        return self._to_probabilities(self.scores)

    def predict_member_sources(self) -> list[dict[str, Float32Array]]:
        """Return each scorer's scores with one member alone, for each member."""
        members = {
            name: scorer.predict_member_scores(self.inputs[name])
            for name, scorer in self.model.scorers.items()
        }
        return [
            {name: scores[index % len(scores)].copy() for name, scores in members.items()}
            for index in range(self.model.n_members)
        ]

    def compute_member_std(self) -> Float32Array:
        """Return the standard deviation of the probabilities with each member alone."""
        scores = (
            self.model.apply_stages(Scores.from_sources(sources, None, self))
            for sources in self.predict_member_sources()
        )
        return np.std([self._to_probabilities(member.values) for member in scores], axis=0)

    def _to_probabilities(self, scores: Float32Array) -> Float32Array:
        link = self.model.link
        result = link.inverse(scores)
        if not self.model.thresholds and link.has_probabilities and not link.exclusive:
            result /= np.maximum(result.sum(axis=1, keepdims=True), 1e-37)  # one-vs-rest
        return result

    def _find_top_class(self) -> Int64Array:
        if self.model.prefers_sparse_top_k:
            return self.find_top_k(1)[0][:, 0]
        return self.scores.argmax(axis=1)

    def predict_sparse(self) -> Labels:
        """Return the predicted labels, or each row's class, from the top k if that suffices."""
        model, thresholds = self.model, self.model.thresholds
        if not thresholds:
            classes = self._find_top_class()[:, None]
            return scatter_columns(np.ones(classes.shape, np.float32), classes, model.n_labels)
        if model.prefers_sparse_top_k and thresholds.is_constant:
            for k in INITIAL_TOP_K, MAX_SPARSE_TOP_K:
                labels, scores = self.find_top_k(min(k, model.n_labels))
                if thresholds.is_determined_by(labels, scores):
                    mask = thresholds.select_labels(self, scores, labels)
                    return scatter_columns(mask, labels, model.n_labels)
        return mask_to_csr(thresholds.select_labels(self, self.scores))

    def predict(self) -> NDArray[Any]:
        """Return a matrix of 0/1 or ±1, or classes."""
        task = self.model.signature.task
        if not self.model.thresholds:
            return task.classes[self._find_top_class()]
        mask = self.model.thresholds.select_labels(self, self.scores).astype(np.int64)
        return 2 * mask - 1 if task.signed else mask
