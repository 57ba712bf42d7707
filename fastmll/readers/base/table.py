"""A parsed file: Arrow record batches, their locations, and what the format declares about them."""

import contextlib
import json
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, groupby
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from ...data.encoding import Strings, are_dates, convert_temporal_array, parse_uniform_dates
from ...data.matrices import to_dense
from ...lazy import pa, pc
from .errors import DataError
from .numbers import Numbers, parse_columns
from .options import Options

MAX_ABSENT_VALUES = 1 << 25
HEAD_ROWS = 20  # that rule out a type or a role before the whole column is scanned


class TableBatch(NamedTuple):
    records: Any  # an Arrow table, or None without columns
    path: Path
    numbers: Any  # of each row's line
    unit: str = "line"

    def take_rows(self, rows: Any) -> TableBatch:
        return self._replace(records=self.records.take(rows), numbers=np.take(self.numbers, rows))


@dataclass
class Declarations:
    """What a file's format says about its columns."""

    labels: list[str] = field(default_factory=list)
    text: list[str] = field(default_factory=list)
    index: list[str] = field(default_factory=list)  # the columns that identify rows
    categories: dict[str, list[str]] = field(default_factory=dict)  # empty if they are not listed
    dates: dict[str, Any] = field(default_factory=dict)  # of the columns that are numeric too
    class_names: dict[str, list[str]] = field(default_factory=dict)  # of integer codes
    hierarchy: list[tuple[str, str]] = field(default_factory=list)
    hierarchy_nodes: list[str] | None = None  # all the tags that the label column may hold
    groups: str | None = None
    weights: Any = None
    # A format without column names gives matrices. Its columns are only IDs, groups and classes.
    feature_matrix: Any = None
    label_matrix: Any = None  # the arguments of `ParsedLabels.from_matrix` after the path
    index_base: int | None = None  # of svmlight's features
    has_optional_fields: bool = False  # so a record may omit a column
    delimiter: str = ""  # of a spreadsheet's cells: a tab for a workbook
    contiguous_row_count: int | None = None  # if the rows after these are a sample of the input


