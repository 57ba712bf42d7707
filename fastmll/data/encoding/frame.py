"""A data frame of any library, or one vector of texts, as a `Table`."""

from collections.abc import Mapping, Sequence, Set
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastmll_kernels.layout import Float64Array

from ..frames import as_frame, get_column_names
from ..validation import format_location
from .arrow import (
    MAX_UNUSED_LEVELS,
    convert_array,
    convert_to_strings,
    format_levels,
    is_number_type,
    is_string_type,
)
from .dates import collect_timestamps
from .numeric import convert_to_numbers
from .table import CellError, Strings, Values, locate_errors

MAX_RECODED_ROWS = 1000  # of a polars frame whose Enum columns are exported without unused levels
NUMBER_ADVICE = "If the column is categorical, give it a categorical dtype in training."


class FrameTable:
    """pandas is read directly and other libraries through Arrow: narwhals is slow for one row."""

    def __init__(self, X: Any, name: str = "X") -> None:
        self._name = name  # for error messages
        self.column_names = get_column_names(X)  # None for a vector
        self._is_pandas = hasattr(X, "iloc") and X.ndim == 2
        self._columns: dict[int, Any] = {}
        if self._is_pandas:
            self._frame = X
        elif self.column_names:
            self._frame = _convert_frame(X)
        else:
            self._columns[0] = X

    @property
    def row_count(self) -> int:
        return len(self._frame)

    def get_numbers(self, columns: list[int]) -> Float64Array:
        numbers = np.empty((len(columns), self.row_count))
        is_native = np.zeros(len(columns), bool)
        if self._is_pandas:  # which converts many columns in one call
            is_native[:] = list(map(self.is_numeric, columns))
            block = self._frame.take(np.array(columns)[is_native], axis=1)
            numbers[is_native] = block.to_numpy(np.float64, na_value=np.nan).T
        for position in np.flatnonzero(~is_native).tolist():
            with locate_errors(self, columns[position], NUMBER_ADVICE):
                numbers[position] = convert_to_numbers(self.get_values(columns[position]))
        if np.isinf(numbers).any():  # later, only its feature index would be known
            position, row = np.argwhere(np.isinf(numbers))[0]
            advice = "Features must not be infinity. Use NaN for a missing value."
            cell_error = CellError(row, numbers[position, row], "finite", advice)
            raise self.locate_error(columns[position], cell_error)
        return numbers.T

    def get_values(self, column: int) -> Values:
        cells = self._get_column(column)
        if self.is_categorical(column) and self._is_pandas:
            cells = np.asarray(cells)
        if _contains_date_objects(cells):  # Arrow would give all of them the first one's type
            return collect_timestamps(_replace_missing(cells))
        array = _to_arrow(cells)
        if (values := convert_array(array)) is None:
            raise ValueError(
                f"{self.describe_column(column)} has the unsupported type {array.type}. "
                "Convert it to numbers, dates, categories or strings."
            )
        return values

    def get_strings(self, column: int) -> Strings:
        cells = self._get_column(column)
        if not hasattr(cells, "categories"):
            return convert_to_strings(_to_arrow(cells))
        if len(cells.categories) > len(cells) + MAX_UNUSED_LEVELS:
            cells = cells.remove_unused_categories()
        levels = cells.categories
        return format_levels(
            cells.codes.astype(np.int64),
            levels.to_numpy(None if levels.dtype.kind in "fiu" else object),
        )

    def get_texts(self, column: int) -> Any:
        """Return an Arrow string or large_string array, with null for a missing value."""
        cells = self._get_column(column)
        subject = self.describe_column(column)
        if isinstance(cells, str | bytes):
            raise ValueError(
                f"{subject} must be a list of strings, got a single string. Pass [text]."
            )
        if isinstance(cells, Mapping | Set):
            raise ValueError(
                f"{subject} must be a list of strings or a data frame, got {type(cells).__name__}."
            )
        try:
            array = _to_arrow(cells, allows_mixed_types=False)
            if pa.types.is_dictionary(array.type):
                array = array.dictionary.cast(pa.large_string()).take(array.indices)
            if pa.types.is_string(array.type) or pa.types.is_large_string(array.type):
                return array
            if is_string_type(array.type) or array.null_count == len(array):
                return array.cast(pa.large_string())
            cause = f"got type {array.type}"
        except (pa.ArrowException, TypeError, UnicodeError) as error:
            cause = str(error)
        raise ValueError(f"{subject} must contain one string per row: {cause}.")

    def get_string_array(self, column: int) -> Any:
        """Return a column of strings or mixed types as an Arrow array. For any other, None."""
        cells = self._get_column(column)
        if self._is_pandas and (cells.dtype.kind not in "OUS" or _contains_date_objects(cells)):
            return None
        array = _to_arrow(cells)
        return array.cast(pa.large_string()) if is_string_type(array.type) else None

    @cached_property
    def _pandas_dtypes(self) -> list[Any]:
        return self._frame.dtypes.tolist()

    def is_numeric(self, column: int) -> bool:
        if self._is_pandas:
            return self._pandas_dtypes[column].kind in "fiub"
        return is_number_type(self._get_column(column).type)

    def is_categorical(self, column: int) -> bool:
        cells = self._get_column(column)
        if self._is_pandas:
            return cells.dtype.name.startswith(("category", "dictionary"))
        return pa.types.is_dictionary(cells.type)

    def describe_column(self, column: int) -> str:
        names = self.column_names
        return f"The column {names[column]!r} of {self._name}" if names else self._name

    def locate_error(self, column: int, error: CellError) -> ValueError:
        location = format_location(self._name, error.row, column, self.column_names)
        return ValueError(f"{location} is not {error.expected}: {error.value!r}.{error.advice}")

    def report_unseen(self, column: int, categories: Sequence[str]) -> None:
        """New categories are normal in the folds of a frame, so there is no warning."""

    def _get_column(self, column: int) -> Any:
        if column not in self._columns:
            self._columns[column] = self._read_column(column)
        return self._columns[column]

    def _read_column(self, column: int) -> Any:
        frame = self._frame
        if not self._is_pandas:
            return frame.column(column)
        label = frame.columns[column]  # by which selection is five times as fast as by `iloc`
        is_key = isinstance(label, str) and frame.columns.is_unique
        return (frame[label] if is_key else frame.iloc[:, column]).array


