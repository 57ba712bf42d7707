"""Conversion of Arrow arrays to a `Table`'s values."""

from datetime import datetime
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...lazy import pa
from .table import FormattedNumbers, Strings, Timestamps, Values

MAX_UNUSED_LEVELS = 100  # more are dropped first, so that the time follows the rows


def is_string_type(arrow_type: Any) -> bool:
    return arrow_type in (pa.string(), pa.large_string(), pa.string_view())


def is_number_type(arrow_type: Any) -> bool:
    predicates = pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean, pa.types.is_decimal
    return any(predicate(arrow_type) for predicate in predicates)


def convert_array(array: Any) -> Values | None:
    """Return None for an unsupported type."""
    arrow_type = array.type
    if pa.types.is_floating(arrow_type) or pa.types.is_integer(arrow_type):
        return array.to_numpy(zero_copy_only=False).astype(np.float64, copy=False)
    if is_number_type(arrow_type) or pa.types.is_null(arrow_type):
        return array.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    if is_string_type(arrow_type):
        return convert_to_strings(array)
    if pa.types.is_dictionary(arrow_type):
        return convert_array(_decode_dictionary(array))
    return convert_temporal_array(array)


def convert_temporal_array(array: Any) -> Timestamps | NDArray[np.timedelta64] | None:
    """A time of day is the duration since midnight. Return None for a non-temporal type."""
    if pa.types.is_timestamp(array.type) or pa.types.is_date(array.type):
        zone = getattr(array.type, "tz", None)
        values = array.to_numpy(zero_copy_only=False).astype("M8[us]", copy=False)
        return Timestamps(values, np.full(len(array), bool(zone)), zone or "UTC")
    if pa.types.is_time(array.type):
        array = array.cast(pa.time64("ns")).cast(pa.int64()).cast(pa.duration("ns"))
    return array.to_numpy(zero_copy_only=False) if pa.types.is_duration(array.type) else None


def convert_to_strings(array: Any) -> Strings:
    if (
        pa.types.is_dictionary(array.type)
        and len(array.dictionary) > len(array) + MAX_UNUSED_LEVELS
    ):
        array = _decode_dictionary(array)
    encoded = array.dictionary_encode()
    indices = encoded.indices  # each Arrow function takes 10 µs, which matters for one row
    indices = indices.cast(pa.int64()).fill_null(-1) if indices.null_count else indices
    codes = np.asarray(indices.to_numpy(), np.int64)
    levels = encoded.dictionary
    if pa.types.is_floating(levels.type) or pa.types.is_integer(levels.type):
        return format_levels(codes, levels.to_numpy(zero_copy_only=False))
    return format_levels(codes, levels.to_pylist())


def format_levels(codes: NDArray[np.int64], levels: Any) -> Strings:
    """Equal numbers of any dtype get the same string."""
    if isinstance(levels, np.ndarray) and levels.dtype.kind in "fiu":
        numbers = (levels + 0).astype(str).tolist()  # the sum replaces -0.0 with 0.0
        return FormattedNumbers(codes, [number.removesuffix(".0") for number in numbers])
    return Strings(codes, list(map(_format_level, levels)))


def _format_level(level: Any) -> str:
    """A naive timestamp at midnight is a date, as in a CSV file from pandas."""
    if isinstance(level, datetime):
        return str(level).removesuffix(" 00:00:00")
    return "" if level is None else str(level)


def _decode_dictionary(array: Any) -> Any:
    levels = array.dictionary
    is_view = pa.types.is_string_view(levels.type)  # which `take` does not support
    return (levels.cast(pa.large_string()) if is_view else levels).take(array.indices)
