"""Labels from a second file, joined to the feature rows by ID or else by position."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ...data.dataset import Dataset
from ..base import (
    FileTable,
    Options,
    format_names,
    list_selectors,
    match_columns,
    match_selection,
    warn,
)
from ..formats import parse_file
from ..roles import (
    assign_label_file_roles,
    assign_roles,
    build_dataset,
    find_id_column,
    get_groups,
    match_keys,
)
from .decoding import decode_labels
from .matrix import ParsedLabels

# The options that describe only the feature file.
_LAYOUT_OPTIONS: dict[str, Any] = dict.fromkeys(
    ["labels", "text", "format", "delimiter", "header", "footer", "sheet"]
)
_MISMATCHES = {
    "without_labels": "feature rows have no label row, so their labels are unknown",
    "without_features": "IDs have no feature row and are ignored",
    "repeated": "IDs have multiple feature rows, which get the same labels",
}


def read_joined_dataset(features: FileTable, options: Options) -> tuple[Dataset, ParsedLabels]:
    """Return the features, and a row of the label file `options.labels` for each of their rows."""
    id_column = find_id_column(features, options)
    feature_ids = set(() if id_column is None else features.get_cells(id_column).to_pylist()) - {""}
    label_options = replace(options, **_LAYOUT_OPTIONS, feature_ids=feature_ids)
    table = parse_file(Path(options.labels), label_options)
    # A column that an option names belongs to the file that has it.
    selectors = [
        s
        for s in list_selectors(options.ignore)
        if match_columns(table, s) or not match_columns(features, s)
    ]
    group_column = features.find_column(options.groups)
    label_options = replace(
        label_options, ignore=selectors, groups=None if group_column else options.groups
    )
    column, key = match_keys(features, id_column, table, label_options) or (None, None)
    roles = assign_label_file_roles(table, features, key, label_options)
    # Columns of the same names in the feature file would leak the labels.
    ignored = match_selection(features, options.ignore).union(
        filter(None, map(features.find_column, roles.labels.names if options.has_header else ()))
    )
    options = replace(options, labels=False, tags=None, ignore=ignored, groups=group_column)
    dataset = build_dataset(features, assign_roles(features, options, column), options)
    labels, groups = (
        decode_labels(table, roles.labels, label_options),
        get_groups(table, roles.groups),
    )
    assert labels
    if column is None or key is None:
        dataset = replace(dataset, groups=dataset.groups if groups is None else groups)
        return _join_by_position(dataset, features, table, roles.ids, labels)
    rows, targets, unmatched = _match_rows(
        table, key, features.get_cells(column).to_numpy(), labels.is_listed
    )
    if groups is not None:
        group_by_target = np.full(len(groups) + 1, None)
        group_by_target[targets] = groups
        dataset = replace(dataset, groups=group_by_target[rows])
    return replace(dataset, unmatched=unmatched), labels.merge_rows(
        targets, len(targets) + 1
    ).take_rows(rows)


def _join_by_position(
    dataset: Dataset, features: FileTable, table: FileTable, key: str | None, labels: ParsedLabels
) -> tuple[Dataset, ParsedLabels]:
    """The label file's IDs must be its own row numbers, unless the features are a bare matrix."""
    keys = [] if key is None else table.get_cells(key).to_pylist()
    is_numbering = any(keys == list(map(str, range(start, start + len(keys)))) for start in (0, 1))
    if features.names and (not is_numbering or features.find_column(key) is not None):
        examples = "none" if dataset.ids is None else format_names(dataset.ids[:3])
        raise table.make_error(
            f"no label ID (such as {format_names(keys[:3])}, in the column {key!r}) matches a "
            f"feature ID (such as {examples}). Specify the feature file's ID column with ids=... "
            "(--ids). To join by position, pass the label file's as ignore=... (--ignore)."
        )
    if table.row_count != features.row_count:
        raise table.make_error(
            f"row count mismatch: {table.row_count:,} label rows and {features.row_count:,} "
            "feature rows. Rows are joined by ID only if both files have IDs."
        )
    if dataset.ids is None and keys:
        dataset = replace(dataset, ids=np.array(keys, object))
        labels.schema_fields["id_column"] = key
    return dataset, labels


def _match_rows(
    table: FileTable, key: str, ids: Any, allows_duplicates: bool
) -> tuple[Any, Any, dict[str, list[str]]]:
    """Number the label file's distinct IDs. Return the number for each of `ids` and of its rows."""
    keys = table.get_strings(key)
    levels = np.array(keys.levels, object)
    if not allows_duplicates and len(
        duplicates := levels[(keys.count_levels() > 1) & (levels != "")]
    ):
        raise table.make_error(
            f"{len(duplicates):,} IDs have multiple label rows: {format_names(duplicates)}"
        )
    code_by_id = {level: code for code, level in enumerate(keys.levels) if level}
    codes = np.array([code_by_id.get(row_id, len(levels)) for row_id in ids.tolist()], np.int64)
    counts = np.bincount(codes, minlength=len(levels) + 1)[:-1]
    mismatches = ids[codes == len(levels)], levels[counts == 0], levels[counts > 1]
    unmatched = {
        kind: names.tolist()
        for kind, names in zip(_MISMATCHES, mismatches, strict=True)
        if len(names)
    }
    for kind, names in unmatched.items():
        warn(table.path, f"{len(names):,} {_MISMATCHES[kind]}: {format_names(names)}")
    return codes, keys.codes, unmatched
