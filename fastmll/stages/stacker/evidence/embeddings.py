"""How close a text's static embedding is to a label's phrases, and to its positive rows."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, pairwise
from typing import ClassVar, NamedTuple, Self

import numpy as np
from scipy import sparse

from fastmll_kernels.entry_points import compute_pair_dots, find_nearest_tokens, pool_tokens
from fastmll_kernels.layout import EMPTY_CSR, Float32Array, Inputs, Int32Array, Int64Array

from ....blas import limit_blas_threads
from ....data.label_map import LabelIndexMap
from ....data.matrices import make_slices, subsample_rows, take_entries
from ....data.text.documents import Documents, Ragged
from ....data.text.encoder import TextEncoder
from ....data.text.terms import POSITION_WEIGHTS
from ....io.archive import Archive
from ....parallel import parallel_map
from ....scorers.network.network import Network, compute_outputs, pad_rows
from ...top_k import find_top_k
from .base import Candidates, Channel, Evidence, Phrases, Sums, compute_slopes

# By token position: for the whole text, and for its opening.
POOLING_WEIGHTS = POSITION_WEIGHTS, POSITION_WEIGHTS - np.float32(0.97)
TEXT, OPENING = range(2)
# Indices into `Embeddings.channels`, which start with the five products of a pooled embedding.
CHANNEL_POOLING = TEXT, OPENING, TEXT, OPENING, TEXT
CENTROID_CHANNELS, TOKEN_CHANNEL = slice(2, 4), 5
NEAREST_TOKENS = 32  # the first tokens, which are each compared with each candidate
N_PROPOSALS = 8  # by the phrases, and as many by the centroids
MEAN_PRIOR_COUNT = 4  # shrinks the mean of a few vectors, which would otherwise cancel them
MAX_MEAN_ROWS = 4000
BLOCK_ROWS, BLOCK_LABELS = 2048, 2048
MIN_NORM = 1e-2  # a shorter sum of unit vectors is a rounding error, from removed rows


class EmbeddedRows(NamedTuple):
    tokens: Ragged
    text: Float32Array  # centered unit vectors, or zero for a row with no tokens
    opening: Float32Array


@dataclass(frozen=True)
class Embeddings(Evidence):
    name: ClassVar = "embeddings"
    channels: ClassVar = (
        Channel("text_to_phrase", (1.5, -0.2, 0.5), (2, 0, 0.5)),
        Channel("opening_to_phrase", (1.5, -0.2, 0.5), (2, 0, 0.5)),
        Channel("text_to_centroid", (0.5, 0, 1)),
        Channel("opening_to_centroid", (0, 0, 0), None, 1),
        Channel("ridge_regression", (2, -0.3, 1), None, 3),
        Channel("token_to_phrase", (2.5, -0.4, 0.5), (3, 0, 0), 3),
        Channel("phrase_to_centroid", (0,), None, 1, is_attributed=False),
        Channel("log_sum_norm", (0,), None, 0.3, is_attributed=False),
    )

    encoder: TextEncoder
    centers: Float32Array  # of the first texts and of the first phrases
    phrase_vectors: Float32Array  # for each label: a centered unit vector, or zero
    label_sums: Float32Array  # of the texts of each label's positive rows
    gram: Float32Array  # of all the texts
    ridge_inverse: Float32Array  # of `gram` with a penalty

    @classmethod
    def from_texts(cls, encoder: TextEncoder, documents: Documents, phrases: Phrases) -> Self:
        """Return it with no labels and no rows: the arguments set only the centers."""
        sample = documents.take_rows(subsample_rows(np.arange(documents.n_rows), MAX_MEAN_ROWS))
        vectors = (
            _normalize_rows(_pool_tokens(encoder, encoder.get_row_tokens(sample))),
            _embed_phrases(encoder, phrases),
        )
        centers = [v.sum(axis=0) / (v.any(axis=1).sum() + MEAN_PRIOR_COUNT) for v in vectors]
        square = np.zeros((encoder.n_dimensions,) * 2, np.float32)
        return cls(encoder, np.array(centers, np.float32), square[:0], square[:0], square, square)

    def add_labels(self, label_map: LabelIndexMap, phrases: Phrases) -> Self:
        new = _center_rows(_embed_phrases(self.encoder, phrases), self.centers[1])
        return replace(
            self,
            phrase_vectors=label_map.expand_label_axis(self.phrase_vectors.T, new.T).T.copy(),
            label_sums=label_map.expand_label_axis(self.label_sums.T).T.copy(),
        )

    def compute_sums(
        self, documents: Documents, targets: sparse.csr_array, weights: Float32Array
    ) -> Sums:
        def embed_block(rows: slice) -> Float32Array:
            return self._embed_tokens(self.encoder.get_row_tokens(documents.take_rows(rows)))

        sums, gram = np.zeros_like(self.label_sums), np.zeros_like(self.gram)
        blocks = make_slices(len(weights), 1, BLOCK_ROWS)
        for start in range(0, len(blocks), 16):
            group = blocks[start : start + 16]
            for rows, vectors in zip(group, parallel_map(embed_block, group), strict=True):
                weighted = vectors * weights[rows, None]
                by_label = targets[rows].T.tocsr()
                present = np.flatnonzero(np.diff(by_label.indptr))
                sums[present] += by_label[present] @ weighted
                with limit_blas_threads():
                    gram += weighted.T @ vectors
        return sums, gram

    def add_sums(self, sums: Sums) -> Self:
        label_sums, gram = self.label_sums + sums[0], self.gram + sums[1]
        penalty = 2 + gram.trace() / len(gram) / 2
        with limit_blas_threads():
            inverse = np.linalg.inv(gram + penalty * np.eye(len(gram))).astype(np.float32)
        return replace(self, label_sums=label_sums, gram=gram, ridge_inverse=inverse)

    def _embed_tokens(self, tokens: Ragged, pooling: int = TEXT) -> Float32Array:
        pooled = _pool_tokens(self.encoder, tokens, POOLING_WEIGHTS[pooling])
        return _center_rows(_normalize_rows(pooled), self.centers[0])

    def prepare_inputs(self, documents: Documents) -> EmbeddedRows:
        tokens = self.encoder.get_row_tokens(documents)
        return EmbeddedRows(tokens, self._embed_tokens(tokens), self._embed_tokens(tokens, OPENING))

    @cached_property
    def _sum_norms(self) -> Float32Array:
        return np.maximum(_compute_norms(self.label_sums), MIN_NORM)

    @cached_property
    def _phrase_cosines(self) -> Float32Array:
        """Whether each label's phrases describe its rows."""
        return np.einsum("ij,ij->i", self.phrase_vectors, self.label_sums) / self._sum_norms

    @cached_property
    def _ridge_layer(self) -> Network:
        return _make_layer(self.ridge_inverse)

    @cached_property
    def _label_layers(self) -> list[list[Network]]:
        """Blocks of labels bound the memory of a search."""
        blocks = make_slices(len(self.label_sums), 1, BLOCK_LABELS)
        return [
            [_make_layer(self.phrase_vectors[block].T) for block in blocks],
            [_make_layer(self.label_sums[block].T / self._sum_norms[block]) for block in blocks],
        ]

    def propose_labels(self, inputs: EmbeddedRows) -> list[Int64Array]:
        queries = inputs.text + inputs.opening, inputs.text
        return list(map(_find_nearest_labels, self._label_layers, queries, strict=True))

    def compute_channels(
        self, inputs: EmbeddedRows, candidates: Candidates, out: Float32Array
    ) -> None:
        labels, phrases = candidates.labels, self.phrase_vectors
        whitened = compute_outputs([self._ridge_layer], Inputs(pad_rows(inputs.text), EMPTY_CSR))
        queries = inputs.text, inputs.opening, inputs.text, inputs.opening, whitened
        label_vectors = phrases, phrases, self.label_sums, self.label_sums, self.label_sums
        for query, vectors, channel in zip(queries, label_vectors, out, strict=False):
            compute_pair_dots(query, vectors, labels, channel)
        out[CENTROID_CHANNELS] /= (norms := self._sum_norms[labels])
        scratch = np.empty(self.encoder.n_dimensions, np.float32)
        tokens = *inputs.tokens, NEAREST_TOKENS, self.encoder.table
        find_nearest_tokens(*tokens, phrases, labels, scratch, out[TOKEN_CHANNEL])
        log_norms = np.log1p(norms * candidates.count_scale)
        out[TOKEN_CHANNEL + 1 :] = self._phrase_cosines[labels], log_norms

    def attribute_to_words(
        self, documents: Documents, inputs: EmbeddedRows, labels: Int64Array, effects: Float32Array
    ) -> sparse.csr_array:
        """A token's attribution goes to the words of its chunk, but not to its punctuation."""
        tokens = inputs.tokens
        by_token = np.zeros(len(tokens.items), np.float32)
        for row, (start, stop) in enumerate(pairwise(tokens.starts)):
            if stop > start:
                row_tokens = tokens.items[start:stop]
                by_token[start:stop] = self._attribute_row(row_tokens, labels[row], effects[:, row])
        chunks = documents.row_chunks
        owners = documents.get_cached(self.encoder.tokenize_chunks).take_rows(chunks.items)
        by_chunk = np.bincount(owners.item_rows, by_token, len(chunks.items))
        words = documents.chunk_words.take_rows(chunks.items)
        weights = np.array([1e-6 + documents.words[w][0].isalnum() for w in words.items.tolist()])
        weights /= np.bincount(words.item_rows, weights)[words.item_rows]
        values = by_chunk[words.item_rows] * weights
        coords = chunks.item_rows[words.item_rows], words.items
        return sparse.csr_array((values, coords), (len(labels), len(documents.words)), np.float32)

    def _attribute_row(self, tokens: Int32Array, label: int, effects: Float32Array) -> Float32Array:
        """A pooled channel is a sum over tokens, among which the center is split by their norms."""
        vectors = self.encoder.vectors[tokens] * self.encoder.scales[tokens, None]
        phrase, label_sum = self.phrase_vectors[label], self.label_sums[label]
        directions = phrase, phrase, label_sum, label_sum, self.ridge_inverse @ label_sum
        result = np.zeros(len(tokens), np.float32)
        for pooling, direction, effect in zip(CHANNEL_POOLING, directions, effects, strict=False):
            weights = POOLING_WEIGHTS[pooling].take(np.arange(len(tokens)), mode="clip")
            weighted = vectors * weights[:, None]
            norms = _compute_norms(weighted)
            terms = weighted @ direction / max(np.linalg.norm(weighted.sum(axis=0)), 1e-30)
            terms -= self.centers[0] @ direction * norms / max(norms.sum(), 1e-30)
            result += terms * compute_slopes(effect[None], terms.sum(keepdims=True))
        result[(_normalize_rows(vectors[:NEAREST_TOKENS]) @ phrase).argmax()] += effects[
            TOKEN_CHANNEL
        ]
        return result

    def save(self, archive: Archive) -> None:
        self.encoder.save(archive)
        for name in "centers", "gram", "ridge_inverse":
            archive[name] = getattr(self, name)
        for name in "phrase_vectors", "label_sums":
            archive[name] = archive.quantize_weights(getattr(self, name))

    @classmethod
    def load(cls, archive: Archive, n_labels: int) -> Self:
        encoder = TextEncoder.load(archive)
        width = encoder.n_dimensions
        row_counts = {"centers": 2, "phrase_vectors": n_labels, "label_sums": n_labels}
        row_counts |= {"gram": width, "ridge_inverse": width}
        arrays = (archive.get_bounded_array(k, np.float32, n, width) for k, n in row_counts.items())
        return cls(encoder, *arrays)


