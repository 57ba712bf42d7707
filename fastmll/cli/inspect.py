"""`fastmll inspect`."""

from collections import Counter
from pathlib import Path
from typing import Any

import click

from . import data_options, options
from .output import print_json, print_table

RARE_THRESHOLD = 5  # a label with fewer positive rows is reported as rare
ROW_TITLES = {
    "features_with_gaps": "features with missing values",
    "most_labels_in_a_row": "max labels per row",
    "rare_labels": f"labels in under {RARE_THRESHOLD} rows",
    "label_counts": "most frequent labels",
}


def _count_missing_values(dataset: Any) -> tuple[Any, int]:
    """Return each feature column's missing values, and the rows with no nonzero feature."""
    import numpy as np

    from ..data.encoding import FeatureEncoder
    from ..data.matrices import make_slices, to_dense

    X, schema = dataset.X, dataset.schema
    if schema.text:
        is_empty = X.isna() | (X == 0) | (X == "")
        return X.isna().sum().to_numpy(), int(is_empty.all(axis=1).sum())
    encoder = FeatureEncoder.from_schema(schema) if schema.needs_encoding else None
    is_categorical = np.array([name in schema.categories for name in schema.features or ()])
    missing_counts = np.zeros(schema.n_features, np.int64)
    empty_row_count = 0
    width = X.shape[1] if isinstance(X, np.ndarray) or encoder else 100
    for row_slice in make_slices(X.shape[0], min(width, 100 * schema.n_features)):
        block = abs(X[row_slice])
        empty_row_count += int(np.count_nonzero((block > 0).sum(axis=1) == 0))
        if encoder:  # among many categories, a missing one is zeros
            block = to_dense(encoder.sum_by_column(block)[0])
            block[(block == 0) & is_categorical] = np.nan
        missing_counts += (block != block).sum(axis=0)  # true for NaN
    return missing_counts, empty_row_count


def _summarize_dataset(dataset: Any) -> dict[str, Any]:
    import numpy as np
    from scipy import sparse

    from ..data.targets import as_labels, binarize_labels, count_labels, sum_rows

    schema = dataset.schema
    names = schema.features or dataset.feature_names
    missing_counts, empty_row_count = _count_missing_values(dataset)
    summary = {
        "rows": dataset.X.shape[0],
        "features": schema.n_features,
        "storage": "sparse" if sparse.issparse(dataset.X) else "dense",
        "id_column": schema.id_column,
        "groups": None if dataset.groups is None else len(set(dataset.groups) - {None}),
        "text_columns": schema.text,
        "categorical_columns": list(schema.categories),
        "date_columns": list(schema.dates),
        "unused_columns": dataset.unused_columns,
        "missing_values": int(missing_counts.sum()),
        "features_with_gaps": [names[column] for column in np.flatnonzero(missing_counts)],
        "rows_without_features": empty_row_count,
    }
    summary |= {f"ids_{kind}": names for kind, names in dataset.unmatched.items()}
    if dataset.Y is None:
        return summary
    labels = binarize_labels(as_labels(dataset.Y, allow_soft_targets=True))
    counts = count_labels(labels)[0].astype(int)
    labels_per_row = sum_rows(labels, labels.data == 1)
    return summary | {
        "labels": labels.shape[1],
        "labels_per_row": float(labels_per_row.mean()),
        "most_labels_in_a_row": int(labels_per_row.max()),
        "rows_without_labels": int(np.count_nonzero(np.diff(labels.indptr) == 0)),
        "unknown_labels": int(np.isnan(labels.data).sum()),
        "hierarchy_edges": len(dataset.hierarchy),
        "rare_labels": [dataset.label_names[i] for i in np.flatnonzero(counts < RARE_THRESHOLD)],
        "label_counts": dict(zip(dataset.label_names, counts.tolist(), strict=True)),
    }


def _abbreviate_value(value: Any) -> Any:
    if not isinstance(value, dict | list):
        return "none" if value is None else value
    ellipsis = ", ..." if len(value) > 5 else ""
    if isinstance(value, list):
        return f"{len(value):,}: {', '.join(value[:5])}{ellipsis}" if value else "none"
    return ", ".join(f"{name} ({n:,})" for name, n in Counter(value).most_common(5)) + ellipsis


@click.command(cls=options.Command)
@data_options.data_argument
@options.as_json
@data_options.reader_options
def inspect(data: Path, as_json: bool, **reader_kwargs: Any) -> None:
    """Summarize a data file: shape, labels, empty rows and missing values."""
    summary = _summarize_dataset(data_options.load_dataset(data, reader_kwargs))
    if as_json:
        print_json(summary)
    else:
        titles = (ROW_TITLES.get(key, key.replace("_", " ")) for key in summary)
        print_table(None, zip(titles, map(_abbreviate_value, summary.values()), strict=True))
