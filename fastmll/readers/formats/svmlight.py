"""svmlight and the Extreme Classification format, which adds a header of counts."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from fastmll_kernels.cython.rows import ScanError, SvmlightScanner

from ...data.dataset import Schema
from ...data.encoding import count_matrix_columns
from ...data.matrices import locate_entry, select_columns_in_place
from ...data.validation import MAX_COLUMNS
from ..base import BufferedSource, DataError, FileTable, Options, build_table, pa, warn
from .scanning import build_matrix, scan_rows

MAX_LABELS = 1 << 22
_COUNTS = re.compile(r"\s*(\d{1,30})\s+(\d{1,30})(?:\s+(\d{1,30}))?\s*")


def parse_tables(source: BufferedSource, options: Options) -> Iterator[FileTable]:
    """A label file of the repository has two counts, and then label:value pairs."""
    like = None if options.is_label_file else options.like
    first_line = source.read_line().replace("\r\n", "\n")
    header = _COUNTS.fullmatch(first_line)
    row_count, width, label_count = (
        map(int, header.groups("0")) if header else (0, MAX_COLUMNS, MAX_LABELS)
    )
    if width > MAX_COLUMNS or label_count > MAX_LABELS:
        raise ScanError(1, f"the limits are {MAX_COLUMNS:,} features and {MAX_LABELS:,} labels")
    scanner = SvmlightScanner(int(bool(header)), width, bool(header))
    scanner.feed("" if header else first_line)
    scan_rows(source, scanner)
    lines = scanner.lines.finish()
    labels = scanner.labels.finish()
    label_ends = scanner.label_indptr.finish()
    if not len(lines):
        return
    X = build_matrix(scanner, scanner.values.finish(), (len(lines), width))
    if not X.has_canonical_format:
        repeats = np.setdiff1d(np.flatnonzero(np.diff(X.indices) == 0) + 1, X.indptr)
        row, index = locate_entry(X, repeats[0])
        raise ScanError(lines[row], f"duplicate feature index {index}")
    minimum, maximum = (0, label_count - 1) if header else (-(2**53), 2**53)
    if (is_invalid := labels != np.round(labels).clip(minimum, maximum)).any():
        rule = (
            f"from 0 to {maximum}, as in the header" if header else "(regression is not supported)"
        )
        line = lines[np.searchsorted(label_ends, is_invalid.argmax(), "right") - 1]
        raise ScanError(line, f"the label {labels[is_invalid.argmax()]:g} is not an integer {rule}")
    numbers, codes = _number_labels(labels.astype(np.int64), label_count if header else None)
    Y = sparse.csr_array((np.ones(len(codes), bool), codes, label_ends), (len(lines), len(numbers)))
    Y.sum_duplicates()
    queries = scanner.groups.finish()
    if header and len(lines) != row_count:
        rows = _select_rows(X, Y, row_count)
        X, Y, queries, lines = X[rows], Y[rows], queries[rows], lines[rows]
    X, base = (X, 0) if header and not like else _apply_index_base(source, X, bool(header), like)
    columns = {} if np.isnan(queries).all() else {"qid": pa.array(queries, from_pandas=True)}
    names = _name_labels(numbers, (like and like.label_names) or [])
    yield build_table(
        source.path,
        lines,
        columns,
        groups="qid",
        index_base=base,
        # A dense array is then smaller, and its columns are scaled as continuous ones.
        feature_matrix=X.toarray() if 3 * X.nnz > 2 * X.shape[0] * X.shape[1] else X,
        label_matrix=(X,) if options.is_label_file else len(labels) and (Y, names, True),
    )


def _number_labels(labels: np.ndarray, count: int | None) -> tuple[list[int], np.ndarray]:
    """Labels are column indices, unless they are negative or sparse like identifiers."""
    if count is None:
        count = int(labels.max(initial=-1)) + 1
        if labels.min(initial=0) < 0 or count > min(MAX_LABELS, 10 * len(labels) + 1000):
            numbers, codes = np.unique(labels, return_inverse=True)
            return numbers.tolist(), codes
        if labels.min(initial=1) > 0:  # 1-based
            return list(range(1, count)), labels - 1
    return list(range(count)), labels


def _name_labels(numbers: list[int], names: list[str]) -> list[str]:
    """Numbers stand for the labels of a model that was trained on names, in their order."""
    numeric = all(name.lstrip("-").isdecimal() for name in names)
    return [names[n] if not numeric and 0 <= n < len(names) else str(n) for n in numbers]


def _select_rows(X: Any, Y: Any, row_count: int) -> np.ndarray:
    """Drop all the blank lines, or the trailing ones, if that gives the header's `row_count`."""
    filled = np.flatnonzero(np.diff(X.indptr) + np.diff(Y.indptr))
    if len(filled) != row_count and not filled.max(initial=0) < row_count < X.shape[0]:
        raise ScanError(1, f"the header declares {row_count:,} rows, but found {X.shape[0]:,}")
    return filled if len(filled) == row_count else np.arange(row_count)


def _apply_index_base(
    source: BufferedSource, X: Any, has_header: bool, like: Schema | None
) -> tuple[Any, int]:
    """Return X with 0-based indices and the training data's width, and the file's index base."""
    base = int(not has_header and X.nnz > 0 and X.indices.min() > 0)
    width = count_matrix_columns(like) if like else int(X.indices.max(initial=-1)) + 1 - base
    if like and like.index_base is not None:
        base = like.index_base
    elif like and base and X.indices.max() < width:
        raise DataError(
            source.path,
            "cannot infer whether feature indices are 0-based or 1-based: the training data was "
            "not svmlight. Add the header line 'ROWS FEATURES LABELS' and use 0-based indices.",
        )
    if not X.nnz or (X.indices.min() >= base and X.indices.max() < width + base):
        X.indices -= base
        return sparse.csr_array((X.data, X.indices, X.indptr), (X.shape[0], width)), base
    warn(source.path, "ignored feature indices outside the training range")
    X.resize(X.shape[0], width + base)
    return select_columns_in_place(X, range(base, width + base)), base
