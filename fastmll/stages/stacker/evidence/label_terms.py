"""How much of a label's name or description occurs in the text."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from fastmll_kernels.entry_points import compute_match_channels, match_phrases
from fastmll_kernels.layout import CSRArrays, Float32Array, Int64Array
from fastmll_kernels.text_layout import Matches

from ....data.label_map import LabelIndexMap
from ....data.matrices import (
    gather_values,
    get_entry_rows,
    make_slices,
    scatter_columns,
)
from ....data.text.documents import Documents
from ....data.text.phrases import PhraseIndex
from ....data.text.terms import load_pairs
from ....io.archive import Archive, require
from ....parallel import parallel_map
from .base import (
    Candidates,
    Channel,
    Evidence,
    Phrases,
    Sums,
    compute_slopes,
    load_matrix,
    save_matrix,
)

MAX_MATCHES = 48  # labels of a row; a weaker match counts as none
MIN_COVERAGE = 0.15
N_PROPOSALS = 12
BLOCK_ROWS = 2048


class MatchedRows(NamedTuple):
    terms: CSRArrays
    matches: Matches
    word_starts: Int64Array


@dataclass(frozen=True)
class LabelTerms(Evidence):
    name: ClassVar = "label_terms"
    channels: ClassVar = (
        Channel("strength", (2.5, -0.3, 0.3), (2.3, 0, 0.4)),
        Channel("completeness", (0.5,), (1.2,)),
        Channel("exact_completeness", (0.5,), (2,)),
        Channel("density", (0,), (0,)),
        Channel("strength_squared", (-0.3,), (-0.1,), 0.5),
        Channel("completeness_by_false_matches", (-0.3,), (-0.7,), 1),
        Channel("completeness_by_true_matches", (0,), None, 1),
        Channel("log_false_matches", (0,), (-0.4,), 1, is_attributed=False),
        Channel("log_true_matches", (0,), None, 1, is_attributed=False),
        Channel("log_length", (0,), (0,), 0.3, is_attributed=False),
    )

    phrases: PhraseIndex
    phrase_labels: Int64Array
    # Each label's sums of completeness, over its negative rows and over its positive rows.
    match_counts: Float32Array

    @classmethod
    def from_no_labels(cls) -> Self:
        return cls(PhraseIndex.from_no_phrases(), np.zeros(0, np.int64), np.zeros((2, 0), "f"))

    @cached_property
    def has_phrase(self) -> NDArray[np.bool_]:
        """A mask of the labels."""
        return np.bincount(self.phrase_labels, minlength=self.match_counts.shape[1]) > 0

    def add_labels(self, label_map: LabelIndexMap, phrases: Phrases) -> Self:
        encoder = label_map.signature.encoder
        assert encoder
        new_labels = np.repeat(label_map.new, list(map(len, phrases)))
        return type(self)(
            self.phrases.add_phrases(list(chain(*phrases)), encoder.free_text_vocabulary),
            np.append(label_map.old[self.phrase_labels], new_labels),
            label_map.expand_label_axis(self.match_counts),
        )

    def compute_sums(
        self, documents: Documents, targets: sparse.csr_array, weights: Float32Array
    ) -> Sums:
        def count_matches(rows: slice) -> list[Float32Array]:
            matches = self.prepare_inputs(documents.take_rows(rows)).matches
            values = matches.completeness * weights[rows, None]
            matrix = scatter_columns(values, matches.labels, targets.shape[1])
            true_matches = matrix.multiply(targets[rows]).sum(axis=0)
            return [matrix.sum(axis=0) - true_matches, true_matches]

        blocks = make_slices(len(weights), 1, BLOCK_ROWS) if len(self.phrase_labels) else []
        return [sum(map(np.array, parallel_map(count_matches, blocks)), 0 * self.match_counts)]

    def add_sums(self, sums: Sums) -> Self:
        return replace(self, match_counts=np.maximum(self.match_counts + sums[0], 0))

    def forget_negatives(self, is_forgotten: NDArray[np.bool_]) -> Self:
        return replace(self, match_counts=self.match_counts * ~is_forgotten)

    def prepare_inputs(self, documents: Documents) -> MatchedRows:
        row_words, n_phrases = documents.get_row_words(), len(self.phrase_labels)
        terms = self.phrases.count_terms(documents, row_words)
        shape = documents.n_rows, min(MAX_MATCHES, max(n_phrases, 1))
        indices, values = np.zeros((2, *shape), np.int64), np.zeros((3, *shape), np.float32)
        matches = Matches(indices[0], indices[1], values[0], values[1], values[2])
        sums, touched, marks = (
            np.zeros((n_phrases, 3), np.float32),
            np.empty(n_phrases + 1, np.int32),
            np.zeros(self.match_counts.shape[1], np.int32),
        )
        index = self.phrases.coef_arrays, self.phrases.is_word
        match_phrases(
            terms, *index, self.phrase_labels, MIN_COVERAGE, sums, touched, marks, matches
        )
        return MatchedRows(terms, matches, row_words.starts)

    def propose_labels(self, inputs: MatchedRows) -> list[Int64Array]:
        return [inputs.matches.labels[:, :N_PROPOSALS]]

    def compute_channels(
        self, inputs: MatchedRows, candidates: Candidates, out: Float32Array
    ) -> None:
        scratch = np.zeros(self.match_counts.shape[1], np.int32)
        rows = inputs.matches, inputs.word_starts, candidates.labels
        compute_match_channels(*rows, self.match_counts, candidates.count_scale, scratch, out)

    def attribute_to_words(
        self, documents: Documents, inputs: MatchedRows, labels: Int64Array, effects: Float32Array
    ) -> sparse.csr_array:
        """In proportion to each word's part of the strength of the label's best phrase."""
        matches = inputs.matches
        is_match = (matches.labels == labels[:, None]) & (matches.strengths > 0)
        phrases = (matches.phrases * is_match).sum(axis=1)
        slopes = compute_slopes(effects.sum(axis=0), (matches.strengths * is_match).sum(axis=1))
        terms = sparse.csr_array(inputs.terms[::-1], (len(labels), self.phrases.weights.shape[0]))
        rows = get_entry_rows(terms)
        weights = gather_values(self.phrases.coef, terms.indices, phrases[rows])
        terms.data = terms.data * weights * slopes[rows] * ~self.phrases.is_word[terms.indices]
        return self.phrases.attribute_to_words(documents, terms)

    def save(self, archive: Archive) -> None:
        archive.put_strings("phrases.terms", self.phrases.terms)
        archive["phrases.pairs"] = self.phrases.pairs
        save_matrix(archive, "phrases", self.phrases.weights)
        archive["phrase_labels"] = self.phrase_labels
        archive["match_counts"] = self.match_counts

    @classmethod
    def load(cls, archive: Archive, n_labels: int) -> Self:
        terms = list(map(str, archive.get_strings("phrases.terms")))
        pairs = load_pairs(archive, "phrases", len(terms))
        labels = archive.get_array("phrase_labels", np.int64, None)
        counts = archive.get_bounded_array("match_counts", np.float32, 2, n_labels)
        require(
            ((labels >= 0) & (labels < n_labels)).all() and counts.min() >= 0,
            f"phrase_labels must be in [0, {n_labels}), and match_counts at least 0",
        )
        weights = load_matrix(archive, "phrases", (len(terms) + len(pairs), len(labels)))
        return cls(PhraseIndex(terms, pairs, weights), labels, counts)
