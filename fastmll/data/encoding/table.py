"""The cells of a data frame or a file, in the form that the column encoders take."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from ..matrices import Matrix
from .strings import is_missing


class CellError(ValueError):
    """An invalid cell. `Table.locate_error` adds the location."""

    def __init__(self, row: int, value: Any, expected: str, advice: str = "") -> None:
        super().__init__(row, value, expected, advice)
        self.row, self.value = row, str(value)[:40]
        self.expected, self.advice = expected, advice and f" {advice}"


class Strings(NamedTuple):
    """A column as indices into a list of its distinct values. -1 is a missing value."""

    codes: NDArray[np.int64]
    levels: list[str]

    @classmethod
    def from_cells(cls, cells: Iterable[str]) -> Self:
        code_by_level: dict[str, int] = {}
        codes = [code_by_level.setdefault(cell, len(code_by_level)) for cell in cells]
        return cls(np.array(codes, np.int64), list(code_by_level))

    def to_array(self) -> NDArray[Any]:
        return np.array([*self.levels, ""], object)[self.codes]

    def find_row(self, code: int) -> int:
        return int((self.codes == code).argmax())

    def count_levels(self) -> NDArray[np.int64]:
        return np.bincount(self.codes + 1, minlength=len(self.levels) + 1)[1:]

    def parse_levels[Value](
        self, parse: Callable[[str], Value | None], expected: str, advice: str = ""
    ) -> list[Value | None]:
        """Return a value for each level, and a last None for the code -1.

        Raise CellError if `parse` returns None for a cell that is not a missing value.
        """
        values = list(map(parse, self.levels))
        pairs = zip(self.levels, values, strict=True)
        is_invalid = [value is None and not is_missing(level) for level, value in pairs]
        if any(is_invalid) and (mask := np.array([*is_invalid, False])[self.codes]).any():
            row = int(mask.argmax())
            raise CellError(row, self.levels[self.codes[row]], expected, advice)
        return [*values, None]


class FormattedNumbers(Strings):
    """Numbers whose original spelling is unknown: "7" may have been 007."""


class Timestamps(NamedTuple):
    values: NDArray[np.datetime64]  # in microseconds: UTC where `is_aware`, or else wall-clock time
    is_aware: NDArray[np.bool_]
    zone: str  # of the first aware value, or UTC

    def take(self, rows: NDArray[np.int64]) -> Timestamps:
        return Timestamps(self.values[rows], self.is_aware[rows], self.zone)


type Values = NDArray[Any] | Timestamps | Strings  # an array is of float64 or timedelta64


class Table(Protocol):
    @property
    def row_count(self) -> int: ...

    def get_numbers(self, columns: list[int]) -> Matrix:
        """Parse columns in one block, since there may be many thousands, and sparse."""

    def get_values(self, column: int) -> Values:
        """Return a column by its own type."""

    def get_strings(self, column: int) -> Strings:
        """Return a column of any type as strings."""

    def locate_error(self, column: int, error: CellError) -> ValueError: ...

    def report_unseen(self, column: int, categories: Sequence[str]) -> None: ...


@contextmanager
def locate_errors(table: Table, column: int, advice: str = "") -> Iterator[None]:
    """Give a CellError its location, and any further advice."""
    try:
        yield
    except CellError as error:
        error.advice += advice and f" {advice}"
        raise table.locate_error(column, error) from None


def require_missing(values: NDArray[Any] | Timestamps, expected: str, advice: str) -> None:
    """A column of another type is accepted only if it is empty, when its type is arbitrary."""
    array = values.values if isinstance(values, Timestamps) else values
    if len(rows := np.flatnonzero(~np.isnan(array))):
        raise CellError(int(rows[0]), array[rows[0]], expected, advice)
