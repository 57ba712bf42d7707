"""The tasks that turn a block of input into tokens, a part of the sample and pieces of shards."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from fastmll_kernels.layout import Int64Array

from ..data.features import Features
from ..data.fingerprints import (
    Fingerprints,
    SeenRows,
    compute_digest,
    compute_fingerprints,
    hash_documents,
    mix_bits,
)
from ..data.matrices import count_row_entries
from ..data.shards import FreeTextRows, Shard, add_counts
from ..data.signature import Signature, open_frame
from ..data.statistics import check_values
from ..data.targets import LabelCounts, mask_labelled_rows
from ..data.text.documents import Documents
from ..data.text.vocabulary import tokenize_texts
from ..data.training_data import TrainingData, check_row_counts, encode_labels
from ..data.weights import check_weights
from ..lazy import pa, pd
from ..training.splits import MAX_GROUPED_COPIES
from .source import Block


class Sample(NamedTuple):
    """Some rows of the blocks, and totals of all their rows."""

    rows: Shard  # without the text features and the keys
    texts: list[Any]  # an Arrow array for each text column
    has_groups: bool
    n_rows: int
    total_weight: float
    n_bytes: int  # of the features other than text

    def merge_with(self, other: Sample) -> Sample:
        return Sample(
            Shard.concatenate_rows(self.rows, other.rows),
            [pa.concat_arrays(pair) for pair in zip(self.texts, other.texts, strict=True)],
            self.has_groups or other.has_groups,
            self.n_rows + other.n_rows,
            self.total_weight + other.total_weight,
            self.n_bytes + other.n_bytes,
        )


class Tokenizer(NamedTuple):
    """The first task, which needs no vocabulary."""

    load_block: Any
    signature: Signature
    sample_rate: float
    seed: int

    def _validate_block(self, block: Block, random: np.random.Generator) -> tuple[Shard, list[Any]]:
        X, y, sample_weight, groups, _ = block
        signature, encoder, texts = self.signature, self.signature.encoder, []
        if encoder and encoder.text_columns:
            table = open_frame(signature.select_columns(X), "X")
            texts = [table.get_texts(c.index).cast(pa.large_string()) for c in encoder.text_columns]
            matrix: Any = sparse.csr_array((len(texts[0]), 0), dtype=np.float32)
            matrix = encoder.encode(table, is_dense=False) if encoder.columns else matrix
        else:
            check_values(matrix := signature.encode_features(X).X)
        check_row_counts(matrix, labels := encode_labels(signature, X, y)[0])
        n_rows = matrix.shape[0]
        has_weight = sample_weight is None or np.any(sample_weight)
        weights: Any = check_weights(sample_weight, n_rows) if has_weight else np.zeros(n_rows)
        weights, units = weights * mask_labelled_rows(labels), _draw_units(groups, n_rows, random)
        return Shard(matrix, labels, weights, units, np.full(n_rows, -1)), texts

    def tokenize_block(self, index: int, partition: Any) -> list[Any]:
        """Return the rows with a mask of the sampled ones, the sample, and each column's tokens."""
        block, random = self.load_block(partition), np.random.default_rng([self.seed, index])
        try:
            rows, texts = self._validate_block(block, random)
        except ValueError as error:
            raise ValueError(f"{block.location}: {error}") from None
        if not rows.weights.all():
            used = np.flatnonzero(rows.weights)
            rows, texts = rows.take_rows(used), [column.take(used) for column in texts]
        columns = self.signature.encoder.text_columns if self.signature.encoder else []
        documents = [
            tokenize_texts(cells, column.vocabulary.kmer_length)
            for cells, column in zip(texts, columns, strict=True)
        ]
        is_sampled = (
            self._group_draws(random.random(len(rows.weights)), documents) < self.sample_rate
        )
        sampled = np.flatnonzero(is_sampled)
        X: Any = rows.X
        sample = Sample(
            rows.take_rows(sampled),
            [column.take(sampled) for column in texts],
            block.groups is not None,
            len(rows.weights),
            float(rows.weights.sum()),
            X.size * (X.dtype.itemsize + 4 * sparse.issparse(X)) + 8 * rows.labels.nnz,
        )
        return [(rows, is_sampled), sample, *documents]

    def _group_draws(self, draws: NDArray[Any], columns: list[Documents]) -> NDArray[Any]:
        """The copies of a document get one number, so the sample has all of them or none."""
        hashes = np.zeros(len(draws), np.uint64)
        for documents in columns:
            hashes = mix_bits(hashes + hash_documents(documents))
        _, _, inverse, counts = np.unique_all(hashes)
        is_grouped = (hashes != 0) & (counts[inverse] <= MAX_GROUPED_COPIES)
        return np.where(is_grouped, mix_bits(hashes ^ np.uint64(self.seed)) / 2.0**64, draws)


