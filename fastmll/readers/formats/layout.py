"""The rows around the data in a CSV file or a sheet: a title, the header, and totals."""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import chain
from numbers import Integral
from pathlib import Path

import numpy as np

from ...data.encoding import is_number
from ..base import (
    LABEL_COLUMN_NAMES,
    DataError,
    FileTable,
    Options,
    deduplicate_names,
    list_selectors,
)

_TOTAL = re.compile(r"\s*(grand )?(totals?|sum|average|mean):?\s*", re.IGNORECASE)

type Rows = list[list[str]]  # the first ones that are not blank, without padding


def get_expected_names(options: Options) -> set[str]:
    """Return the column names that the header must have some of, in lower case."""
    selections = [options.tags, options.labels, options.text]
    if not options.is_label_file:
        defaults = options.like.features if options.like else LABEL_COLUMN_NAMES
        selections += options.ids, None if options.labels or options.tags else defaults
    names = ",".join(str(name) for selection in selections for name in list_selectors(selection))
    return set(map(str.strip, names.casefold().split(","))) - {""}


def count_names(row: list[str], names: set[str]) -> int:
    return len(names.intersection(map(str.casefold, row)))


def find_header_row(rows: Rows, options: Options) -> int:
    """Skip titles and notes: return the row with the names, or else the first mostly filled one."""
    if not options.has_header or rows[0][0] in (options.feature_ids or ()):
        return 0
    width = Counter(map(len, reversed(rows))).most_common(1)[0][0]
    names = get_expected_names(options)
    max_filled = max(width - row.count("") for row in rows if len(row) == width)

    def rank_row(index: int) -> tuple[int, bool]:
        row = rows[index]
        # pandas' index has no name.
        filled = len(row) if row[1:] and all(row[1:]) else len(row) - row.count("")
        has_numbers = (any(map(is_number, other)) for other in rows[index + 1 : index + 3])
        is_note = len(row) != width and (
            row[0].startswith("#") or list(has_numbers) == [False, True]
        )
        name_count = count_names(row, names) if len(row) == width or filled > 1 else 0
        return name_count, filled >= max(min(2, max_filled), 0.6 * max_filled) and not is_note

    return max(range(len(rows)), key=rank_row)


def _resembles_column(rows: Rows, column: int) -> bool:
    """Whether the first row's cell recurs in its column, apart from any digits."""
    name, *cells = (row[column] for row in rows if len(row) == len(rows[0]))
    if is_number(name):
        return name in cells and len(rows[0]) == 2  # a wide table's labels may be numbered
    return bool(name) and re.sub(r"\d+", "0", name) in {re.sub(r"\d+", "0", cell) for cell in cells}


def _is_unconfirmed(options: Options) -> bool:
    """Whether the columns are selected by position, so that no name confirms the header."""
    is_positional = isinstance(options.labels, Integral) or (
        options.like and not options.like.features
    )
    return bool(is_positional) and not (
        options.header or options.tags or options.ids or options.text
    )


def _resembles_data(rows: Rows) -> bool:
    """pandas numbers the columns that have no names."""
    names = rows[0][not rows[0][0] :]
    is_numbered = len(names) > 3 and names == list(map(str, range(len(names))))
    return not is_numbered and (
        any(is_number(name.replace(",", ".")) for name in names)
        or _resembles_column(rows, 0)
        or _resembles_column(rows, -1)
    )


def name_columns(
    path: Path, rows: Rows, location: str, options: Options
) -> tuple[dict[int, str], bool]:
    """Return the name of each column by its index, and whether `rows` starts with a header.

    A column with no name and no value in `rows` is omitted.
    """
    first, has_header = rows[0], options.has_header
    if options.is_label_file:
        has_header = len(first) == 1 or not (
            options.feature_ids and (first[0] in options.feature_ids or _resembles_column(rows, -1))
        )
    elif has_header and _is_unconfirmed(options) and _resembles_data(rows):
        raise DataError(
            path,
            "ambiguous header: expected column names, but the row looks like data. "
            "Pass header=True (--header) or header=False (--no-header).",
            location,
        )
    if not has_header:
        return {index: str(index + 1) for index in range(len(first))}, False
    indices = [
        i for i, name in enumerate(first) if name or any(any(row[i : i + 1]) for row in rows)
    ]
    return dict(zip(indices, deduplicate_names(first[i] for i in indices), strict=True)), True


def reject_totals(last: FileTable, tables: Iterable[FileTable], options: Options) -> None:
    """Raise DataError if only the last row is named a sum or a mean, and its numbers confirm it.

    `tables` has all the rows, and is read only if the last row of `last` has such a name.
    """
    if options.footer is not None or options.is_label_file or not last.declared.delimiter:
        return
    like, records = options.like, last.batches[-1].records
    categories = {*chain(*like.categories.values(), like.label_names or ())} if like else set()
    cells = {name: str(records[name][-1].as_py()).strip() for name in records.column_names[:5]}
    names = [
        name for name, cell in cells.items() if _TOTAL.fullmatch(cell) and cell not in categories
    ]
    if not names:
        return
    name_counts = np.zeros(len(names), int)
    sums, value_counts = np.zeros((2, len(last.names)))
    is_numeric, row_count = np.ones(len(last.names), bool), 0
    for table in tables:
        name_counts += [np.sum(table.get_cells(name).to_numpy() == cells[name]) for name in names]
        _, values, is_parsed, _ = table.parse_numbers(last.names, options)
        sums += np.nansum(values, axis=0, dtype=float)
        value_counts += np.isfinite(values).sum(axis=0)
        is_numeric, row_count = is_numeric & is_parsed, row_count + table.row_count
    columns = is_numeric & np.isfinite(values[-1])
    totals = values[-1, columns]
    sums = sums[columns] - totals
    means = sums / np.maximum(value_counts[columns] - 1, 1)
    is_confirmed = any(np.allclose(totals, expected, 0.01, 0.005) for expected in (sums, means))
    if row_count >= 3 and 1 in name_counts and totals.any() and is_confirmed:
        raise last.make_error(
            "the last row looks like totals or means. Skip it with footer=1 (--footer 1), "
            "or keep it with footer=0.",
            last.row_count - 1,
        )
