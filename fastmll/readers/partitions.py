"""Files as partitions of bounded size, which an engine's tasks read."""

import threading
import uuid
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..data.dataset import Dataset
from ..diagnostics import suppress_warnings
from ..engines import Engine
from ..io.paths import list_files
from .base import (
    DataError,
    FileTable,
    Options,
    TableBatch,
    build_table,
    is_label_file,
    open_source,
    pa,
)
from .formats import check_same_columns, detect_format, parse_batches, parse_files
from .formats.layout import reject_totals
from .reading import read_table
from .sampling import TableSample, append_sample, find_first_value

STREAMED_FORMATS = "csv", "jsonl", "json", "parquet", "fasttext", "annif", "text", "fasta"


class FileGroup(NamedTuple):
    """One large file, or several small ones."""

    paths: Sequence[Path]
    max_bytes: int  # of a partition
    token: str  # which is unique to one scan

    def iterate_tables(self, options: Options) -> Iterator[FileTable]:
        parts: list[FileTable] = []
        n_bytes = 0
        for part in parse_files(self.paths, replace(options, is_streamed=True)):
            parts.append(part)
            n_bytes += sum(batch.records.nbytes for batch in part.batches if batch.records)
            if n_bytes >= self.max_bytes:
                yield FileTable.concatenate_parts(parts)
                parts, n_bytes = [], 0
        if parts:
            yield FileTable.concatenate_parts(parts)


class Partition(NamedTuple):
    group: FileGroup
    position: int  # in the group
    is_last: bool
    rows: range  # among those of all the files
    column_names: Sequence[str]  # of all the files, whose records may omit fields


def find_unsupported_reason(path: Path, options: Options) -> str | None:
    """Return what prevents reading the input in partitions, if anything does."""
    if not (paths := list_files(path)) or not paths[0].is_file():
        return "the input is not a regular file"
    with open_source(paths[0], options.encoding) as source:
        format = options.format or detect_format(source, options)
    if format not in STREAMED_FORMATS:
        return f"the format {format!r} is read whole"
    table = next(parse_batches(path, replace(options, is_streamed=True)), None)
    if table and is_label_file(options.labels, table):
        return "a label file is joined in memory"
    default = options.like and options.like.long_format
    is_long = default if options.long_format is None else options.long_format
    return "the long format is merged in memory" if is_long else None


def group_files(path: Path, max_bytes: int) -> list[FileGroup]:
    groups: list[list[Path]] = []
    n_bytes = max_bytes
    for file_path in list_files(path):
        if n_bytes + (size := file_path.stat().st_size) > max_bytes // 4:  # they may be compressed
            groups.append([])
            n_bytes = 0
        groups[-1].append(file_path.absolute())
        n_bytes += size
    return [FileGroup(paths, max_bytes, uuid.uuid4().hex) for paths in groups]


def scan_files(
    engine: Engine, groups: Sequence[FileGroup], options: Options
) -> tuple[list[Partition], FileTable]:
    """Return the partitions, and a table of the first one's rows and a sample of the others'."""

    def iterate_tables() -> Generator[tuple[FileGroup, FileTable]]:
        return ((group, table) for group in groups for table in group.iterate_tables(options))

    with closing(iterate_tables()) as tables:
        first_group, first = next(tables, (groups[0], None))
    if not first:
        raise DataError(first_group.paths[0], "the file has no rows")
    filled_columns = {name for name in first.names if first.get_head(name)}
    scanner = _Scanner(options, first_group, first.take_end_row(0), filled_columns)
    scan = engine.reduce_results(scanner.scan_group, _Scan.merge_with, enumerate(groups))
    table = append_sample(first, scan.sample.batches)
    rare_rows = {
        (row.path, row.numbers[0]): row
        for name, row in scan.first_values.items()
        if not find_first_value(table, name)
    }
    table = append_sample(first, [*scan.sample.batches, *rare_rows.values()])
    partitions, start = [], 0
    for group, counts in zip(groups, scan.row_counts, strict=True):
        for position, count in enumerate(counts):
            rows, is_last = range(start, start := start + count), position == len(counts) - 1
            partitions.append(Partition(group, position, is_last, rows, table.names))
    with suppress_warnings():
        reject_totals(scan.last_row or first, (table for _, table in iterate_tables()), options)
    return partitions, table


class _Scan(NamedTuple):
    row_counts: list[list[int]]  # by group and partition
    sample: TableSample
    first_values: dict[str, TableBatch]  # a row for each column that may be empty in the sample
    last_row: FileTable | None

    def merge_with(self, other: _Scan) -> _Scan:
        return _Scan(
            self.row_counts + other.row_counts,
            self.sample.merge_with(other.sample),
            other.first_values | self.first_values,
            other.last_row or self.last_row,
        )


class _Scanner(NamedTuple):
    options: Options
    first_group: FileGroup
    first_row: FileTable
    filled_columns: set[str]  # in the first rows

    def scan_group(self, index: int, group: FileGroup) -> _Scan:
        counts, sample, first_values = list[int](), TableSample(), dict[str, TableBatch]()
        random, last_row = np.random.default_rng(index), None
        with suppress_warnings():  # each partition would repeat them
            for table in group.iterate_tables(self.options):
                check_same_columns(self.first_row, table)
                if counts or group.token != self.first_group.token:
                    keys = random.random(table.row_count)
                    sample = sample.merge_with(TableSample.from_table(table, keys))
                counts.append(table.row_count)
                last_row = table.take_end_row(-1)
                for name in table.names:
                    is_known = name in self.filled_columns or name in first_values
                    if not is_known and (row := find_first_value(table, name)):
                        first_values[name] = row
        return _Scan([counts], sample, first_values, last_row)


# A compressed or quoted file has no random access, so each thread continues its last read.
_cursor = threading.local()


def parse_partition(partition: Partition, options: Options) -> FileTable:
    group, position = partition.group, partition.position
    token, last_options, next_position, tables = vars(_cursor).pop("state", ("", None, 0, None))
    if token != group.token or last_options is not options or next_position > position:
        next_position, tables = 0, group.iterate_tables(options)
    with suppress_warnings():
        table = next(islice(tables, position - next_position, None), None)
    if not table or table.row_count != len(partition.rows):
        raise DataError(group.paths[0], "the file has changed since it was first read")
    if not partition.is_last:
        _cursor.state = group.token, options, position + 1, tables
    if absent := sorted({*partition.column_names} - {*table.names}):
        empty_columns = build_table(table.path, [], dict.fromkeys(absent, pa.nulls(0)))
        return FileTable.concatenate_parts([table, empty_columns])
    return table


def read_partition(partition: Partition, options: Options, allows_no_tags: bool = True) -> Dataset:
    """Without `allows_no_tags`, a partition with an empty label column has no Y, as a file does."""
    table = parse_partition(partition, options)
    with suppress_warnings():
        return read_table(table, replace(options, is_partition=allows_no_tags))
