"""Numbers, and durations and times of day as numbers of seconds."""

import re
from collections.abc import Callable

import numpy as np

from fastmll_kernels.layout import Float64Array

from ...lazy import pd
from .base import ColumnEncoder
from .strings import parse_number
from .table import Strings, Table, Values, require_missing

_TEMPORAL_ADVICE = (
    "In training this column had numbers, not dates or durations. Convert it to numbers in the "
    "unit of training, or train again."
)


class NumericColumn(ColumnEncoder):
    """`FeatureEncoder` reads all of these together, with `Table.get_numbers`."""


class DurationColumn(ColumnEncoder):
    def encode(self, table: Table) -> Float64Array:
        values = table.get_values(self.index)
        if isinstance(values, np.ndarray) and values.dtype.kind == "m":
            return values / np.timedelta64(1, "s")
        return convert_to_numbers(values, "a duration", _parse_seconds)


def convert_to_numbers(
    values: Values, expected: str = "a number", parse: Callable[[str], float | None] = parse_number
) -> Float64Array:
    """`expected` describes a valid value in errors."""
    if isinstance(values, Strings):
        return np.array(values.parse_levels(parse, expected), np.float64)[values.codes]
    if isinstance(values, np.ndarray) and values.dtype.kind == "f":
        return values
    require_missing(values, expected, _TEMPORAL_ADVICE)
    return np.full(len(values if isinstance(values, np.ndarray) else values.values), np.nan)


def _parse_seconds(cell: str) -> float | None:
    """Accept a number of seconds, 12:30:00, "1 days 02:00:00" or ISO 8601's PT2H."""
    if not re.search(r":|\d days?$|^-?P", cell):  # pandas would read "1,5" as 15 nanoseconds
        return parse_number(cell)
    try:
        return pd.Timedelta(cell) / pd.Timedelta(seconds=1)
    except ValueError, OverflowError:
        return None
