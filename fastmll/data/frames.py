"""Column access for the data frames of any library that narwhals supports."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np


def as_frame(table: Any) -> Any:
    """Wrap `table` in a narwhals frame. Return None if it is not a data frame."""
    if type(table) is np.ndarray or not hasattr(type(table), "columns"):
        return None
    import narwhals  # slow to import, and not needed for arrays

    frame = narwhals.from_native(table, eager_only=True, pass_through=True)
    return None if frame is table else frame


def take_frame_rows(X: Any, rows: Any) -> Any:
    """Of a data frame of any library, or of a vector of texts."""
    if hasattr(X, "iloc"):
        return X.iloc[rows]
    if (frame := as_frame(X)) is not None:
        return frame[rows].to_native()
    if hasattr(X, "take") or hasattr(X, "gather"):
        return X.take(rows) if hasattr(X, "take") else X.gather(rows)
    return list(map(list(X).__getitem__, rows))


def get_columns(table: Any) -> list[Any]:
    if hasattr(table, "iloc") and table.ndim == 2:  # narwhals is slower than predicting one row
        return table.columns.tolist()
    return [] if (frame := as_frame(table)) is None else frame.columns


def get_column_names(table: Any) -> list[str] | None:
    """Return a data frame's column names as strings."""
    if type(table) in (np.ndarray, list):  # for which this call would be much of a prediction
        return None
    return list(map(str, get_columns(table))) or None


def get_label_names(table: Any) -> list[str] | None:
    """Return a data frame's column names if they are all strings or all integers (tag IDs)."""
    names = get_columns(table)
    is_uniform = any(all(isinstance(name, type_) for name in names) for type_ in (str, Integral))
    return list(map(str, names)) if names and is_uniform else None


def are_column_indices(names: Sequence[str]) -> bool:
    return all(name == str(index) for index, name in enumerate(names))


def reorder_labels(table: Any, names: Sequence[str] | None, name: str) -> Any:
    """Like `reorder_columns`, but 0, 1, 2, ... count as names only if both sides use them."""
    if (columns := get_column_names(table)) is None:
        return table
    names = names or list(map(str, range(len(columns))))
    is_unnamed = are_column_indices(names) or (
        are_column_indices(columns) and names[0].lstrip("-").isdecimal()
    )
    if is_unnamed and set(columns) != set(names):
        return table
    return reorder_columns(table, names, name)


def reorder_columns(
    table: Any, names: Sequence[str] | None, name: str, allows_extra: bool = False
) -> Any:
    """Order a data frame's columns by `names`. Any other input is returned unchanged."""
    if not names or (columns := get_column_names(table)) is None or columns == list(names):
        return table
    has_duplicates = any(len(set(strings)) < len(strings) for strings in (columns, names))
    missing = set(names) - set(columns)
    unexpected = set() if allows_extra else set(columns) - set(names)
    if missing or unexpected or has_duplicates:
        raise ValueError(
            f"The columns of {name} do not match the expected columns. "
            f"Missing: {sorted(missing)[:5]}. Unexpected: {sorted(unexpected)[:5]}."
        )
    index_by_name = {name: index for index, name in enumerate(columns)}
    return as_frame(table)[:, [index_by_name[name] for name in names]].to_native()


def needs_encoding(X: Any) -> bool:
    """Whether X is a vector of strings, or a data frame with a non-numeric column."""
    if hasattr(X, "iloc"):
        if X.ndim == 1:
            return X.dtype.kind in "OU"
        return any(dtype.kind in "OUmM" for dtype in X.dtypes.tolist())
    if (frame := as_frame(X)) is not None:
        return not all(dtype.is_numeric() for dtype in frame.schema.values())
    if getattr(X, "ndim", 1) != 1 or not hasattr(X, "__len__"):
        return False
    values = (value.as_py() if hasattr(value, "as_py") else value for value in X)
    candidates = (value for value in values if value is not None and not isinstance(value, float))
    return isinstance(next(candidates, None), str)
