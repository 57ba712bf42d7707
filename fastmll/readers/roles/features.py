"""Construction of X, the IDs and the groups from a table and its roles."""

from typing import Any

import numpy as np
from scipy import sparse

from ...data.dataset import Dataset, NumberedNames, Schema
from ...data.encoding import (
    CategoricalColumn,
    ColumnEncoder,
    DatetimeColumn,
    DurationColumn,
    FeatureEncoder,
    NameIndex,
    count_matrix_columns,
    is_missing_name,
    locate_errors,
)
from ...data.matrices import to_dense
from ..base import FileTable, Options, TypedColumns, pd
from .assignment import Roles
from .column_types import infer_schema

MAX_DENSE_CATEGORIES = 1000  # in all, or 4 for each column if that is more


def get_groups(table: FileTable, name: str | None) -> Any:
    if name is None:
        return None
    codes, levels = table.get_strings(name)
    return np.array(
        [*(None if is_missing_name(level) else level for level in levels), None], object
    )[codes]


def _apply_schema(
    table: FileTable, roles: Roles, options: Options, schema: Schema
) -> tuple[TypedColumns, list[int]]:
    """Return a later file's columns, and the index among them of each training feature."""
    names, types = schema.features or [], {*schema.text, *schema.categories}
    skipped = {source for name, source in zip(names, roles.features, strict=False) if name in types}
    columns = TypedColumns(table, list(dict.fromkeys(roles.features)), options, skipped)
    if not names or columns.names == roles.features:  # so no list was expanded
        return columns, list(range(len(columns.names)))
    if min(indices := list(map(NameIndex(columns.names).find, names))) < 0:
        raise table.make_error(
            f"missing the training feature {names[indices.index(-1)]!r} of a list column"
        )
    return columns, indices


def _build_series(columns: TypedColumns, column: ColumnEncoder) -> Any:
    """Return a validated non-text column, with a pandas dtype for its type."""
    if isinstance(column, CategoricalColumn):
        strings = columns.get_strings(column.index)
        column.encode(columns)  # which warns of unseen categories
        cells = strings.to_array()
        cells[np.isnan(column.match_levels(strings))[strings.codes]] = None
        return pd.Categorical(cells)
    if isinstance(column, DatetimeColumn):
        return column.get_wall_clock_times(columns)
    if isinstance(column, DurationColumn):
        return pd.to_timedelta(column.encode(columns), "s")
    return to_dense(columns.get_numbers([column.index]))[:, 0]


def _build_frame(columns: TypedColumns, schema: Schema, indices: list[int]) -> Any:
    """Free text remains strings, since its vocabulary is the model's."""
    series = {}
    for column in FeatureEncoder.from_schema(schema, indices).columns:
        with locate_errors(columns, column.index):
            series[column.name] = _build_series(columns, column)
    texts = {
        name: pd.arrays.ArrowStringArray(columns.table.get_texts(columns.names[index]))
        for index, name in zip(indices, schema.features or (), strict=True)
        if name not in series
    }
    return pd.DataFrame(series | texts, columns=schema.features, copy=False)


def _encode_features(table: FileTable, roles: Roles, options: Options) -> tuple[Any, Any, Schema]:
    """Return X, the names of its columns, and the schema."""
    if (X := table.declared.feature_matrix) is not None:
        base = table.declared.index_base
        return (
            X,
            NumberedNames(X.shape[1], base or 0),
            options.like or Schema(X.shape[1], index_base=base),
        )
    if schema := options.like:
        columns, indices = _apply_schema(table, roles, options, schema)
    else:
        schema, columns = infer_schema(table, roles, options)
        indices = list(range(schema.n_features))
    if schema.text or not schema.needs_encoding:
        X = _build_frame(columns, schema, indices) if schema.text else columns.get_numbers(indices)
        return X, list(schema.features or columns.names), schema
    encoder = FeatureEncoder.from_schema(schema, indices)
    category_count = sum(map(len, schema.categories.values()))
    is_dense = category_count <= max(MAX_DENSE_CATEGORIES, 4 * schema.n_features)
    return (
        encoder.encode(columns, is_dense and not sparse.issparse(columns.values)),
        encoder.feature_names,
        schema,
    )


def build_dataset(table: FileTable, roles: Roles, options: Options) -> Dataset:
    """Build the dataset without its labels."""
    X, names, schema = _encode_features(table, roles, options)
    if options.like and X.shape[1] != (expected := count_matrix_columns(schema)):
        raise table.make_error(f"expected {expected} features as in training, got {X.shape[1]}")
    ids = None if roles.ids is None else table.get_cells(roles.ids).to_numpy()
    return Dataset(
        X,
        None,
        names,
        [],
        ids,
        get_groups(table, roles.groups),
        [],
        schema,
        sample_weight=table.declared.weights,
        unused_columns=roles.unused,
    )
