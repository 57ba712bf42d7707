"""How often a label occurs with a row's most probable labels."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse

from fastmll_kernels.entry_points import sum_conditional_rates
from fastmll_kernels.layout import CSRArrays, Float32Array

from ....data.label_map import LabelIndexMap
from ....data.matrices import get_csr_arrays, get_entry_rows, move_columns, replace_values
from ....data.text.documents import Documents
from ....io.archive import Archive
from .base import Candidates, Channel, Evidence, Phrases, Sums, load_matrix, save_matrix

N_CONDITIONING_LABELS = 10
MAX_NEIGHBORS = 64  # of a label, that are used
MAX_STORED_NEIGHBORS = 1024  # far more, or removed rows would decide which ones are used
MERGED_PAIRS = 1 << 24  # to which a sum over partitions is pruned, when it has twice as many
MAX_ROW_LABELS = 64  # a row's cost is quadratic in its labels, so one with more is skipped
MIN_COUNT = 1e-3  # less is a rounding error, from removed rows


@dataclass(frozen=True)
class Cooccurrence(Evidence):
    name: ClassVar = "cooccurrence"
    channels: ClassVar = (Channel("related_labels", (0, 0, 0), is_attributed=False),)

    counts: sparse.csr_array  # labels × labels

    @classmethod
    def from_no_labels(cls) -> Self:
        return cls(sparse.csr_array((0, 0), dtype=np.float32))

    def compute_sums(
        self, documents: Documents, targets: sparse.csr_array, weights: Float32Array
    ) -> Sums:
        rows = np.flatnonzero(np.diff(targets.indptr) <= MAX_ROW_LABELS)
        targets = targets[rows]
        weighted = replace_values(targets, targets.data * weights[rows][get_entry_rows(targets)])
        return [(targets.T.tocsr() @ weighted).sorted_indices()]

    @classmethod
    def merge_sums(cls, first: Sums, second: Sums) -> Sums:
        """The pairs would otherwise grow with the rows. Those of removed rows are negative."""
        counts = first[0] + second[0]
        max_entries = max(MAX_NEIGHBORS, MERGED_PAIRS // counts.shape[0])
        if counts.nnz > 2 * max_entries * counts.shape[0] and counts.data.min() > 0:
            counts = _prune_rows(counts, max_entries)
        return [counts]

    def add_sums(self, sums: Sums) -> Self:
        counts = self.counts + sums[0]
        counts.sort_indices()
        return type(self)(_prune_rows(counts, MAX_STORED_NEIGHBORS))

    def add_labels(self, label_map: LabelIndexMap, phrases: Phrases) -> Self:
        counts = self.counts
        for _ in range(2):
            counts = move_columns(counts, label_map.old, label_map.signature.n_labels).T.tocsr()
        return type(self)(counts)

    @cached_property
    def _conditional_rates(self) -> CSRArrays:
        """A row's largest count is that of its own label."""
        counts = _prune_rows(self.counts, MAX_NEIGHBORS)
        rows = get_entry_rows(counts)
        rates = counts.data / (counts.max(axis=1).toarray()[rows] + 1) * (counts.indices != rows)
        return get_csr_arrays(replace_values(counts, rates))

    def compute_channels(self, inputs: Any, candidates: Candidates, out: Float32Array) -> None:
        labels, logits, _ = candidates
        rates, scratch = self._conditional_rates, np.zeros(self.counts.shape[0], np.float32)
        sum_conditional_rates(labels, logits, N_CONDITIONING_LABELS, rates, scratch, out[0])

    def save(self, archive: Archive) -> None:
        save_matrix(archive, "pairs", self.counts)

    @classmethod
    def load(cls, archive: Archive, n_labels: int) -> Self:
        return cls(load_matrix(archive, "pairs", (n_labels, n_labels)))


def _prune_rows(counts: sparse.csr_array, max_entries: int) -> sparse.csr_array:
    """Keep each row's largest counts."""
    values = counts.data * (counts.data > MIN_COUNT)
    for label in np.flatnonzero(np.diff(counts.indptr) > max_entries):
        row = values[counts.indptr[label] : counts.indptr[label + 1]]
        row[np.argsort(row, stable=True)[:-max_entries]] = 0
    return replace_values(counts, values)
