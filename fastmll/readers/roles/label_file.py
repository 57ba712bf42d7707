"""The roles in a label file, and the columns on which it is joined to the feature file."""

from ..base import FileTable, Options, list_columns, pc, select_column, select_columns
from .assignment import Roles
from .identifiers import MIN_DISTINCT_FRACTION, get_edge_columns, has_id_name, is_row_counter
from .label_columns import (
    LabelColumns,
    classify_columns,
    find_label_columns,
    is_single_label,
)


def _list_key_candidates(table: FileTable, options: Options) -> list[str]:
    """Return the columns that are not labels by their values, the options or the format."""
    excluded = {
        *table.declared.labels,
        *table.declared.text,
        *select_columns(table, options.ignore, "ignore"),
        *select_columns(table, options.tags, "tags"),
        select_column(table, options.groups, "groups"),
    }
    names = [
        name
        for name in table.names
        if name not in excluded and (len(table.names) > 1 or table.has_matrix)
    ]
    return [
        name
        for name in get_edge_columns(names)
        if has_id_name(table, name) or not is_single_label(table, name)
    ]


def match_keys(
    features: FileTable, id_column: str | None, table: FileTable, options: Options
) -> tuple[str, str] | None:
    """Return the feature file's column and the label file's column that identify the same rows.

    A column that matches most rows is preferred. Among those, any key is preferred to row numbers,
    and a shared column of unique values to the best match for `id_column`.
    """
    ranks, names = {}, _list_key_candidates(table, options)
    for name in names:
        shared = features.find_column(name)
        is_shared = shared is not None and (
            shared == id_column
            or (options.ids is None and features.get_distinct_fraction(shared) == 1)
        )
        # Integer classes would match integer IDs by chance.
        could_match = (
            is_shared
            or name == table.names[0]
            or has_id_name(table, name)
            or table.get_numbers(name) is None
        )
        if could_match and (column := shared if is_shared else id_column) is not None:
            keys = table.get_cells(name).unique()
            if count := pc.is_in(
                keys.filter(pc.not_equal(keys, "")), features.get_cells(column)
            ).true_count:
                is_positional = is_row_counter(features, column) and is_row_counter(table, name)
                is_majority = 2 * count >= min(len(keys), features.row_count)
                ranks[column, name] = is_majority, not is_positional, is_shared, count
    best = max(ranks, key=ranks.__getitem__, default=None)
    for name in names if best and not ranks[best][1] and options.ids is None else ():
        if (
            (shared := features.find_column(name))
            and table.get_distinct_fraction(name) > MIN_DISTINCT_FRACTION
            and not is_row_counter(table, name)
            and table.get_cells(name) != features.get_cells(shared)
        ):
            raise table.make_error(
                f"both files have row numbers, but their column {name!r} differs on equal "
                "row numbers. Specify the column to join on with ids=... (--ids)."
            )
    return best


def assign_label_file_roles(
    table: FileTable, features: FileTable, key: str | None, options: Options
) -> Roles:
    """By default, all the columns that have no other role are labels."""
    groups = select_column(table, options.groups, "groups")
    labels = find_label_columns(table, options)
    if not (labels.has_tags or options.like):
        labels = LabelColumns([])  # a wide table may have a label that is named "label"
    if key is None:
        candidates = [
            name
            for name in _list_key_candidates(table, options)
            if name not in labels.names
            and (name.casefold() != "text" or features.find_column(name))
            and (
                has_id_name(table, name)
                or name == table.names[0]
                or features.find_column(name)
                or (labels.names and table.get_distinct_fraction(name) == 1)
            )
        ]
        key = table.find_column(options.ids) or min(
            candidates,
            key=lambda name: (is_row_counter(table, name), not has_id_name(table, name)),
            default=None,
        )
    if not (labels.names or table.has_matrix):
        excluded = {key, groups, *select_columns(table, options.ignore, "ignore")}
        names = [
            name
            for name in table.names
            if name not in excluded
            and not (has_id_name(table, name) and is_row_counter(table, name))
        ]
        labels = classify_columns(table, names, options)
        if not names or (labels.has_tags and names[1:]):
            raise table.make_error(
                "cannot infer the tag column. Specify it with tags=... (--tags), or the ID column "
                f"with ids=... (--ids). {list_columns(table)}"
            )
    return Roles([], [], labels, key, groups, [])
