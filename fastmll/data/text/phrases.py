"""An index from terms to the phrases that contain them, such as the labels' names."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, pairwise
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from fastmll_kernels.cython.terms import hash_terms
from fastmll_kernels.layout import CSRArrays, Int64Array, allocate_csr

from ..matrices import get_csr_arrays, get_entry_rows, replace_values
from .documents import Documents, Ragged
from .terms import POSITION_WEIGHTS, TermIndex, WordParts, WordTerms, mask_bigrams

if TYPE_CHECKING:  # regex is slow to import
    from .vocabulary import Vocabulary

PREFIX_LENGTHS = 3, 4, 5, 7
# A short word is its own last prefix.
PARTS = WordParts(
    tuple((length, shorter + 1) for shorter, length in pairwise([0, *PREFIX_LENGTHS]))
)
BIGRAM_WEIGHT = 0.25  # relative to a word
MAX_COUNTED_WORDS = 3  # of a longer phrase, only a part needs to occur
# A term in more phrases says little about any of them, and is slow to match.
MAX_TERM_PHRASES = 1000
MAX_SHORT_PREFIX_PHRASES = 24  # for a prefix that is neither a whole word nor of the longest kind


def _mask_words(terms: list[str], n_pairs: int) -> NDArray[np.bool_]:
    is_word = [not term.endswith("-") for term in terms]
    return np.array(is_word + [False] * n_pairs, bool)


@dataclass(frozen=True, eq=False)
class PhraseIndex:
    terms: list[str]
    pairs: Int64Array  # as in `TermIndex`
    weights: sparse.csr_array  # terms × phrases

    @classmethod
    def from_no_phrases(cls) -> Self:
        return cls([], np.zeros(0, np.int64), sparse.csr_array((0, 0), dtype=np.float32))

    @cached_property
    def index(self) -> TermIndex:
        return TermIndex(hash_terms(self.terms), self.pairs)

    def add_phrases(self, phrases: Sequence[str], vocabulary: Vocabulary) -> Self:
        """A word weighs by its IDF in the vocabulary, and its prefixes share that weight too.

        The weights of a short phrase's whole words sum to 1, and so do those of its other terms.
        """
        from .tokenizers import tokenize_phrases

        documents = tokenize_phrases(phrases)
        row_words = documents.get_row_words()
        prefixes = (
            f"{word[:length]}-"
            for length, min_word_length in PARTS.prefixes
            for word in documents.words
            if len(word) >= min_word_length
        )
        terms = list(dict.fromkeys(chain(self.terms, documents.words, prefixes)))
        hashes = hash_terms(terms)
        word_terms = TermIndex(hashes, self.pairs).find_columns(documents.words, PARTS)
        word_columns = word_terms.word_columns[row_words.items].astype(np.int64)
        bigrams = np.flatnonzero(mask_bigrams(row_words))
        keys = word_columns[bigrams] * len(terms) + word_columns[bigrams + 1]
        first, second = np.divmod(self.pairs, max(1, len(self.terms)))
        old_keys = first * len(terms) + second
        index = TermIndex(hashes, np.union1d(old_keys, keys))

        idf = vocabulary.get_idf(documents.words)[row_words.items]
        token_terms = word_terms.all_columns.take_rows(row_words.items)
        tokens = token_terms.item_rows
        is_word = _mask_words(terms, len(index.pairs))[token_terms.items]
        values = np.r_[
            idf[tokens] / np.where(is_word, 1, np.diff(token_terms.starts)[tokens] - 1),
            BIGRAM_WEIGHT * np.minimum(idf[bigrams], idf[bigrams + 1]),
        ]
        rows = np.r_[token_terms.items, len(terms) + index.pairs.searchsorted(keys)]
        columns = row_words.item_rows[np.r_[tokens, bigrams]]
        length_factors = np.sqrt(np.maximum(np.diff(row_words.starts) / MAX_COUNTED_WORDS, 1))
        groups = 2 * columns + np.r_[is_word, np.zeros(len(bigrams), bool)]
        values *= length_factors[columns] / np.bincount(groups, values)[groups]

        old = self.weights.tocoo()
        old_rows = np.r_[: len(self.terms), len(terms) + index.pairs.searchsorted(old_keys)]
        coords = np.r_[old_rows[old.row], rows], np.r_[old.col, old.shape[1] + columns]
        shape = index.n_columns, old.shape[1] + len(phrases)
        weights = sparse.csr_array((np.r_[old.data, values], coords), shape, "f")
        return type(self)(terms, index.pairs, weights)

    @cached_property
    def coef(self) -> sparse.csr_array:
        """`weights` without the terms that are too common, whose weight goes to the others."""
        weights, terms = self.weights, set(self.terms)
        counts = np.diff(weights.indptr)
        is_retained = counts <= MAX_TERM_PHRASES
        for row in np.flatnonzero(counts[: len(self.terms)] > MAX_SHORT_PREFIX_PHRASES):
            letters = self.terms[row].removesuffix("-")
            is_retained[row] &= letters in terms or len(letters) == PREFIX_LENGTHS[-1]
        rows = get_entry_rows(weights)
        groups = 2 * weights.indices + self.is_word[rows]
        values = weights.data * is_retained[rows]
        factors = np.bincount(groups, weights.data) / np.maximum(np.bincount(groups, values), 1e-30)
        return replace_values(weights, (values * factors[groups]).astype(np.float32))

    @cached_property
    def coef_arrays(self) -> CSRArrays:
        return get_csr_arrays(self.coef)

    @cached_property
    def is_word(self) -> NDArray[np.bool_]:
        return _mask_words(self.terms, len(self.pairs))

    def _find_columns(self, documents: Documents) -> WordTerms:
        return self.index.find_columns(documents.words, PARTS)

    def count_terms(self, documents: Documents, row_words: Ragged) -> CSRArrays:
        if not self.terms:
            return allocate_csr(row_words.n_rows, 0)
        word_terms = documents.get_cached(self._find_columns)
        return self.index.count_terms(row_words, word_terms, POSITION_WEIGHTS)

    def attribute_to_words(
        self, documents: Documents, attributions: sparse.csr_array
    ) -> sparse.csr_array:
        word_terms = documents.get_cached(self._find_columns)
        return self.index.attribute_to_words(documents.get_row_words(), word_terms, attributions)
