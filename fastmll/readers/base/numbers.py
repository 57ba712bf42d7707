"""Conversion of Arrow columns to one float matrix."""

import re
from typing import Any, NamedTuple

import numpy as np

from fastmll_kernels.cython.cells import Evidence, NumberParser

from ...data.encoding import MISSING, TRUTHS, is_number_type
from ...data.matrices import Matrix
from ...lazy import pa, pc
from ...parallel import parallel_map

MIN_PARALLEL_ROWS = 2000  # with fewer, the threads mostly wait for the GIL
_WORDS = dict.fromkeys(MISSING, np.nan) | TRUTHS
_PARSER = NumberParser(_WORDS)
_DIGITS = re.compile(r"[-+−\d\s.,e]*")


class Numbers(NamedTuple):
    names: list[str]  # a list column `e` gives `e[0]`, `e[1]` and so on
    values: Matrix  # undefined for the columns that are not numeric
    is_numeric: np.ndarray
    decimal: str | None = None  # the separator, if it was specified or is a comma


def take_columns(matrix: Matrix, columns: list[int]) -> Matrix:
    """Return a view if the matrix is dense and the columns are adjacent."""
    if columns != list(range(columns[0], columns[-1] + 1)):
        return matrix[:, columns]
    return matrix if len(columns) == matrix.shape[1] else matrix[:, columns[0] : columns[-1] + 1]


def is_text(cell: Any) -> bool:
    """Whether `cell` is a string but not a number, boolean or missing value in any notation."""
    word = cell.strip().lower() if isinstance(cell, str) else ""
    return not (word in _WORDS or _DIGITS.fullmatch(word))


def convert_to_vectors(array: Any) -> Any:
    """Return lists of numbers of one length as a matrix, or None. A null list is a row of NaN."""
    if (item := getattr(array.type, "value_type", None)) is None or not is_number_type(item):
        return None
    lengths = pc.unique(pc.list_value_length(array)).drop_null().to_pylist()
    if len(lengths) != 1 or lengths[0] <= pa.types.is_integer(item):  # one integer is a tag
        return None
    values = pc.list_flatten(array.fill_null([None] * lengths[0]) if array.null_count else array)
    return _to_numpy(values).reshape(len(array), -1)


def _to_numpy(array: Any) -> Any:
    is_native = pa.types.is_floating(array.type) or pa.types.is_integer(array.type)
    return (array if is_native else array.cast(pa.float64(), safe=False)).to_numpy(
        zero_copy_only=False
    )


def parse_columns(
    arrays: dict[str, Any], row_count: int, decimal: str | None, prefers_comma: bool
) -> Numbers:
    """Parse the columns that are not None. One with an ambiguous separator is not numeric.

    The decimal separator is a comma if some cell requires that and none requires a point.
    """
    vectors = {name: array and convert_to_vectors(array) for name, array in arrays.items()}
    names: list[str] = []
    slices = {}
    for name, matrix in vectors.items():
        parts = [name] if matrix is None else [f"{name}[{i}]" for i in range(matrix.shape[1])]
        slices[name] = slice(len(names), len(names) + len(parts))
        names += parts
    values = np.empty((row_count, len(names)), order="C" if len(names) > 2 * len(arrays) else "F")
    evidence = np.full(len(names), Evidence.NOT_NUMERIC)

    def parse_column(name: str, separator: str = decimal or ".") -> Evidence:
        array, columns, result = arrays[name], slices[name], Evidence.NO_SEPARATOR
        if array.type in (pa.string(), pa.large_string()):
            result = _PARSER.parse(array, values[:, columns.start], separator, bool(decimal))
        elif (
            vectors[name] is not None or is_number_type(array.type) or pa.types.is_null(array.type)
        ):
            values[:, columns] = (
                _to_numpy(array)[:, None] if vectors[name] is None else vectors[name]
            )
        else:
            result = Evidence.NOT_NUMERIC
        evidence[columns] = result
        return result

    cores = None if row_count >= MIN_PARALLEL_ROWS else 1
    candidates = [name for name, array in arrays.items() if array is not None]
    results = dict(zip(candidates, parallel_map(parse_column, candidates, cores), strict=True))
    if not decimal and Evidence.CERTAIN not in results.values():
        failed = [name for name in candidates if results[name] == Evidence.NOT_NUMERIC]
        with_commas = parallel_map(lambda name: parse_column(name, ","), failed, cores)
        decimal = "," if prefers_comma or Evidence.CERTAIN in with_commas else None
        # The columns that were parsed with the other separator are not numeric.
        with_points = [name for name in candidates if results[name] == Evidence.AMBIGUOUS]
        evidence[[slices[name].start for name in (with_points if decimal else failed)]] = (
            Evidence.NOT_NUMERIC
        )
    return Numbers(names, values, evidence != Evidence.NOT_NUMERIC, decimal)
