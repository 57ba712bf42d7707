"""The label decoder. Every form becomes a matrix of values, or a list of tags for each row."""

import contextlib
import re
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from ...data.hierarchy import check_edges, index_edges, propagate_labels
from ...data.matrices import locate_entry
from ..base import FileTable, Options, TypedColumns, convert_to_vectors, pa, pc, warn_similar_names
from ..roles import CHECK_MARKS, LabelColumns
from .matrix import ParsedLabels
from .tag_cells import SCORE_SEPARATOR, TagLists, read_tag_lists
from .values import LABEL_VALUES, check_scores, decode_values


def decode_labels(table: FileTable, columns: LabelColumns, options: Options) -> ParsedLabels | None:
    if not columns.names:
        matrix = table.declared.label_matrix
        return (
            ParsedLabels.from_matrix(table.path, *matrix)
            if matrix and options.labels is not False
            else None
        )
    if not columns.has_tags:
        typed = TypedColumns(table, columns.names, options)
        expected = f"{LABEL_VALUES}. If the column has tags, pass it as tags=... (--tags)"
        values = typed.get_numbers(list(range(len(typed.names))), expected, CHECK_MARKS)
        return decode_values(table, values, typed.names, options)
    name, *others = columns.names
    like, class_names = options.like, table.declared.class_names.get(name)
    tag_lists, separator = read_tag_lists(table, columns.names, options)
    vectors = None if others or (like and like.tag_column) else _convert_to_multi_hot(tag_lists[0])
    # Where 0 and 1 are tags, only a list with an element for every label is multi-hot.
    numbered = class_names or (
        like.label_names if like and "1" in (like.label_names or ()) else None
    )
    if vectors is not None and (not numbered or vectors.shape[1] == len(numbered)):
        names = class_names or [f"{name}[{i}]" for i in range(vectors.shape[1])]
        return decode_values(table, vectors, names, options)
    selector = options.tags or options.labels
    tag_column = selector if others and isinstance(selector, str) else ",".join(columns.names)
    fields = {
        "tag_column": tag_column,
        "separator": separator,
        "missing_labels": options.missing_labels,
    }
    labels = _encode_tags(table, tag_lists, fields)
    labels.is_unknown[:] &= options.label_meaning != "negative"
    if columns.names == table.declared.labels and (nodes := table.declared.hierarchy_nodes):
        # This file's hierarchy applies, since it may have nodes that the training file lacked.
        labels = _order_tags(table, labels, nodes, nodes, "root")
        edges = check_edges(index_edges(table.declared.hierarchy, nodes), len(nodes), nodes)
        return replace(labels, Y=propagate_labels(labels.Y, edges))
    if class_names and not (like and set(class_names).isdisjoint(like.label_names or ())):
        # Hugging Face writes -1 for an unlabelled row.
        is_unknown = labels.is_unknown | (labels.Y @ np.equal(labels.names, "-1"))
        codes = list(map(str, range(len(class_names))))
        return replace(_order_tags(table, labels, codes, class_names, "-1"), is_unknown=is_unknown)
    labels = check_scores(table, _apply_answers(table, columns, labels), options)
    warn_similar_names(
        table.path, [tag for tag in labels.names if not (like or SCORE_SEPARATOR in tag)], "tags"
    )
    return labels


def _convert_to_multi_hot(tag_lists: TagLists) -> Any:
    """Return lists of one length as a matrix if all their values are between -1 and 1, or None."""
    lists, rows = tag_lists
    with contextlib.suppress(pa.ArrowException):
        if "string" in str(lists.type):
            # The first tags rule out most columns, for which the cast would be slow.
            pc.utf8_trim_whitespace(lists[:20].flatten()).cast(pa.float64())
            lists = type(lists).from_arrays(
                lists.offsets,
                pc.utf8_trim_whitespace(lists.values).cast(pa.float64()),
                mask=lists.is_null(),
            )
        vectors = convert_to_vectors(lists)
        if vectors is not None and vectors.shape[1] > 1 and not (np.abs(vectors) > 1).any():
            return vectors[rows]
    return None


def sort_tags(tags: Collection[str]) -> list[str]:
    """By value, if all are integers."""
    are_integers = all(re.fullmatch(r"-?[0-9]{1,18}", tag) for tag in tags)
    return sorted(sorted(tags), key=int if are_integers else None)


def _encode_tags(
    table: FileTable, tag_lists: list[TagLists], schema_fields: dict[str, Any]
) -> ParsedLabels:
    """A row has the tags of all the columns."""
    lists = pa.chunked_array(lists.cast(pa.large_list(pa.large_string())) for lists, _ in tag_lists)
    encoded = pc.list_flatten(lists).fill_null("").dictionary_encode().combine_chunks()
    tags = [tag.replace("\xa0", " ").strip() for tag in encoded.dictionary.to_pylist()]
    names = sort_tags(set(tags) - {"", "?"})
    index_by_name = {name: index for index, name in enumerate(names)}
    columns = np.array([index_by_name.get(tag, len(names)) for tag in tags], np.int32)[
        encoded.indices.to_numpy()
    ]
    indptr = np.append(0, pc.list_value_length(lists).fill_null(0).to_numpy().cumsum())
    Y = sparse.csr_array(
        (np.ones(len(columns), bool), columns, indptr), (len(lists), len(names) + 1)
    )
    Y.sum_duplicates()
    starts = np.cumsum([0, *(len(lists) for lists, _ in tag_lists)])
    rows = np.concatenate(
        [start + rows for start, (_, rows) in zip(starts, tag_lists, strict=False)]
    )
    labels = ParsedLabels(
        table.path, Y[:, :-1], names, lists.is_null().to_numpy(), schema_fields=schema_fields
    ).take_rows(rows)
    return (
        labels.merge_rows(np.arange(len(rows)) % table.row_count, table.row_count)
        if tag_lists[1:]
        else labels
    )


def _apply_answers(table: FileTable, columns: LabelColumns, labels: ParsedLabels) -> ParsedLabels:
    """Prodigy's answer is the score of a record's `label`. Other tags count only if accepted."""
    if not columns.answers:
        return labels
    answers = pc.utf8_lower(table.get_cells(columns.answers)).to_numpy()
    scores = (
        {"accept": f"{SCORE_SEPARATOR}1", "reject": f"{SCORE_SEPARATOR}0"}
        if columns.names[0].casefold() == "label"
        else {"accept": ""}
    )
    Y = sparse.hstack(
        [sparse.diags_array(answers == answer, dtype=bool) @ labels.Y for answer in scores], "csr"
    )
    names = [tag + score for score in scores.values() for tag in labels.names]
    used = np.unique(Y.indices)
    return replace(
        labels,
        Y=Y[:, used],
        names=[names[i] for i in used],
        is_unknown=labels.is_unknown | ~np.isin(answers, list(scores)),
    )


def _order_tags(
    table: FileTable, labels: ParsedLabels, tags: list[str], names: list[str], ignored_tag: str
) -> ParsedLabels:
    """Return a column for each of the declared `tags`, under its name in `names`."""
    index_by_tag = {ignored_tag: -1} | {tag: index for index, tag in enumerate(tags)}
    targets = [index_by_tag.get(tag, -2) for tag in labels.names]
    if (is_undeclared := np.equal(targets, -2)[labels.Y.indices]).any():
        row, column = locate_entry(labels.Y, int(is_undeclared.argmax()))
        raise table.make_error(
            f"the label {labels.names[column]!r} is missing from the hierarchy or class names",
            row,
        )
    return labels.map_columns(targets, names)
