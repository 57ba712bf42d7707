"""Tables with one row for each pair of a sample and a tag."""

from dataclasses import replace

import numpy as np

from ...data.dataset import Dataset
from ..base import FileTable, Options, pc, pd, warn
from ..roles import Roles, is_row_counter
from .matrix import ParsedLabels

MIN_CONFLICT_FRACTION = 0.01  # of the rows; fewer are label noise, which merging would not repair
SAMPLE_ROWS = 1000  # of which some have a duplicate if that many rows do


def _has_duplicates(table: FileTable, name: str) -> bool:
    """Check a sample of rows against all of them, which is ten times as fast as hashing all."""
    texts = table.get_texts(name)
    sample = texts.take(np.arange(0, len(texts), len(texts) // SAMPLE_ROWS + 1))
    return pc.sum(pc.is_in(texts, sample)).as_py() > len(sample.unique())


def merge_samples(
    table: FileTable, roles: Roles, dataset: Dataset, labels: ParsedLabels | None, options: Options
) -> tuple[Dataset, ParsedLabels | None]:
    """Merge the rows that have the same features, and either text or the same ID."""
    default = (
        (options.like and options.like.long_format)
        if not roles.labels.answers
        else roles.labels.names[0].casefold() == "label"
    )
    is_long = default if options.long_format is None else options.long_format
    if (
        is_long is False
        or not (labels and labels.is_listed and roles.features)
        or (not is_long and np.diff(labels.Y.indptr).max() > 1)
    ):
        return dataset, labels
    labels.schema_fields["long_format"] = False
    text = [
        column
        for column, name in zip(roles.features, dataset.feature_names, strict=False)
        if dataset.schema and name in dataset.schema.text
    ]
    # Beside text, row numbers do not distinguish samples, nor does any ID if the format is known.
    uses_ids = roles.ids is not None and not (
        text and (is_long or is_row_counter(table, roles.ids))
    )
    columns = list(dict.fromkeys([str(roles.ids)] * uses_ids + roles.features))
    is_possible = (uses_ids or text) and not (options.has_exclusive_classes or roles.groups)
    if not (is_long or (is_possible and all(_has_duplicates(table, name) for name in columns))):
        return dataset, labels
    keys = pd.DataFrame({name: table.get_texts(name).to_pandas() for name in columns})
    # Each row with an empty text or ID is a sample of its own.
    empty_rows = np.arange(1, len(keys) + 1) * keys[text or columns[:1]].eq("").all(axis=1)
    _, rows, targets = np.unique(
        keys.groupby([*columns, empty_rows], sort=False).ngroup(), True, True
    )
    merged = labels.merge_rows(targets, len(rows))
    conflict_count = merged.Y.nnz - np.count_nonzero(np.diff(merged.Y.indptr))
    if not is_long and conflict_count >= MIN_CONFLICT_FRACTION * table.row_count:
        is_long = conflict_count > labels.Y.nnz - merged.Y.nnz  # the repetitions of the same tag
        advice = (
            "They are merged. To keep them apart, pass long_format=False (--no-long-format)."
            if is_long
            else "To merge them, pass long_format=True (--long-format)."
        )
        warn(table.path, f"{conflict_count:,} rows repeat a sample with another tag. {advice}")
    if not is_long:
        return dataset, labels
    merged.schema_fields["long_format"] = True
    X = dataset.X.iloc[rows].reset_index(drop=True) if text else dataset.X[rows]
    vectors = {
        name: value[rows]
        for name in ("ids", "groups", "sample_weight")
        if (value := getattr(dataset, name)) is not None
    }
    return replace(dataset, X=X, **vectors), merged
