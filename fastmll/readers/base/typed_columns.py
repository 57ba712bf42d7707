"""Some columns of a `FileTable`, with their numbers parsed, as the feature encoder's `Table`."""

import re
from collections.abc import Collection, Sequence
from functools import cache
from itertools import groupby

import numpy as np
from scipy import sparse

from ...data.encoding import CellError, Values, convert_to_numbers, parse_number
from ...data.matrices import Matrix, to_csr, to_dense
from .errors import DataError, warn_ignored
from .numbers import take_columns
from .options import Options
from .table import FileTable

_LOCALIZED_NUMBER = re.compile(r"[-+]?[\d.]+,[\d.,]+|[-+]?\d+(\.\d{3})+")


class TypedColumns:
    def __init__(
        self, table: FileTable, names: list[str], options: Options, skipped: Collection[str] = ()
    ) -> None:
        """The columns in `skipped` are known not to be numeric."""
        self.table, self.row_count = table, table.row_count
        self.names, self.values, self.is_numeric, self.decimal = table.parse_numbers(
            names, options, skipped
        )
        # The closures hold no reference to `self`, whose matrix is then freed without delay.
        self.get_strings = cache(lambda column, names=self.names: table.get_strings(names[column]))
        self.get_times = cache(lambda column, names=self.names: table.get_times(names[column]))

    def get_numbers(
        self,
        columns: list[int],
        expected: str = "a number",
        ones: Collection[str] = (),
    ) -> Matrix:
        """`expected` describes a valid value in errors. The cells in `ones` mean 1."""
        blocks: list[Matrix] = []
        for is_numeric, run in groupby(columns, self.is_numeric.__getitem__):
            if is_numeric:
                blocks.append(take_columns(self.values, list(run)))
            else:
                blocks += [self._parse_cells(column, expected, ones) for column in run]
        if sparse.issparse(self.values):
            return (
                sparse.hstack(list(map(to_csr, blocks)), "csr") if blocks[1:] else to_csr(blocks[0])
            )
        numbers = np.hstack(blocks) if blocks[1:] else blocks[0]
        if (is_infinite := np.isinf(numbers)).any():
            row, index = np.argwhere(is_infinite)[0]
            raise self.locate_error(columns[index], CellError(row, numbers[row, index], "finite"))
        return numbers

    def _parse_cells(self, column: int, expected: str, ones: Collection[str]) -> Matrix:
        def parse_cell(cell: str) -> float | None:
            is_ambiguous = self.decimal == "," and _LOCALIZED_NUMBER.fullmatch(cell)
            return None if is_ambiguous else 1 if cell in ones else parse_number(cell)

        try:
            return convert_to_numbers(self.get_values(column), expected, parse_cell)[:, None]
        except CellError as error:
            error.advice += get_decimal_advice(error.value)
            raise self.locate_error(column, error) from None

    def get_values(self, column: int) -> Values:
        if (times := self.get_times(column)) is not None:
            return times
        return (
            to_dense(self.get_numbers([column]))[:, 0]
            if self.is_numeric[column]
            else self.get_strings(column)
        )

    def locate_error(self, column: int, error: CellError) -> DataError:
        subject = f"{error.value!r} in the column {self.names[column]!r}"
        return self.table.make_error(f"{subject} is not {error.expected}.{error.advice}", error.row)

    def report_unseen(self, column: int, categories: Sequence[str]) -> None:
        warn_ignored(self.table.path, categories, f"new categories of {self.names[column]!r}")


def get_decimal_advice(cell: str) -> str:
    return (
        " If it is a number, set the decimal separator: decimal=... (--decimal)."
        if _LOCALIZED_NUMBER.fullmatch(cell)
        else ""
    )
