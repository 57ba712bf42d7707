"""Labels with a value: 0/1 columns, multi-hot lists, and tags with a score."""

import re
from dataclasses import replace
from itertools import takewhile
from typing import Any

import numpy as np

from ...data.matrices import Matrix, get_entry_rows, locate_entry, replace_values, to_csr
from ..base import DataError, FileTable, Options, warn
from .matrix import ParsedLabels
from .tag_cells import SCORE_SEPARATOR

LABEL_VALUES = "a label: 0 or 1, true or false, yes or no, or a fraction between 0 and 1"
MIN_POSITIVE_COUNT = 5  # from which a label with empty cells and no 0 is ambiguous
MAX_PARTIAL_ELEMENTS = 1 << 26  # since each unknown label is stored
_ADVICE = "Specify its meaning with missing_labels='negative' or 'unknown' (--missing-labels)."
_NAME_AND_VALUE = re.compile(r"(.{0,200}[^\s]) ?[-:=] ?(\d)")
_VALID_SCORE = re.compile(r"1(\.0)?|0(\.\d+)?|[\d.]+e-\d+|nan|ND")


def decode_values(
    table: FileTable, values: Matrix, names: list[str], options: Options
) -> ParsedLabels:
    """An empty cell is unknown. If no cell is 0, then -1, or else an empty cell, is negative."""
    Y, meaning = to_csr(values), options.label_meaning
    is_empty, is_minus_one = np.isnan(Y.data), Y.data == -1

    def reject_entries(mask: np.ndarray, template: str) -> None:
        if mask.any():
            row, column = locate_entry(Y, entry := int(mask.argmax()))
            raise table.make_error(template.format(value=Y.data[entry], name=names[column]), row)

    is_invalid = (Y.data > 1) | ((Y.data < 0) & ~is_minus_one)
    reject_entries(is_invalid, "{value:g} in the column {name!r} is not " + LABEL_VALUES)
    if not meaning and np.count_nonzero(Y.data) < Y.shape[0] * Y.shape[1]:
        reject_entries(
            is_minus_one, "-1 in the column {name!r} could be negative or unknown. " + _ADVICE
        )
    if not meaning and is_empty.any() and not is_empty.all():
        counts = np.bincount(Y.indices[is_empty | (Y.data == 1)], minlength=len(names))
        if (has_no_zero := counts == Y.shape[0]).all() and not options.like:
            meaning = "negative"
            warn(table.path, "no label is 0, so the empty label cells are read as negative")
        else:
            is_ambiguous = (
                has_no_zero.all()
                or (has_no_zero & _find_sparse_positives(Y) & (not options.like))[Y.indices]
            )
            reject_entries(
                is_empty & is_ambiguous, "the label {name!r} has empty cells but no 0. " + _ADVICE
            )
    data = np.where(is_minus_one, np.nan if meaning == "unknown" else 0, Y.data)
    if meaning == "negative" and not is_empty.all():
        data[is_empty] = 0
    return ParsedLabels.from_matrix(
        table.path, replace_values(Y, data), names, missing_labels=meaning
    )


def _find_sparse_positives(Y: Any) -> np.ndarray:
    """Return which labels have several positives, and an empty cell in a row with other labels."""
    rows, is_empty = get_entry_rows(Y), np.isnan(Y.data)
    is_blank = is_empty & (np.bincount(rows, is_empty)[rows] < Y.shape[1])
    positive_counts, blank_counts = (
        np.bincount(Y.indices, mask, Y.shape[1]) for mask in (Y.data == 1, is_blank)
    )
    return (positive_counts >= MIN_POSITIVE_COUNT) & (blank_counts > 0)


def check_scores(table: FileTable, labels: ParsedLabels, options: Options) -> ParsedLabels:
    """Validate the tags' scores. `water-1;food-0` has scores if every row lists every name."""
    pairs = [
        match.groups()
        for match in takewhile(bool, map(_NAME_AND_VALUE.fullmatch, labels.names))
        if match
    ]
    names, values = {name for name, _ in pairs}, {value for _, value in pairs}
    if like := options.like:
        has_scores = bool(names.intersection(like.label_names or ()))
    else:
        is_complete = (np.diff(labels.Y.indptr)[~labels.is_unknown] == len(names)).all()
        has_scores = is_complete and len(names) > 1 and {"0", "1"} <= values <= {"0", "1", "2"}
    if has_scores and len(pairs) == len(labels.names):
        labels = replace(labels, names=list(map(SCORE_SEPARATOR.join, pairs)))
    for column, tag in enumerate(labels.names):
        name, _, score = tag.partition(SCORE_SEPARATOR)
        if score and not (
            _VALID_SCORE.fullmatch(score) or (score in ("-1.0", "2") and options.label_meaning)
        ):
            row, _ = locate_entry(labels.Y, int((labels.Y.indices == column).argmax()))
            advice = f" {_ADVICE}" if score in ("-1.0", "2") else ""
            raise table.make_error(
                f"the value {score} of {name!r} is not {LABEL_VALUES}.{advice}", row
            )
    return labels


def apply_scores(labels: ParsedLabels, options: Options) -> ParsedLabels:
    """Make a label of each scored tag. One that a row omits is unknown, unless no score is 0."""
    if not (labels.is_listed and any(SCORE_SEPARATOR in name for name in labels.names)):
        return labels
    tags, _, texts = zip(*(name.partition(SCORE_SEPARATOR) for name in labels.names), strict=True)
    names, targets = np.unique(np.array(tags, object), return_inverse=True)
    scores = np.array([float(text or 1) for text in texts])
    meaning = options.label_meaning or ("unknown" if (scores == 0).any() else "negative")
    values, fields = scores[labels.Y.indices], labels.schema_fields | {"missing_labels": meaning}
    is_valid = (values >= 0) & (values <= 1)
    if meaning == "negative":
        labels = replace(
            labels, Y=replace_values(labels.Y, np.where(is_valid, values, 0)), schema_fields=fields
        )
        return labels.map_columns(targets.tolist(), names.tolist())
    if labels.Y.shape[0] * len(names) > max(MAX_PARTIAL_ELEMENTS, 4 * len(values)):
        raise DataError(
            labels.path,
            f"the labels that the rows omit exceed the limit of {MAX_PARTIAL_ELEMENTS:,} unknown "
            "values. If they are negative, pass missing_labels='negative' (--missing-labels).",
        )
    matrix = np.full((labels.Y.shape[0], len(names)), np.nan)
    np.fmax.at(
        matrix,
        (get_entry_rows(labels.Y), targets[labels.Y.indices]),
        np.where(is_valid, values, np.nan),
    )
    return ParsedLabels.from_matrix(labels.path, matrix, names.tolist(), True, **fields)
