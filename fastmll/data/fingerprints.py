"""Recognizing the rows that a model has trained on, from a bounded set of short hashes."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from fastmll_kernels.cython.terms import hash_terms

from .matrices import Matrix, make_slices, take_rows
from .text.documents import Documents
from .training_data import TrainingData

MAX_FINGERPRINTS = 1 << 18

type Fingerprints = NDArray[np.uint32]


class SeenRows(NamedTuple):
    """The smallest MAX_FINGERPRINTS fingerprints, which are complete for their range."""

    fingerprints: Fingerprints  # sorted and unique

    @classmethod
    def from_no_rows(cls) -> Self:
        return cls(np.zeros(0, np.uint32))

    def add_rows(self, fingerprints: Fingerprints) -> Self:
        merged = np.sort(np.append(self.fingerprints, np.sort(fingerprints)), stable=True)
        return type(self)(
            merged[np.append(True, merged[1:] != merged[:-1])[: len(merged)]][:MAX_FINGERPRINTS]
        )

    def mask_decidable(self, fingerprints: Fingerprints) -> NDArray[np.bool_]:
        is_full = len(self.fingerprints) >= MAX_FINGERPRINTS
        return fingerprints <= (self.fingerprints[-1] if is_full else np.iinfo(np.uint32).max)

    def mask_seen(self, fingerprints: Fingerprints) -> NDArray[np.bool_]:
        starts, stops = (self.fingerprints.searchsorted(fingerprints, s) for s in ("left", "right"))
        return starts < stops


def compute_fingerprints(data: TrainingData) -> Fingerprints:
    """Return a hash of each of `data.rows`, which is invariant to the growth of the features."""
    encoder, X = data.signature.encoder, data.X
    if encoder:
        columns = encoder.feature_columns[: encoder.layout.n_features]
        is_start = np.append(True, columns[1:] != columns[:-1])[: len(columns)]
        offsets = np.arange(len(columns)) - np.flatnonzero(is_start)[is_start.cumsum() - 1]
        keys = (columns << 32) + offsets
    else:
        keys = np.arange(X.shape[1])
    sums = _sum_values(X, np.pad(mix_bits(keys + 1), (0, X.shape[1] - len(keys))))
    if data.documents:
        sums += hash_documents(data.documents)
    elif encoder and encoder.text_columns:  # of sequences, which their k-mers identify
        indices = [column.vocabulary.index for column in encoder.text_columns]
        hashes = [np.pad(index.terms, (0, len(index.pairs))) for index in indices]
        matrix: Any = X
        sums += _sum_rows(matrix.indptr, mix_bits(np.r_[0 * keys, *hashes])[matrix.indices])
    return (mix_bits(sums[data.rows]) >> 32).astype(np.uint32)


def hash_documents(documents: Documents) -> NDArray[np.uint64]:
    """The order of a row's words is ignored. A row with none gets 0."""
    starts, words = documents.get_row_words()
    return _sum_rows(starts, mix_bits(hash_terms(documents.words))[words])


def compute_digest(data: TrainingData, fingerprints: Fingerprints) -> int:
    """Return a hash of the rows with their labels and weights, which sums over partitions."""
    targets = _sum_values(data.labels, mix_bits(np.arange(data.labels.shape[1]) + 1))
    sums = mix_bits(targets + data.weights.view(np.uint32))[data.rows] + fingerprints
    return int(mix_bits(sums).sum())


def mix_bits(values: NDArray[Any]) -> NDArray[np.uint64]:
    bits = values.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    return (bits ^ (bits >> 32)) * np.uint64(0xBF58476D1CE4E5B9)


def _sum_rows(starts: NDArray[Any], values: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Modulo 2⁶⁴."""
    return np.diff(np.append(np.uint64(0), values.cumsum())[starts])


def _sum_values(X: Matrix, multipliers: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """The product of the values' float32 bits with the multipliers, for any storage format."""
    if not multipliers.any():
        return np.zeros(X.shape[0], np.uint64)
    with np.errstate(over="ignore"):
        if sparse.issparse(X):
            matrix: Any = X
            bits = matrix.data.astype(np.float32).view(np.uint32)
            return _sum_rows(matrix.indptr, bits * multipliers[matrix.indices])
        slices = make_slices(X.shape[0], X.shape[1], 1 << 16)
        blocks = (take_rows(X, rows).astype(np.float32) for rows in slices)
        return np.concatenate([block.view(np.uint32) @ multipliers for block in blocks])
