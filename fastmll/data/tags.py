"""Targets in the form of one list of tags per row."""

import re
from collections.abc import Sequence
from itertools import chain, count
from numbers import Integral, Real
from typing import Any

import numpy as np
from scipy import sparse

from .frames import as_frame
from .matrices import to_csr
from .targets import Labels

_LIST_TYPES = list, tuple, set, frozenset, np.ndarray
_LIST_STRING = re.compile(r"""\[\s*(['"].*['"]|[-\d.]+([,\s]+[-\d.]+)*)?\s*\]""", re.DOTALL)
_INTERVAL = re.compile(r"\[[-\d.]+, ?[-\d.]+\]")


def as_tag_lists(y: Any, width: int | None = None) -> list[Any] | None:
    """Return each row's tags (None if unknown), or None if y does not consist of tag lists.

    Pass `width` if the tags are integers: y then counts as a matrix only if it has that width.
    """
    if (frame := as_frame(y) if getattr(y, "shape", ())[1:] == (1,) else None) is not None:
        y = frame[:, 0].to_native()
    if not isinstance(y, list | tuple):
        if getattr(y, "ndim", len(getattr(y, "shape", "1"))) != 1 or not hasattr(y, "__len__"):
            return None
        has_objects = getattr(getattr(y, "dtype", None), "kind", "O") == "O"
        if not has_objects or isinstance(y, str | dict | set):
            return None
        y = y.to_pylist() if hasattr(y, "to_pylist") else getattr(y, "to_list", lambda: y)()
    if not any(isinstance(row, _LIST_TYPES) for row in y):
        return None
    if _is_matrix(y) and width in (None, len(y[0])):
        return None
    if _are_digit_strings(y):
        raise ValueError(
            f"y has rows of the strings '0' and '1', such as {y[0][:5]!r}. Convert them to "
            "integers for an indicator matrix."
        )
    for index, row in enumerate(y):
        if not isinstance(row, _LIST_TYPES) and not _is_missing(row):
            raise ValueError(f"Each row of y must be a list of tags, got {row!r} at row {index}.")
    return [row if isinstance(row, _LIST_TYPES) else None for row in y]


def _is_missing(value: Any) -> bool:
    return value is None or (value == value) is not True  # NaN and pandas.NA


def _are_digit_strings(rows: Sequence[Any]) -> bool:
    """Whether `rows` is an indicator matrix of strings, rather than lists of the tags 0 and 1."""
    first = rows[0] if isinstance(rows[0], list | tuple) else ()
    return len(first) > 1 and all(
        isinstance(row, list | tuple)
        and len(row) == len(first)
        and all(isinstance(tag, str) and tag in ("0", "1", "0.0", "1.0") for tag in row)
        for row in rows
    )


def are_list_strings(classes: Sequence[Any]) -> bool:
    """Whether the classes are lists converted to strings, and not all intervals."""
    are_lists = all(isinstance(name, str) and _LIST_STRING.fullmatch(name) for name in classes)
    return are_lists and not all(map(_INTERVAL.fullmatch, classes))


def reject_list_strings(classes: Sequence[Any]) -> None:
    if are_list_strings(classes):
        raise ValueError(
            f"y contains lists that were converted to strings, such as {classes[-1][:40]!r}. Read "
            "a CSV file with fastmll.read_dataset, or parse them with ast.literal_eval."
        )


def _is_matrix(rows: Sequence[Any]) -> bool:
    """Whether `rows` is a numeric matrix rather than lists of integer tags.

    Integers above 1 indicate tags, unless most values are 0 or 1 and most rows have duplicates.
    """
    if not all(isinstance(row, list | tuple | np.ndarray) for row in rows):
        return False
    rows = list(rows)
    if (
        len(set(map(len, rows))) > 1
        or not len(rows[0])
        or any(isinstance(value, str) for value in rows[0])
    ):
        return False
    values = np.asarray(rows)
    if values.dtype.kind not in "iu" or values.ndim != 2 or values.max(initial=0) <= 1:
        return True
    has_duplicates = (np.diff(np.sort(values), axis=1) == 0).any(axis=1)
    return bool(min(has_duplicates.mean(), (values <= 1).mean()) > 0.5)


def _normalize_tag(tag: Any) -> str | int:
    if isinstance(tag, str):
        return str(tag)
    if isinstance(tag, Integral) or (isinstance(tag, Real) and float(tag).is_integer()):
        return int(tag)  # type: ignore[call-overload]
    raise ValueError(f"Tags in y must be strings or integers, got {tag!r}.")


def get_unique_tags(tag_lists: Sequence[Any]) -> list[Any]:
    """Return the sorted unique tags: as integers if all are integers, or else as strings."""
    try:
        raw_tags = set(chain.from_iterable(row for row in tag_lists if row is not None))
        tags = set(map(_normalize_tag, raw_tags))
    except TypeError as error:
        raise ValueError(f"Tags in y must be strings or integers: {error}.") from None
    return sorted(tags if all(isinstance(tag, int) for tag in tags) else set(map(str, tags)))


def encode_tags(tag_lists: Sequence[Any], names: Sequence[str]) -> tuple[Labels, list[str]]:
    """Return the indicator matrix and the tags not in `names`, whose columns come last."""
    column_by_tag: dict[Any, int] = dict(zip(names, count(), strict=False))
    tags = get_unique_tags(tag_lists)
    unseen_tags = [str(tag) for tag in tags if str(tag) not in column_by_tag]
    column_by_tag |= zip(unseen_tags, count(len(names)), strict=False)
    flat_tags = list(chain.from_iterable(row for row in tag_lists if row is not None))
    column_by_tag = {tag: column_by_tag[str(_normalize_tag(tag))] for tag in set(flat_tags)}
    indices = np.fromiter(map(column_by_tag.__getitem__, flat_tags), np.int32, len(flat_tags))
    indptr = np.cumsum([0, *(0 if row is None else len(row) for row in tag_lists)])
    shape = len(tag_lists), len(names) + len(unseen_tags)
    labels = sparse.csr_array((np.ones(len(flat_tags), np.float32), indices, indptr), shape)
    labels.sum_duplicates()
    labels.data[:] = 1
    return mark_unknown_rows(labels, np.array([row is None for row in tag_lists])), unseen_tags


def mark_unknown_rows(Y: sparse.csr_array, is_unknown: np.ndarray) -> sparse.csr_array:
    if not is_unknown.any():
        return Y
    nan_rows = to_csr(is_unknown[:, None]) @ to_csr(np.full((1, Y.shape[1]), np.nan, np.float32))
    return (Y.astype(np.float32) + nan_rows).sorted_indices()
