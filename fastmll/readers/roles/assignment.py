"""The roles in a file with features."""

from itertools import filterfalse
from typing import Any, NamedTuple

from ..base import (
    FileTable,
    Options,
    find_source_columns,
    format_names,
    list_columns,
    list_selectors,
    match_selection,
    select_column,
    select_columns,
    warn,
)
from .identifiers import find_identifiers
from .label_columns import (
    LabelColumns,
    find_default_columns,
    find_label_columns,
)


class Roles(NamedTuple):
    features: list[str]  # in a later file, one for each of the schema's
    text: list[str]  # among the features of a training file
    labels: LabelColumns
    ids: str | None
    groups: str | None
    unused: list[str]


def assign_roles(table: FileTable, options: Options, key: str | None = None) -> Roles:
    """`key` is the column on which a label file was joined."""
    like, labels = options.like, find_label_columns(table, options)
    if not (
        labels.names or like or options.labels is False or table.declared.text or table.has_matrix
    ):
        raise table.make_error(
            "cannot infer the label columns. Specify labels=... (--labels): names, a glob pattern "
            "such as 'Class*', a tag column, a count (negative for the last columns) or a Mulan "
            "XML file. If the file is not a table, specify format=... (--format). "
            f"{list_columns(table)}"
        )
    text = _find_text_columns(table, options)
    ids = _find_named_ids(table, options) if key is None or key in text else key
    groups = select_column(table, options.groups, "groups") or table.find_column(
        table.declared.groups or (like and like.group_column)
    )
    # Labels that are not read are still neither features nor IDs, unless they are named as such.
    unread = {*find_default_columns(table), table.find_column(like and like.tag_column)}
    label_names = labels.names or unread - (set() if like else _find_named_features(table, options))
    excluded = {
        *label_names,
        ids,
        groups,
        labels.answers,
        *select_columns(table, options.ignore, "ignore"),
    }
    if options.text and not like and (conflicts := sorted(set(text) & set(labels.names))):
        raise table.make_error(
            f"the column {conflicts[0]!r} cannot be both a text feature and a label. A number in "
            "labels=... (--labels) is a count of columns; tags=... (--tags) takes a name."
        )
    candidates = list(filterfalse(excluded.__contains__, table.names))
    if table.has_matrix or (like and like.features):
        features, text = [] if table.has_matrix else _match_features(table, options, text), []
        others = list(filterfalse(set(features).__contains__, candidates))
        id_column, _ = find_identifiers(
            table.first_rows,
            others,
            requires_name=table.has_matrix or bool(like and like.text),
        )
    else:
        text = [name for name in text if name not in excluded and not like]
        features, id_column = _select_features(table, options, candidates, text, ids is None)
    ids = id_column if ids is None else ids
    unused = list(filterfalse({*features, ids}.__contains__, candidates))
    if text and unused and not options.features:
        warn(
            table.path,
            "beside the text, only the columns in features=... (--features) are features. "
            f"Unused: {format_names(unused)}",
        )
    return Roles(features, text, labels, ids, groups, unused)


def find_id_column(table: FileTable, options: Options) -> str | None:
    """Return the column that a label file's IDs may match, before the other roles are assigned."""
    if (name := _find_named_ids(table, options)) is not None:
        return name
    excluded = {
        *_find_text_columns(table, options),
        *match_selection(table, options.ignore),
        *table.declared.labels,
    }
    return find_identifiers(
        table, list(filterfalse(excluded.__contains__, table.names)), requires_name=table.has_matrix
    )[0]


def _find_named_ids(table: FileTable, options: Options) -> str | None:
    if options.ids is not None and not (table.has_matrix and options.labels is not None):
        return select_column(table, options.ids, "ids")
    return table.find_column(options.ids or (options.like and options.like.id_column))


def _find_text_columns(table: FileTable, options: Options) -> list[str]:
    """A column named `text` is not text if it has only numbers, such as the counts of that word."""
    names = select_columns(table, options.text, "text") or table.declared.text
    if not names and (name := table.find_column("text")) and name not in table.declared.categories:
        names = (
            [name]
            if (values := table.get_numbers(name)) is None or (values != values).all()
            else []
        )
    return list(filterfalse(match_selection(table, options.categorical).__contains__, names))


def _find_named_features(table: FileTable, options: Options) -> set[Any]:
    """Return the columns that are features whatever they hold, unlike those of a pattern."""
    selectors = ",".join(map(str, list_selectors(options.features))).split(",")
    return {
        *select_columns(table, options.categorical, "categorical"),
        *select_columns(table, options.numeric, "numeric"),
        *map(table.find_column, filter(None, selectors)),
    }


def _select_features(
    table: FileTable, options: Options, candidates: list[str], text: list[str], needs_ids: bool
) -> tuple[list[str], str | None]:
    """Return a training file's features, and its inferred ID column."""
    named = _find_named_features(table, options).union(text)
    selected: set[Any] = set(
        select_columns(table, options.features, "features")
        if text or options.features
        else candidates
    )
    unnamed = list(filterfalse(named.__contains__, candidates))
    id_column, identifiers = find_identifiers(table, unnamed, selected.intersection(candidates))
    selected = (selected | named) - {*identifiers, id_column if needs_ids else None}
    if not (features := list(filter(selected.__contains__, candidates))):
        raise table.make_error("no feature columns remain")
    return features, id_column


def _match_features(table: FileTable, options: Options, text: list[str]) -> list[str]:
    """Return a later file's column for each training feature."""
    assert options.like
    sources = find_source_columns(table, names := options.like.features or [])
    if sources == [None] and options.like.text and len(text) == 1:
        return text  # a model with one text column accepts it under any name
    if missing := [name for name, source in zip(names, sources, strict=True) if source is None]:
        message = f"missing {len(missing)} of the training file's feature columns: {missing[:5]}"
        if len(missing) == len(names) or not table.declared.has_optional_fields:
            raise table.make_error(message)
        warn(table.path, f"{message}. They are read as missing values.")
    return [name if source is None else source for name, source in zip(names, sources, strict=True)]
