"""Counts of words and of bigrams, which merge across partitions in bounded memory."""

from typing import Any, NamedTuple

import numpy as np

from fastmll_kernels.layout import Int64Array

from ...lazy import pa
from .documents import Documents
from .terms import TermIndex, WordParts, mask_bigrams

MAX_COUNTED_ITEMS = 1 << 22  # several times what a vocabulary keeps; a merge drops the rarest


class WordCounts(NamedTuple):
    words: Any  # an Arrow array
    counts: Int64Array
    n_tokens: int
    n_rows: int


class PairCounts(NamedTuple):
    keys: Int64Array  # sorted, and as in `TermIndex.pairs`
    counts: Int64Array


def count_words(documents: Documents) -> WordCounts:
    chunk_counts = np.bincount(documents.row_chunks.items, minlength=len(documents.chunks))
    starts, words = documents.chunk_words
    counts = np.bincount(words, chunk_counts.repeat(np.diff(starts)), len(documents.words))
    words = pa.array(documents.words, pa.large_string())
    return WordCounts(words, counts.astype(np.int64), int(counts.sum()), documents.n_rows)


def merge_word_counts(first: WordCounts, second: WordCounts) -> WordCounts:
    encoded = pa.concat_arrays([first.words, second.words]).dictionary_encode()
    counts: Any = np.bincount(encoded.indices.to_numpy(), np.append(first.counts, second.counts))
    counts = counts.astype(np.int64)
    retained = _select_frequent(counts)
    totals = first.n_tokens + second.n_tokens, first.n_rows + second.n_rows
    return WordCounts(encoded.dictionary.take(retained), counts[retained], *totals)


def count_pairs(documents: Documents, index: TermIndex) -> PairCounts:
    """Of adjacent words that are both terms."""
    row_words = documents.get_row_words()
    columns = index.find_columns(documents.words, WordParts()).word_columns[row_words.items]
    is_pair = mask_bigrams(row_words) & (columns[:-1] >= 0) & (columns[1:] >= 0)
    keys = columns[:-1] * np.int64(len(index.terms)) + columns[1:]
    return PairCounts(*np.unique_counts(keys[is_pair]))


def merge_pair_counts(first: PairCounts, second: PairCounts) -> PairCounts:
    keys = np.append(first.keys, second.keys)
    order = np.argsort(keys, stable=True)  # which merges the two sorted runs in linear time
    keys, counts = keys[order], np.append(first.counts, second.counts)[order]
    repeats = np.flatnonzero(keys[1:] == keys[:-1])
    counts[repeats] += counts[repeats + 1]
    counts[repeats + 1] = 0
    retained = _select_frequent(counts)
    return PairCounts(keys[retained], counts[retained])


def _select_frequent(counts: Int64Array) -> Int64Array:
    n_dropped = len(counts) - MAX_COUNTED_ITEMS
    threshold = np.partition(counts, n_dropped - 1)[n_dropped - 1] if n_dropped > 0 else 0
    return np.flatnonzero(counts > threshold)
