"""The types of a data frame's columns, from their dtypes or else from their strings."""

import re
from typing import Any

import numpy as np
import pyarrow.compute as pc

from ..dataset import Schema
from .categorical import (
    MAX_CATEGORY_BYTES,
    MAX_PHRASE_CATEGORIES,
    are_codes_or_names,
    list_categories,
)
from .dates import are_dates, convert_to_timestamps
from .frame import FrameTable
from .strings import is_missing, is_number
from .table import Timestamps, locate_errors

SAMPLE_ROWS = 1000
MIN_CODE_DIGITS = 5  # as in a postcode


def infer_schema(table: FrameTable) -> Schema:
    """A vector is one text column."""
    if not (names := table.column_names):
        return Schema(1, ["text"], text=["text"])
    if len(set(names)) < len(names):
        duplicates = sorted({name for name in names if names.count(name) > 1})
        raise ValueError(f"X has duplicate column names: {duplicates[:5]}.")
    schema = Schema(len(names), names)
    for column, name in enumerate(names):
        match _infer_type(table, column):
            case "categorical":
                with locate_errors(table, column):
                    schema.categories[name] = list_categories(table.get_strings(column))
            case "date":
                with locate_errors(table, column, "Or give it a datetime or categorical dtype."):
                    schema.dates[name] = convert_to_timestamps(table.get_values(column)).zone
            case "duration":
                schema.durations.append(name)
            case "text":
                schema.text.append(name)
    return schema


def _infer_type(table: FrameTable, column: int) -> str:
    if table.is_numeric(column):
        return "numeric"
    if table.is_categorical(column):
        return "categorical"
    if (strings := table.get_string_array(column)) is not None:
        return infer_string_type(strings, is_only_column=len(table.column_names or ()) == 1)
    values = table.get_values(column)
    if isinstance(values, Timestamps):
        return "date"
    return "duration" if isinstance(values, np.ndarray) and values.dtype.kind == "m" else "numeric"


def infer_string_type(strings: Any, is_only_column: bool) -> str:
    """Mostly numeric strings are numeric, and likewise dates, so that a typo raises an error."""
    known = strings.drop_null()
    if not len(known):
        return "numeric"
    rows = np.linspace(0, len(known) - 1, min(len(known), SAMPLE_ROWS), dtype=np.int64)
    levels, counts = (field.to_pylist() for field in known.take(rows).value_counts().flatten())
    count_by_level = {
        level: count for level, count in zip(levels, counts, strict=True) if not is_missing(level)
    }
    number_count = sum(count for level, count in count_by_level.items() if is_number(level.strip()))
    if number_count and 2 * number_count >= sum(count_by_level.values()):
        is_code = _are_digit_codes(list(count_by_level)) and _are_categories(strings)
        return "categorical" if is_code else "numeric"
    if are_dates(levels):
        return "date"
    return "categorical" if not is_only_column and _are_categories(strings) else "text"


def _are_digit_codes(levels: list[str]) -> bool:
    """Whether they have leading zeros, or a fixed width."""
    is_alphanumeric = all(re.fullmatch(r"[0-9A-Z]+", level) for level in levels)
    is_fixed_width = len(set(map(len, levels))) == 1 and len(levels[0]) >= MIN_CODE_DIGITS
    return is_alphanumeric and (is_fixed_width or any(re.match("0.", level) for level in levels))


def _are_categories(strings: Any) -> bool:
    """Whether they are short and repeated, unlike free text and IDs."""
    levels = strings.unique().drop_null()
    if pc.mean(pc.binary_length(levels)).as_py() > MAX_CATEGORY_BYTES:
        return False
    mean_spaces = pc.mean(pc.count_substring(levels, " ")).as_py()
    if len(levels) > len(strings) // 2:
        return not mean_spaces and len(levels) <= min(20, len(strings) - 1)
    is_few = len(levels) <= MAX_PHRASE_CATEGORIES
    return mean_spaces < 2 and (is_few or are_codes_or_names(levels.to_pylist()))