def _pool_tokens(
    encoder: TextEncoder, tokens: Ragged, position_weights: Float32Array = POSITION_WEIGHTS
) -> Float32Array:
    sums = np.zeros((tokens.n_rows, encoder.n_dimensions), np.float32)
    pool_tokens(*tokens, encoder.table, position_weights, sums)
    return sums


def _embed_phrases(encoder: TextEncoder, phrases: Phrases) -> Float32Array:
    """Return the mean direction of each label's phrases."""
    from ....data.text.tokenizers import tokenize_phrases

    tokens = encoder.get_row_tokens(tokenize_phrases(list(chain(*phrases))))
    vectors = _normalize_rows(_pool_tokens(encoder, tokens))
    starts, items = Ragged.from_lengths(list(map(len, phrases)), np.arange(len(vectors)))
    ones = np.ones(len(items), np.float32)
    return _normalize_rows(
        sparse.csr_array((ones, items, starts), (len(phrases), len(items))) @ vectors
    )


def _compute_norms(vectors: Float32Array) -> Float32Array:
    return np.sqrt(np.einsum("ij,ij->i", vectors, vectors))


def _normalize_rows(vectors: Float32Array) -> Float32Array:
    return np.divide(vectors, np.maximum(_compute_norms(vectors), 1e-18)[:, None])


def _center_rows(vectors: Float32Array, center: Float32Array) -> Float32Array:
    """A row of zeros stays zero."""
    return _normalize_rows(vectors - center) * vectors.any(axis=1, keepdims=True)


def _make_layer(weights: Float32Array) -> Network:
    """Unlike BLAS, the networks' product gives a row the same result in any batch."""
    return Network.from_layers([np.pad(weights, [(0, 1), (0, 0)])])


def _find_nearest_labels(layers: list[Network], queries: Float32Array) -> Int64Array:
    inputs = Inputs(pad_rows(queries), EMPTY_CSR)
    top_labels, top_scores = [], []
    for index, layer in enumerate(layers):
        scores = compute_outputs([layer], inputs)
        columns = find_top_k(scores, min(N_PROPOSALS, scores.shape[1]))
        top_labels.append(columns + index * BLOCK_LABELS)
        top_scores.append(take_entries(scores, columns))
    order = find_top_k(np.hstack(top_scores), top_labels[0].shape[1])
    return take_entries(np.hstack(top_labels), order)
