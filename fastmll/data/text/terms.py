"""Terms: words, parts of words and bigrams, each with a column."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from fastmll_kernels.cython.terms import (
    build_search_table,
    count_terms,
    find_term_columns,
    hash_word_terms,
)
from fastmll_kernels.layout import CSRArrays, Float32Array, Int32Array, Int64Array

from ...io.archive import Archive, require
from ..matrices import gather_values, get_entry_rows
from .documents import Ragged

# Weights by token position: the first tokens, often a title, weigh more.
POSITION_WEIGHTS = (1 + 1 / (1 + (np.arange(256) / 16) ** 4)).astype(np.float32)


class WordParts(NamedTuple):
    """Which parts of a word are terms too."""

    prefixes: tuple[tuple[int, int], ...] = ()  # each one's length, and the minimum word length
    ngram_length: int = 0  # 0 for no character n-grams


class WordTerms(NamedTuple):
    """The columns of each distinct word."""

    word_columns: Int32Array  # -1 if the word itself is not a term
    all_columns: Ragged  # of the word and its parts


@dataclass(frozen=True)
class TermIndex:
    """It has only the terms' hashes, so that a model contains no readable training text."""

    terms: Int64Array  # of words and their parts: the leading columns
    pairs: Int64Array  # the bigram columns, as sorted keys: first word × len(terms) + second word

    @property
    def n_columns(self) -> int:
        return len(self.terms) + len(self.pairs)

    @cached_property
    def is_sorted(self) -> bool:
        return bool((np.diff(self.terms) >= 0).all())

    @cached_property
    def _search_table(self) -> tuple[Any, ...]:
        return build_search_table(self.terms)

    @cached_property
    def _second_words(self) -> Ragged:
        first, second = np.divmod(self.pairs, max(1, len(self.terms)))
        starts = np.searchsorted(first, np.arange(len(self.terms) + 1))
        return Ragged(starts, second.astype(np.int32))

    def find_columns(self, words: list[str], parts: WordParts) -> WordTerms:
        starts, hashes, _ = hash_word_terms(words, *parts)
        word_columns, starts, columns = find_term_columns(starts, hashes, self._search_table)
        return WordTerms(word_columns, Ragged(starts, columns))

    def count_terms(
        self, row_words: Ragged, word_terms: WordTerms, position_weights: Float32Array
    ) -> CSRArrays:
        """A value is 1 + ln(count), times the weight of the term's first position."""
        tables = row_words, *word_terms, self._second_words
        return CSRArrays(*count_terms(*tables, self.n_columns, position_weights))

    def attribute_to_words(
        self, row_words: Ragged, word_terms: WordTerms, attributions: sparse.csr_array
    ) -> sparse.csr_array:
        """Split each column's attribution evenly among the row's words that have the term."""
        entries = attributions.tocoo()
        shape = row_words.n_rows, len(self.terms)
        is_pair = entries.col >= len(self.terms)
        first, second = entries.col.copy(), entries.col.copy()
        first[is_pair], second[is_pair] = np.divmod(self.pairs[first[is_pair] - shape[1]], shape[1])
        coords = np.tile(entries.row, 2), np.r_[first, second]
        by_term = sparse.csr_array((np.tile(entries.data / 2, 2), coords), shape)

        arrays = np.zeros(len(row_words.items), np.float32), *row_words[::-1]
        by_word = sparse.csr_array(arrays, (shape[0], len(word_terms.word_columns)), copy=True)
        by_word.sum_duplicates()
        entry_terms = word_terms.all_columns.take_rows(by_word.indices)
        owners = entry_terms.item_rows
        coords = get_entry_rows(by_word)[owners], entry_terms.items
        counts = sparse.csr_array((np.ones(len(owners), np.float32), coords), shape)
        fractions = gather_values(by_term, *coords) / gather_values(counts, *coords)
        by_word.data[:] = np.bincount(owners, fractions, by_word.nnz)
        return by_word

    def save(self, archive: Archive, name: str) -> None:
        archive[f"{name}.hashes"] = self.terms
        archive[f"{name}.pairs"] = self.pairs

    @classmethod
    def load(cls, archive: Archive, name: str) -> Self:
        terms = archive.get_array(f"{name}.hashes", np.int64, None)
        require(not (terms >> 48).any(), f"{name}.hashes must have 48 bits")
        return cls(terms, load_pairs(archive, name, len(terms)))


def load_pairs(archive: Archive, name: str, n_terms: int) -> Int64Array:
    pairs = archive.get_array(f"{name}.pairs", np.int64, None)
    require(
        ((pairs >= 0) & (pairs < n_terms**2)).all() and (np.diff(pairs) > 0).all(),
        f"{name}.pairs must be increasing indices of pairs of terms",
    )
    return pairs


def mask_bigrams(row_words: Ragged) -> NDArray[np.bool_]:
    """For each item but the last, whether the next one is in the same row."""
    has_predecessor = np.ones(len(row_words.items) + 1, bool)
    has_predecessor[row_words.starts] = False
    return has_predecessor[1:-1]
