"""Which columns hold the labels, and whether they list tags or are one label each."""

from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from ...data.encoding import TRUTHS, is_missing
from ..base import (
    LABEL_COLUMN_NAMES,
    FileTable,
    Options,
    count_columns,
    find_source_columns,
    is_text,
    match_columns,
    match_selection,
    pa,
    select_columns,
)

CHECK_MARKS = frozenset("xX✓✔")  # which annotators type for a positive label


class LabelColumns(NamedTuple):
    names: list[str]
    has_tags: bool = False
    answers: str | None = None  # Prodigy's column that accepts or rejects each record


def is_single_label(table: FileTable, name: str) -> bool:
    """Whether a column has only booleans and fractions, rather than tags or classes."""
    if name in table.declared.class_names or pa.types.is_nested(table.get_array(name).type):
        return False
    if (values := table.get_numbers(name)) is not None:
        return not ((np.abs(values) > 1).any() or np.isnan(values).all())
    is_worded = table.declared.hierarchy_nodes or any(map(is_text, table.get_head(name)))
    return not is_worded and all(
        level.lower() in TRUTHS or is_missing(level) for level in table.get_strings(name).levels
    )


def classify_columns(table: FileTable, names: list[str], options: Options) -> LabelColumns:
    """Several columns list tags if most of their first cells are words."""
    if len(names) == 1:
        return LabelColumns(
            names, options.has_exclusive_classes or not is_single_label(table, names[0])
        )
    cells = [
        cell for name in names[:20] for cell in table.get_head(name) if not is_missing(str(cell))
    ]
    word_count = sum(is_text(cell) and cell.strip() not in CHECK_MARKS for cell in cells)
    return LabelColumns(names, 2 * word_count > len(cells))


def find_default_columns(table: FileTable) -> list[str]:
    """Return the label columns that the format declares, or the only one with a default name."""
    default_names = LABEL_COLUMN_NAMES + ("accept",) * bool(table.find_column("answer"))
    names = list(filter(None, map(table.find_column, default_names)))
    return table.declared.labels or names * (len(names) == 1)


def find_label_columns(table: FileTable, options: Options) -> LabelColumns:
    columns, name = _select_label_columns(table, options), table.find_column("answer")
    is_prodigy = (
        name and columns.has_tags and columns.names[0].casefold() in ("label", "accept", "cats")
    )
    if not (name and is_prodigy) or name in match_selection(table, options.ignore):
        return columns
    answers = {level.lower() for level in table.get_strings(name).levels} - {""}
    return columns._replace(
        answers=name if answers and answers <= {"accept", "reject", "ignore"} else None
    )


def _select_label_columns(table: FileTable, options: Options) -> LabelColumns:
    """The options take precedence over the training data's columns, and those over the defaults."""
    if options.tags is not None:
        return LabelColumns(select_columns(table, options.tags, "tags"), True)
    if options.labels is False:
        return LabelColumns([])
    selection: Any = None if options.label_xml else options.labels
    is_count = isinstance(selection, Integral)
    names = (
        count_columns(table, int(selection))
        if is_count
        else select_columns(table, selection, "labels")
    )
    columns = classify_columns(table, names or find_default_columns(table), options)
    if not (like := options.like) or (names and columns.has_tags) or table.has_matrix:
        return columns
    if like.tag_column and (tag_names := match_columns(table, like.tag_column)):
        return LabelColumns(names or tag_names, True)
    label_names = like.label_names or []
    if like.ontology:  # the columns lack the ancestors that became labels
        terms = {*like.ontology.terms, *like.ontology.aliases, *label_names}
        term_names = [name for name in table.names if name in terms]
        return LabelColumns(term_names) if term_names and not names else columns
    sources = find_source_columns(table, label_names)
    missing = [name for name, source in zip(label_names, sources, strict=True) if source is None]
    if (
        len(missing) == len(sources)
        or (missing and (columns.has_tags or like.tag_column))
        or (names and not like.features)
    ):
        return columns
    if missing:
        raise table.make_error(
            f"missing {len(missing)} of the training file's label columns: {missing[:5]}"
        )
    names = list(dict.fromkeys([*filter(None, sources), *names]))
    return LabelColumns(names, len(names) < len(sources))  # then a list column holds them all