@dataclass
class FileTable:
    """Columns are concatenated on demand, so that the unused ones cost nothing more."""

    path: Path
    batches: list[TableBatch]
    declared: Declarations = field(default_factory=Declarations)

    @classmethod
    def concatenate_parts(cls, parts: list[FileTable], path: Path | None = None) -> FileTable:
        """`path` names the parts in errors, if they are from several files."""
        first, batches = parts[0], [batch for part in parts for batch in part.batches]
        path = path if path and first.path != parts[-1].path else first.path
        return cls(path, batches, first.declared) if parts[1:] else first

    @property
    def has_matrix(self) -> bool:
        return self.declared.feature_matrix is not None or bool(self.declared.label_matrix)

    @cached_property
    def _segments(self) -> list[tuple[int, dict[str, Any]]]:
        """The row count and the columns of each run of batches with one schema."""
        runs = groupby(
            (batch.records for batch in self.batches if batch.records is not None),
            lambda records: records.schema,
        )
        tables = (pa.concat_tables(run) for _, run in runs)
        return [(len(t), dict(zip(t.column_names, t.columns, strict=True))) for t in tables]

    @cached_property
    def names(self) -> list[str]:
        return list(dict.fromkeys(chain.from_iterable(arrays for _, arrays in self._segments)))

    @cached_property
    def row_count(self) -> int:
        return sum(len(batch.numbers) for batch in self.batches)

    @cached_property
    def _names_by_spelling(self) -> dict[str, str]:
        return {n.casefold(): n for n in reversed(self.names)} | {n: n for n in self.names}

    def find_column(self, name: Any) -> str | None:
        """Return the column with this name as it is spelled, or else in any letter case."""
        names = self._names_by_spelling
        return None if name is None else names.get(name, names.get(name.strip().casefold()))

    @cached_property
    def first_rows(self) -> FileTable:
        """Rows that a stream's first batch has too."""
        records, path, numbers, unit = self.batches[0]
        return (
            self
            if records is None
            else FileTable(
                self.path, [TableBatch(records[:1000], path, numbers[:1000], unit)], self.declared
            )
        )

    def take_end_row(self, index: Literal[0, -1]) -> FileTable:
        """It is a copy, so that pickling it does not serialize the other rows."""
        batch = self.batches[index]
        return FileTable(self.path, [batch.take_rows([index % len(batch.numbers)])], self.declared)

    def get_array(self, name: str) -> Any:
        """Batches whose types have no common one are converted to strings."""
        parts = [
            arrays[name] if name in arrays else pa.chunked_array([pa.nulls(row_count)])
            for row_count, arrays in self._segments
        ]
        with contextlib.suppress(pa.ArrowException):
            tables = (pa.table([part], [""]) for part in parts)
            return (
                pa.concat_tables(tables, promote_options="permissive")[0] if parts[1:] else parts[0]
            )
        return pa.chunked_array(chunk for part in parts for chunk in format_cells(part).chunks)

    def get_head(self, name: str) -> list[Any]:
        """Return a column's first values, without nulls and empty strings."""
        array = self._segments[0][1].get(name)
        return (
            []
            if array is None
            else [v for v in array[:HEAD_ROWS].to_pylist() if v not in (None, "")]
        )

    def get_texts(self, name: str) -> Any:
        return format_cells(self.get_array(name)).fill_null("")

    def get_cells(self, name: str) -> Any:
        """Return a column as strings without padding. A null is the empty string."""
        return pc.utf8_trim_whitespace(self.get_texts(name))

    def get_distinct_fraction(self, name: str) -> float:
        return len(self.get_texts(name).unique()) / self.row_count

    def get_numbers(self, name: str) -> Any:
        """Return a column of plain numbers or booleans, or None."""
        _, values, is_numeric, decimal = self.parse_numbers([name], Options())
        return to_dense(values)[:, 0] if is_numeric.tolist() == [True] and not decimal else None

    def get_strings(self, name: str) -> Strings:
        encoded = self.get_cells(name).dictionary_encode().combine_chunks()
        return Strings(encoded.indices.to_numpy().astype(np.int64), encoded.dictionary.to_pylist())

    def get_times(self, name: str) -> Any:
        """Return timestamps or durations, or None if the column must be parsed cell by cell."""
        if pa.types.is_temporal((array := self.get_array(name)).type):
            return convert_temporal_array(array.combine_chunks())
        head = [cell for cell in self.get_head(name) if isinstance(cell, str)]
        return (
            parse_uniform_dates(format_cells(array).combine_chunks()) if are_dates(head) else None
        )

    def parse_numbers(
        self, names: list[str], options: Options, skipped: Collection[str] = ()
    ) -> Numbers:
        """The columns in `skipped` are known not to be numeric."""
        size, stored = len(names) * self.row_count, sum(n * len(a) for n, a in self._segments)
        if size > max(MAX_ABSENT_VALUES, 8 * stored):
            raise self.make_error(
                f"most records lack most of the {len(names):,} fields, which exceeds the limit of "
                f"{MAX_ABSENT_VALUES:,} values. Use the svmlight format for sparse data."
            )
        arrays = {name: None if name in skipped else self.get_array(name) for name in names}
        prefers_comma = bool(
            options.like and options.like.decimal == "," != self.declared.delimiter
        )
        return parse_columns(arrays, self.row_count, options.decimal, prefers_comma)

    def make_error(self, cause: str, row: int | None = None) -> DataError:
        for batch in self.batches:
            if row is not None and row < len(batch.numbers):
                return DataError(batch.path, cause, f"{batch.unit} {batch.numbers[row]}")
            row = row and row - len(batch.numbers)
        return DataError(self.path, cause)


def format_cells(array: Any) -> Any:
    """Cast to strings: lists and objects as JSON, and integral floats without an exponent."""
    if pa.types.is_nested(array.type):
        encode = json.JSONEncoder(ensure_ascii=False, default=str).encode
        return pa.chunked_array(
            [[c if c is None else encode(c) for c in array.to_pylist()]], pa.large_string()
        )
    strings = array.cast(pa.large_string())
    if not pa.types.is_floating(array.type):
        return strings
    integers = array.cast(pa.int64(), safe=False)
    return pc.if_else(
        pc.equal(integers.cast(array.type, safe=False), array),
        integers.cast(pa.large_string()),
        strings,
    )


def build_table(
    path: Path, numbers: Any, columns: Any, unit: str = "line", **declared: Any
) -> FileTable:
    """Build a table of one batch from an Arrow table, or a dict of lists or arrays."""
    records = (pa.table(columns) if columns else None) if isinstance(columns, dict) else columns
    return FileTable(path, [TableBatch(records, path, numbers, unit)], Declarations(**declared))


def deduplicate_names(names: Iterable[str]) -> list[str]:
    """Rename the second `x` to `x (2)`, and so on."""
    counts, unique_names = Counter[str](), []
    for name in names:
        counts[name] += 1
        while counts[name] > 1:
            name = f"{name} ({counts[name]})"
            counts[name] += 1
        unique_names.append(name)
    return unique_names