def _convert_frame(X: Any) -> Any:
    frame = as_frame(X)
    if frame.implementation.is_polars() and len(X) <= MAX_RECODED_ROWS:
        polars = frame.implementation.to_native_namespace()
        if polars.Enum in X.dtypes:
            X = X.with_columns(polars.selectors.enum().cast(str).cast(polars.Categorical))
        return X.to_arrow()
    return frame.to_arrow()


def _to_arrow(cells: Any, allows_mixed_types: bool = True) -> Any:
    if hasattr(cells, "to_arrow"):
        cells = cells.to_arrow()
    elif not isinstance(cells, pa.Array | pa.ChunkedArray):
        try:
            cells = pa.array(cells, from_pandas=True)
        except pa.ArrowException, TypeError, OverflowError:
            if not allows_mixed_types:
                raise
            strings = [cell if cell is None else str(cell) for cell in _replace_missing(cells)]
            cells = pa.array(strings, pa.large_string())
    if not isinstance(cells, pa.ChunkedArray):
        return cells
    if cells.num_chunks == 1:
        return cells.chunk(0)
    # The 32-bit offsets of one string array would overflow at 2 GiB.
    return (cells.cast(pa.large_string()) if is_string_type(cells.type) else cells).combine_chunks()


def _contains_date_objects(cells: Any) -> bool:
    if getattr(getattr(cells, "dtype", None), "name", None) != "object":
        return False
    from pandas.api.types import infer_dtype

    return infer_dtype(_replace_missing(cells)) in ("date", "datetime")


def _replace_missing(cells: Any) -> Any:
    """Return a pandas column as objects, with None for NaN, NA and NaT."""
    from pandas import isna

    objects = np.array(cells, object)
    objects[isna(objects)] = None
    return objects


def expand_list_columns(X: Any, names: Sequence[str]) -> Any:
    """Add the columns `e[0]`, `e[1]` and so on among `names`, which a file's list column gave."""
    frame = as_frame(X)
    lengths: dict[str, int] = {}
    for name in set(names).difference(frame.columns):
        prefix, _, suffix = name.rpartition("[")
        if prefix in frame.columns and suffix[:-1].isdecimal():
            lengths[prefix] = max(lengths.get(prefix, 0), int(suffix[:-1]) + 1)
    if not lengths:
        return X
    table = frame.select(name for name in frame.columns if name in {*names, *lengths}).to_arrow()
    for prefix, length in lengths.items():
        try:
            lists = table[prefix].cast(pa.list_(pa.float64(), length))
        except pa.ArrowException as error:
            message = f"The column {prefix!r} must contain lists of {length} numbers: {error}"
            raise ValueError(message) from None
        for index in range(length):
            table = table.append_column(f"{prefix}[{index}]", pc.list_element(lists, index))
    return table
