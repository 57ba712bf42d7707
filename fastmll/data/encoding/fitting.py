"""Fitting a `FeatureEncoder` to the X of `fit`, whatever its type."""

from typing import Any

from ..dataset import Dataset, Schema, get_feature_names
from ..features import Features
from ..frames import needs_encoding, reorder_columns, take_frame_rows
from ..validation import check_matrix
from ..weights import find_used_rows
from .encoder import FeatureEncoder


def fit_encoder(
    X: Any, sample_weight: Any = None
) -> tuple[Schema, FeatureEncoder | None, Features]:
    """Return the column types, an encoder unless they are all numeric, and the features."""
    schema, cells = (X.schema, X.X) if isinstance(X, Dataset) else (None, X)
    if not needs_encoding(cells):
        matrix = check_matrix(cells, "X")
        if not (schema and schema.needs_encoding):
            schema = schema or Schema(matrix.shape[1], get_feature_names(X))
            return schema, None, Features(matrix)
        encoder = FeatureEncoder.from_schema(schema)
        if schema.text or matrix.shape[1] != encoder.n_features:
            raise ValueError("The dataset's X does not match its schema. Set schema to None.")
        return schema, encoder, Features(matrix)
    from .frame import FrameTable  # pyarrow is slow to import
    from .inference import infer_schema

    cells = reorder_columns(cells, schema.features if schema else None, "X")
    rows = find_used_rows(sample_weight, len(cells))
    table = FrameTable(cells if rows is None else take_frame_rows(cells, rows))
    schema = schema or infer_schema(table)
    encoder, features = FeatureEncoder.fit(table, schema)
    if rows is not None:
        features = encoder.transform(FrameTable(cells))
    return schema, encoder if schema.needs_encoding else None, features
