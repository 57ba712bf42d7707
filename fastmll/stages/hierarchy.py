"""The stage that raises each parent's score above those of its descendants."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from fastmll_kernels.cython import sets
from fastmll_kernels.layout import Float32Array, Int64Array

from ..data.hierarchy import build_adjacency, check_edges
from ..data.label_map import LabelIndexMap
from ..data.matrices import get_entry_rows
from ..io.archive import Archive
from ..scorers.base import Attribution
from ..training.context import FitContext
from .base import Scores, Stage, StageData

if TYPE_CHECKING:
    from ..io.onnx import Tensor
    from ..model import Batch, Model

NEXT_FLOAT32 = 2.0**-24 * (1 + 2.0**-23)  # x + |x| × this is the next float32
LABEL_RANGE = 1 << 32  # the key of a pair is its row × this + its label


@dataclass(frozen=True)
class Hierarchy(Stage):
    name: ClassVar = "hierarchy"
    position: ClassVar = 90
    is_fixed: ClassVar = True
    preserves_order: ClassVar = True  # of all but the top labels' ancestors, which it adds itself

    edges: Int64Array  # the signature's at the latest training step, ancestors first

    @classmethod
    def fit(cls, data: StageData, settings: Any, context: FitContext) -> Self | None:
        edges = data.model.signature.hierarchy
        return cls(edges) if len(edges) else None

    @classmethod
    def update(
        cls, previous: Self | None, data: StageData, settings: Any, context: FitContext
    ) -> Self | None:
        return cls.fit(data, settings, context)

    def add_labels(self, label_map: LabelIndexMap) -> Self:
        """New labels come last, and their edges apply only once they have trained."""
        return self

    def transform(self, scores: Scores[Float32Array]) -> Scores[Float32Array]:
        """Any `scores.labels` must be each row's top k, and become its new top k."""
        if scores.labels is None:
            sets.raise_parents(scores.values, self.edges)
            return scores
        n_rows, k = scores.labels.shape
        keys, values = self._propagate_scores(_encode_pairs(scores.labels), scores.values)
        rows, labels = np.divmod(keys, LABEL_RANGE)
        order = np.lexsort((-values, rows))  # stable, so the lower label wins a tie
        top = order[np.searchsorted(rows, np.arange(n_rows))[:, None] + np.arange(k)]
        return Scores(values[top], {}, labels[top], scores.batch)

    def add_ancestors(
        self, mask: NDArray[np.bool_], labels: Int64Array | None = None
    ) -> NDArray[np.bool_]:
        """In place. `labels` has the label of each element, unless every label has a column."""
        if labels is None:
            sets.add_ancestors(mask.view(np.uint8), self.edges)
        else:
            keys = _encode_pairs(labels)
            mask |= np.isin(keys, self._propagate_scores(keys[mask], np.zeros(mask.sum()))[0])
        return mask

    @cached_property
    def _parents(self) -> sparse.csr_array:
        """A row for each child, and an empty last row for the labels beyond those of the edges."""
        return build_adjacency(self.edges, int(self.edges.max()) + 2)

    def _propagate_scores(self, keys: Int64Array, scores: NDArray[Any]) -> tuple[Any, Any]:
        """Return the sorted keys of these pairs and of their ancestors, and their raised scores."""
        keys, scores = keys.ravel(), scores.ravel()
        levels = [(keys, scores)]
        while len(keys):
            labels = keys % LABEL_RANGE
            parents = self._parents[np.minimum(labels, self._parents.shape[0] - 1)]
            children = get_entry_rows(parents)
            keys, scores = _reduce_maximum(
                (keys - labels)[children] + parents.indices, np.nextafter(scores[children], np.inf)
            )
            levels.append((keys, scores))
        return _reduce_maximum(*map(np.concatenate, zip(*levels, strict=True)))

    def trace_labels(self, batch: Batch, labels: Int64Array) -> Int64Array:
        """A label has its own score, or that of its highest descendant."""
        # A root has very many descendants, but usually the row's top label among them.
        top_labels = batch.score_top_k(1, stop=self)[0][:, 0]
        is_top = np.tile([True, False], (len(labels), 1))
        is_ancestor = self.add_ancestors(is_top, np.c_[top_labels, labels])[:, 1]
        rows = np.flatnonzero(~is_ancestor)
        if len(rows):
            ancestors, indices = np.unique(labels[rows], return_inverse=True)
            inverted = Hierarchy(self.edges[::-1, ::-1].copy())
            masks = inverted.add_ancestors(ancestors[:, None] == np.arange(batch.model.n_labels))
            descendants = np.flatnonzero(masks.any(axis=0))
            scores = batch.score_pairs(descendants, stop=self)[rows]
            scores[~masks[:, descendants][indices]] = -np.inf
            top_labels[rows] = descendants[scores.argmax(axis=1)]
        return top_labels

    def transform_attributions(self, scores: Scores[Attribution]) -> Scores[Attribution]:
        return scores

    def to_onnx(self, scores: Scores[Tensor]) -> Scores[Tensor]:
        def get_next_float(x: Tensor) -> Tensor:
            return x + (x.apply("Abs") * NEXT_FLOAT32).maximum(2e-38)

        return scores.with_values(self.build_onnx_maximum(scores.values, get_next_float))

    def build_onnx_maximum(self, values: Tensor, transform: Callable[[Tensor], Tensor]) -> Tensor:
        """Give each parent the maximum of itself and its transformed children, level by level."""
        heights: dict[int, int] = {}
        for parent, child in self.edges[::-1].tolist():
            heights[parent] = max(heights.get(parent, 0), heights.get(child, 0) + 1)
        child_heights = np.array([heights.get(child, 0) for child in self.edges[:, 1].tolist()])
        for height in np.unique(child_heights):
            parents, children = self.edges[child_heights == height].T
            updates = transform(values.take(children))
            indices = updates.broadcast_constant(parents, np.int64)
            values = values.apply("ScatterElements", indices, updates, axis=1, reduction="max")
        return values

    def save(self, archive: Archive) -> None:
        archive["edges"] = self.edges

    @classmethod
    def load(cls, archive: Archive, model: Model) -> Self:
        return cls(check_edges(archive.get_array("edges", np.int64, None, 2), model.n_labels))


def _encode_pairs(labels: Int64Array) -> Int64Array:
    return np.arange(len(labels))[:, None] * LABEL_RANGE + labels


def _reduce_maximum(keys: Int64Array, values: NDArray[Any]) -> tuple[Int64Array, NDArray[Any]]:
    """Return the sorted distinct keys, and the maximum value of each."""
    order = np.argsort(keys)
    starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
    return keys[order[starts]], np.maximum.reduceat(values[order], starts)
