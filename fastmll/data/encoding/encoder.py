"""`FeatureEncoder`: the column encoders, and the matrix that they fill together."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from scipy import sparse

from fastmll_kernels.layout import Int64Array

from ..dataset import Schema
from ..features import Features
from ..matrices import Matrix, move_columns, to_csr, to_dense
from ..text.documents import Documents
from .base import ColumnEncoder
from .categorical import CategoricalColumn
from .dates import DatetimeColumn
from .layout import Layout
from .numeric import DurationColumn, NumericColumn
from .table import Table, locate_errors
from .text import TextColumn

if TYPE_CHECKING:  # pyarrow and onnx are slow to import
    from ...io.onnx import FeatureTensor, Graph
    from ..text.vocabulary import Vocabulary
    from .frame import FrameTable

MAX_DENSE_EXPANSION = 2  # features for each collapsed one; with more, CSR is faster to build


@dataclass(frozen=True)
class FeatureEncoder:
    """The features are the blocks of `columns`, and then those of `text_columns`."""

    columns: list[ColumnEncoder]
    text_columns: list[TextColumn]

    @classmethod
    def from_schema(
        cls,
        schema: Schema,
        indices: Sequence[int] | None = None,
        vocabularies: Mapping[str, Vocabulary] = {},
    ) -> Self:
        """`indices` locate `schema.features` in the input. Text without a vocabulary is omitted."""
        columns: list[ColumnEncoder] = []
        text_columns, text_names, durations = [], set(schema.text), set(schema.durations)
        pairs = zip(indices or range(schema.n_features), schema.features or (), strict=True)
        for index, name in pairs:
            if name in vocabularies:
                text_columns.append(TextColumn(index, name, vocabularies[name]))
            elif name in schema.categories:
                columns.append(CategoricalColumn(index, name, schema.categories[name]))
            elif name in schema.dates:
                columns.append(DatetimeColumn(index, name, schema.dates[name]))
            elif name not in text_names:
                columns.append(
                    (DurationColumn if name in durations else NumericColumn)(index, name)
                )
        return cls(columns, text_columns)

    @classmethod
    def fit(cls, table: FrameTable, schema: Schema) -> tuple[Self, Features]:
        """Learn the vocabularies of the schema's text columns, and encode the table."""
        from ..text.vocabulary import Vocabulary

        vocabularies, texts = {}, []
        for index, name in enumerate(schema.features or ()):
            if name in schema.text:
                vocabularies[name], block, documents = Vocabulary.fit(table.get_texts(index))
                texts.append((block, documents))
        encoder = cls.from_schema(schema, vocabularies=vocabularies)
        if texts and not encoder.n_features:
            raise ValueError("The texts in X contain no words.")
        return encoder, encoder._join_blocks(table, texts)

    @cached_property
    def layout(self) -> Layout:
        return Layout.from_columns(self.columns)

    @cached_property
    def n_features(self) -> int:
        return self.layout.n_features + sum(column.n_features for column in self.text_columns)

    @cached_property
    def feature_names(self) -> list[str]:
        """The names of the non-text features."""
        return [name for column in self.columns for name in column.feature_names]

    @cached_property
    def feature_columns(self) -> Int64Array:
        """The index of each feature's input column."""
        columns = [*self.columns, *self.text_columns]
        return np.repeat(
            np.array([c.index for c in columns], np.int64), [c.n_features for c in columns]
        )

    @property
    def free_text_vocabulary(self) -> Vocabulary:
        """The largest of those that are not of sequences."""
        free_text = (column for column in self.text_columns if not column.vocabulary.kmer_length)
        return max(free_text, key=lambda column: column.n_features).vocabulary

    def transform(self, table: FrameTable) -> Features:
        texts = [c.vocabulary.transform(table.get_texts(c.index)) for c in self.text_columns]
        return self._join_blocks(table, texts)

    def _join_blocks(self, table: Table, texts: list[tuple[Any, Documents]]) -> Features:
        if not texts:
            is_dense = self.n_features <= MAX_DENSE_EXPANSION * len(self.layout.starts)
            return Features(self.encode(table, is_dense))
        return self.join_texts(self.encode(table, is_dense=False) if self.columns else None, texts)

    def join_texts(self, non_text: Any, texts: list[tuple[Any, Documents]]) -> Features:
        """`texts` has each text column's block and tokens."""
        blocks = [non_text] if self.columns else []
        blocks += [block for block, _ in texts]
        X = blocks[0] if len(blocks) == 1 else sparse.hstack(blocks, "csr")
        pairs = zip(self.text_columns, texts, strict=True)
        free_text = [
            documents for column, (_, documents) in pairs if not column.vocabulary.kmer_length
        ]
        return Features(X, Documents.join_columns(free_text) if free_text else None)

    @cached_property
    def _is_numeric(self) -> Any:
        """A mask of the collapsed features."""
        return np.repeat(
            [isinstance(column, NumericColumn) for column in self.columns],
            [column.n_collapsed_features for column in self.columns],
        )

    def encode(self, table: Table, is_dense: bool) -> Matrix:
        """Return the non-text features."""
        layout, is_numeric = self.layout, self._is_numeric
        numeric_columns = [c.index for c in self.columns if isinstance(c, NumericColumn)]
        numbers = table.get_numbers(numeric_columns) if numeric_columns else None
        sparse_features = None
        if sparse.issparse(numbers) and not is_dense:  # which may be too wide to make dense
            sparse_features = move_columns(numbers, layout.starts[is_numeric], layout.n_features)
            layout, is_numeric = layout.select(~is_numeric), is_numeric[~is_numeric]
        collapsed = np.empty((len(is_numeric), table.row_count))
        if is_numeric.any():
            collapsed[is_numeric] = to_dense(numbers).T
        positions = iter(np.flatnonzero(~is_numeric))
        for column in (c for c in self.columns if not isinstance(c, NumericColumn)):
            with locate_errors(table, column.index):
                for values in np.atleast_2d(column.encode(table)):
                    collapsed[next(positions)] = values
        if is_dense:
            return layout.expand_to_dense(collapsed.T)
        X = layout.expand_to_sparse(collapsed.T)
        return X if sparse_features is None else X + sparse_features

    def sum_by_column(self, values: Matrix) -> tuple[Matrix, list[str]]:
        """Sum the non-text features of each column. Return the sums in input order, and names."""
        columns = sorted(self.columns, key=lambda column: column.index)
        count = self.layout.n_features
        targets = np.searchsorted([c.index for c in columns], self.feature_columns[:count])
        arrays = np.ones(count, values.dtype), targets, np.arange(count + 1)
        sums = values[:, :count] @ sparse.csr_array(arrays, (count, len(columns)))
        return sums, [column.name for column in columns]

    def attribute_to_words(
        self, table: FrameTable, attributions: sparse.csr_array
    ) -> tuple[sparse.csr_array, list[str]]:
        """Regroup per-feature attributions by non-text column and by word, with names.

        Any attributions after the features' are for the words of `Features.documents`.
        """
        sums, names = self.sum_by_column(attributions)
        blocks = [to_csr(sums)]
        start, word_start = self.layout.n_features, self.n_features
        is_only_column = len(self.columns) + len(self.text_columns) == 1
        for column in self.text_columns:
            stop = start + column.n_features
            block, words = column.vocabulary.attribute_to_words(
                table.get_texts(column.index), attributions[:, start:stop]
            )
            if word_start < attributions.shape[1] and not column.vocabulary.kmer_length:
                block += attributions[:, word_start : word_start + len(words)]
                word_start += len(words)
            blocks.append(block)
            names += words if is_only_column else [f"{column.name}: {word}" for word in words]
            start = stop
        return sparse.hstack(blocks, format="csr"), names

    def to_onnx(self, graph: Graph, dtype: type) -> FeatureTensor:
        """Add an input for each column, in input order, and return the features."""
        columns = sorted(self.columns, key=lambda column: column.index)
        vectors = {column.index: column.to_onnx(graph, dtype) for column in columns}
        first, *others = (
            vector.astype(np.float64).reshape(-1, 1)
            for column in self.columns
            for vector in vectors[column.index]
        )
        collapsed = first.apply("Concat", *others, axis=1)
        return self.layout.expand_tensor(collapsed).with_collapsed(collapsed)


def count_matrix_columns(schema: Schema) -> int:
    """Return the number of columns in the X of a dataset with this schema."""
    is_encoded = schema.needs_encoding and not schema.text
    return FeatureEncoder.from_schema(schema).n_features if is_encoded else schema.n_features
