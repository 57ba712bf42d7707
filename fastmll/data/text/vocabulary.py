"""TF-IDF features of words, stems, character n-grams and bigrams."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from operator import add
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from fastmll_kernels.cython.sparsity import normalize_weighted_rows
from fastmll_kernels.cython.terms import hash_word_terms
from fastmll_kernels.layout import Float32Array, Int64Array

from ...engines import Engine, Handle
from ...io.archive import Archive, require
from ...parallel import parallel_map
from ..matrices import build_csr, get_csr_arrays, stack_rows
from ..statistics import compute_idf
from .counting import WordCounts, count_pairs, count_words, merge_pair_counts, merge_word_counts
from .documents import Documents
from .terms import (
    POSITION_WEIGHTS,
    TermIndex,
    WordParts,
    WordTerms,
)
from .tokenizers import NUCLEOTIDE_KMER_LENGTH, select_kmer_length, tokenize_kmers, tokenize_words

STEM_LENGTH = 4  # a common prefix of this length groups a word's inflections in most languages
NGRAM_LENGTH = 4
STEMS = ((STEM_LENGTH, STEM_LENGTH),)  # as `WordParts.prefixes`
STEM_WEIGHT, NGRAM_WEIGHT, PAIR_WEIGHT = 0.6, 0.5, 0.7
# A larger corpus has no character n-grams, and drops the words that occur only once.
MAX_SMALL_CORPUS_TOKENS = 200_000
MAX_SMALL_VOCABULARY_TERMS = 150_000  # beyond which a batch is treated like a larger corpus
MAX_WORDS = 1 << 20  # of one batch
MAX_TERMS = 1 << 20  # beyond which the rarest are dropped before the next batch, like the pairs
MAX_PAIRS = 1 << 19
TOKENS_PER_PAIR = 200
BLOCK_TOKENS = 200_000


def tokenize_texts(texts: Any, kmer_length: int) -> Documents:
    return tokenize_kmers(texts, kmer_length) if kmer_length else tokenize_words(texts)


@dataclass(frozen=True)
class Vocabulary:
    index: TermIndex
    weights: Float32Array  # per column: inverse document frequency × the term type's weight
    ngram_length: int = 0  # 0 for no character n-grams
    kmer_length: int = 0  # if the texts are sequences, whose words are their k-mers
    document_counts: Float32Array | None = None  # by column; None in a serving file
    n_documents: int = 0

    @classmethod
    def fit(cls, texts: Any) -> tuple[Self, sparse.csr_array, Documents]:
        """Return the vocabulary of an Arrow array, its TF-IDF matrix and its tokens."""
        kmer_length = select_kmer_length(texts)
        documents = tokenize_texts(texts, kmer_length)
        vocabulary, (blocks,) = cls.fit_partitions(Engine(), [documents], kmer_length)
        return vocabulary, vocabulary.apply_weights(blocks), documents

    @classmethod
    def fit_partitions(
        cls, engine: Engine, partitions: Sequence[Handle], kmer_length: int
    ) -> tuple[Self, list[Handle]]:
        """From handles of `Documents`. Also returns those of their blocks of term counts."""
        words = engine.reduce_results(count_words, merge_word_counts, zip(partitions))
        is_small = words.n_tokens <= MAX_SMALL_CORPUS_TOKENS
        ngram_length = NGRAM_LENGTH if is_small and not kmer_length else 0
        index, empty = TermIndex(*np.zeros((2, 0), np.int64)), np.zeros(0, np.float32)
        vocabulary = cls(index, empty, ngram_length, kmer_length, empty)
        vocabulary, _, blocks = vocabulary._add_documents(engine, partitions, words)
        return vocabulary, blocks

    def add_texts(self, texts: Any) -> tuple[Self, Int64Array]:
        """Return the vocabulary with these texts too, and each column's previous index or -1.

        With None, only sort the terms.
        """
        if texts is None:
            return self._select_columns(np.argsort(self.index.terms, stable=True))
        documents = tokenize_texts(texts, self.kmer_length)
        return self._add_documents(Engine(), [documents], count_words(documents))[:2]

    def _add_documents(
        self, engine: Engine, partitions: Sequence[Handle], words: WordCounts
    ) -> tuple[Self, Int64Array, list[Handle]]:
        """Also returns the documents' term counts."""
        assert self.document_counts is not None
        n_terms, n_tokens = len(self.index.terms), words.n_tokens
        is_small = n_tokens <= MAX_SMALL_CORPUS_TOKENS and n_terms < MAX_SMALL_VOCABULARY_TERMS
        word_codes = _select_most_frequent(words.counts, 1 if is_small else 2, MAX_WORDS)
        selected = words.words.take(word_codes).to_pylist()
        _, hashes, term_types = hash_word_terms(selected, STEMS, self.ngram_length * is_small)
        type_weights = np.array([1, STEM_WEIGHT, NGRAM_WEIGHT])[term_types]

        retained = _select_retained(self.document_counts[:n_terms], MAX_TERMS)
        terms, first = np.unique(np.append(self.index.terms[retained], hashes), True)
        vocabulary, origins = self._select_columns(np.append(retained, type_weights * 0 - 1)[first])
        vocabulary.index.terms[:] = terms
        is_new = first >= len(retained)
        vocabulary.weights[: len(terms)][is_new] = type_weights[first[is_new] - len(retained)]

        keys, pair_counts = engine.reduce_results(
            count_pairs, merge_pair_counts, zip(partitions), vocabulary.index
        )
        max_pairs = np.clip(n_tokens // TOKENS_PER_PAIR, 20_000, MAX_PAIRS)
        keys = keys[
            _select_most_frequent(pair_counts, 2, MAX_PAIRS if self.kmer_length else int(max_pairs))
        ]
        vocabulary, pair_origins = vocabulary._add_pairs(keys)
        origins = np.append(origins, -1)[pair_origins]

        blocks = engine.store_results(_count_terms, zip(partitions), vocabulary)
        old_counts = np.append(self.document_counts, np.float32(0))[origins]
        counts = old_counts + engine.reduce_results(_count_documents, add, zip(blocks))
        n_documents = self.n_documents + words.n_rows
        old_idf = np.where(origins < 0, 1, compute_idf(old_counts, self.n_documents))
        weights = (vocabulary.weights * (compute_idf(counts, n_documents) / old_idf)).astype("f")
        changes: Any = {"document_counts": counts.astype(np.float32), "n_documents": n_documents}
        return replace(vocabulary, weights=weights, **changes), origins, blocks

    def _select_columns(self, term_origins: NDArray[Any]) -> tuple[Self, Int64Array]:
        """Return a vocabulary of these terms and of their pairs, and all its columns' origins.

        A term of origin -1 has no hash or weight yet.
        """
        term_origins, n_terms = term_origins.astype(np.int64), len(self.index.terms)
        columns = np.full(n_terms + 1, -1)
        columns[term_origins] = np.arange(len(term_origins))
        first, second = columns[np.array(np.divmod(self.index.pairs, max(n_terms, 1)))]
        keys = first * len(term_origins) + second
        pairs = np.flatnonzero((first >= 0) & (second >= 0))
        pairs = pairs[np.argsort(keys[pairs], stable=True)]
        index = TermIndex(np.append(self.index.terms, 0)[term_origins], keys[pairs])
        return self._take_columns(index, np.append(term_origins, n_terms + pairs), 0)

    def _add_pairs(self, keys: Int64Array) -> tuple[Self, Int64Array]:
        assert self.document_counts is not None
        n_terms = len(self.index.terms)
        retained = _select_retained(self.document_counts[n_terms:], MAX_PAIRS)
        pairs, first = np.unique(np.append(self.index.pairs[retained], keys), True)
        origins = np.r_[:n_terms, np.append(n_terms + retained, keys * 0 - 1)[first]]
        return self._take_columns(TermIndex(self.index.terms, pairs), origins, PAIR_WEIGHT)

    def _take_columns(
        self, index: TermIndex, origins: Int64Array, new_weight: float
    ) -> tuple[Self, Int64Array]:
        counts = self.document_counts
        counts = None if counts is None else np.append(counts, np.float32(0))[origins]
        weights = np.append(self.weights, np.float32(new_weight))[origins]
        return replace(self, index=index, weights=weights, document_counts=counts), origins

    def transform(self, texts: Any) -> tuple[sparse.csr_array, Documents]:
        documents = tokenize_texts(texts, self.kmer_length)
        return self.apply_weights(_count_terms(documents, self)), documents

    def attribute_to_words(
        self, texts: Any, attributions: sparse.csr_array
    ) -> tuple[sparse.csr_array, list[str]]:
        """Map the columns' attributions to the texts' distinct words, which are also returned."""
        documents = tokenize_texts(texts, self.kmer_length)
        tables = documents.get_row_words(), self._find_columns(documents)
        return self.index.attribute_to_words(*tables, attributions), documents.words

    def count_entries(self) -> float:
        """Of the training texts' matrix."""
        assert self.document_counts is not None
        return float(self.document_counts.sum(dtype=np.float64))

    def get_idf(self, words: list[str]) -> Float32Array:
        """An unknown word has that of the rarest."""
        weights = np.append(self.weights, self.weights.max(initial=1))
        return weights[self.index.find_columns(words, WordParts()).word_columns]

    def _find_columns(self, documents: Documents) -> WordTerms:
        return self.index.find_columns(documents.words, WordParts(STEMS, self.ngram_length))

    def apply_weights(self, blocks: list[sparse.csr_array]) -> sparse.csr_array:
        def normalize_block(block: sparse.csr_array) -> None:
            arrays = get_csr_arrays(block)
            normalize_weighted_rows(arrays, self.weights, 0, arrays)

        parallel_map(normalize_block, blocks)
        return stack_rows(blocks)

    def save(self, archive: Archive, name: str) -> None:
        self.index.save(archive, name)
        archive[f"{name}.weights"] = self.weights
        if self.document_counts is not None and not archive.serving:
            archive[f"{name}.document_counts"] = np.append(self.document_counts, self.n_documents)
        if self.ngram_length or self.kmer_length:
            archive[f"{name}.lengths"] = np.array([self.kmer_length, self.ngram_length], np.uint8)

    @classmethod
    def load(cls, archive: Archive, name: str) -> Self:
        index = TermIndex.load(archive, name)
        weights = archive.get_array(f"{name}.weights", np.float32, index.n_columns)
        require(
            ((weights > 1e-3) & (weights < 1e3)).all(), f"{name}.weights must be in (0.001, 1000)"
        )
        lengths = archive.get_optional_array(f"{name}.lengths", np.uint8, 2)
        kmer_length, ngram_length = (0, 0) if lengths is None else lengths.tolist()
        require(
            kmer_length <= NUCLEOTIDE_KMER_LENGTH,
            f"{name}.lengths must start with at most {NUCLEOTIDE_KMER_LENGTH}",
        )
        if archive.serving:
            return cls(index, weights, ngram_length, kmer_length)
        counts = archive.get_array(f"{name}.document_counts", np.float64, index.n_columns + 1)
        require(
            ((counts >= 0) & (counts <= counts[-1])).all() and counts[-1] < 2**53,
            f"{name}.document_counts must be from 0 to the last, which is their total",
        )
        state = counts[:-1].astype(np.float32), int(counts[-1])
        return cls(index, weights, ngram_length, kmer_length, *state)


def _count_terms(documents: Documents, vocabulary: Vocabulary) -> list[sparse.csr_array]:
    row_words, word_terms = documents.get_row_words(), vocabulary._find_columns(documents)
    position_weights = np.ones(1, np.float32) if vocabulary.kmer_length else POSITION_WEIGHTS

    def count_block(bounds: Sequence[int]) -> sparse.csr_array:
        block = row_words.take_rows(slice(*bounds))
        arrays = vocabulary.index.count_terms(block, word_terms, position_weights)
        return build_csr(arrays, len(vocabulary.weights))

    block_count = 1 + len(row_words.items) // BLOCK_TOKENS
    boundaries = [row_words.n_rows * i // block_count for i in range(block_count + 1)]
    return parallel_map(count_block, pairwise(boundaries))


def _count_documents(blocks: list[sparse.csr_array]) -> Any:
    """Return the rows in which each column is nonzero."""
    counts = np.zeros(blocks[0].shape[1], np.int64)
    for block in blocks:
        np.add.at(counts, block.indices, 1)
    return counts


def _select_retained(counts: Float32Array, max_size: int) -> Int64Array:
    """Past the bound, drop a quarter, so that the next batches have room."""
    return _select_most_frequent(
        counts, 0, max_size if len(counts) <= max_size else max_size * 3 // 4
    )


def _select_most_frequent(counts: NDArray[Any], min_count: int, max_size: int) -> Int64Array:
    indices = np.flatnonzero(counts >= min_count)
    if len(indices) <= max_size:
        return indices
    return np.sort(indices[np.argsort(-counts[indices], stable=True)[:max_size]])