def _draw_units(groups: Any, n_rows: int, random: np.random.Generator) -> Int64Array:
    """Return a hash of each row's group, or a random number for a row with none."""
    units = random.integers(2**63, size=n_rows)
    if groups is None:
        return units
    codes, levels = pd.factorize(np.asarray(groups))
    # A block with a missing value has floats where the others have integers.
    names = np.array([str(level).removesuffix(".0") for level in levels.tolist()], object)
    return np.where(codes < 0, units, np.append(pd.util.hash_array(names).view(np.int64), 0)[codes])


def join_features(signature: Signature, non_text: Any, texts: list[Any]) -> Features:
    """`texts` has each text column's block and tokens."""
    return (
        signature.encoder.join_texts(non_text, texts)
        if signature.encoder and texts
        else Features(non_text)
    )


class Totals(NamedTuple):
    counts: LabelCounts
    seen_rows: SeenRows
    digest: int

    @classmethod
    def from_data(cls, data: TrainingData, fingerprints: Fingerprints) -> Totals:
        seen_rows = SeenRows.from_no_rows().add_rows(fingerprints)
        return cls(data.counts, seen_rows, compute_digest(data, fingerprints))

    def merge_with(self, other: Totals) -> Totals:
        seen_rows = self.seen_rows.add_rows(other.seen_rows.fingerprints)
        digest = (self.digest + other.digest) % 2**64
        return Totals(add_counts(self.counts, other.counts), seen_rows, digest)


class Scatterer(NamedTuple):
    """The second task, for the rows outside the sample."""

    signature: Signature
    weight_unit: float
    sample_units: Int64Array  # sorted and unique
    sample_rows: Int64Array  # a row of the sample for each unit, and a last of -1
    n_pieces: int
    seed: int

    def scatter_block(self, index: int, masked_rows: Any, *texts: Any) -> list[Any]:
        """Return random pieces, since the rows may be sorted, then the free text and totals.

        `texts` has each column's tokens, and then each column's blocks of term counts.
        """
        rows, is_sampled = masked_rows
        columns = self.signature.encoder.text_columns if self.signature.encoder else []
        pairs = zip(columns, texts[len(columns) :], texts[: len(columns)], strict=True)
        X, documents = join_features(
            self.signature,
            rows.X,
            [(c.vocabulary.apply_weights([b.copy() for b in blocks]), d) for c, blocks, d in pairs],
        )
        weights = (rows.weights * ~is_sampled / self.weight_unit).astype(np.float32)
        data = TrainingData(X, rows.labels, weights, self.signature, documents=documents)
        positions = self.sample_units.searchsorted(rows.units)
        is_found = np.append(self.sample_units, 0)[positions] == rows.units
        keys = np.where(is_found, self.sample_rows[positions], -1)
        shard = Shard(X, rows.labels, weights, rows.units, keys)
        order = np.random.default_rng([self.seed, index, 1]).permutation(data.rows)
        pieces = [shard.take_rows(order[i :: self.n_pieces]) for i in range(self.n_pieces)]
        term_counts: Any = count_row_entries(X, slice(0, len(weights))) if documents else None
        free_text = documents and FreeTextRows(documents, rows.labels, weights, term_counts, keys)
        return [*pieces, free_text, Totals.from_data(data, compute_fingerprints(data))]
