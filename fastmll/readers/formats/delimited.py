"""CSV and TSV. pyarrow parses every cell as a string, so any role gets the original text."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import islice, pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv

from fastmll_kernels.cython.records import CsvScanner

from ..base import (
    LABEL_COLUMN_NAMES,
    BufferedSource,
    FileTable,
    Options,
    RecordBlock,
    ScanError,
    build_table,
)
from .layout import Rows, count_names, find_header_row, get_expected_names, name_columns

DELIMITERS = ",\t;|"
MAX_COLUMNS = 1 << 20
SAMPLE_RECORDS, MAX_NAME_LENGTH = 60, 10_000
MIN_CHUNK_BYTES = 1 << 16  # pyarrow tunes its parser after the first chunk of a block
BLOCK_BYTES_PER_COLUMN = 4096  # so that a block of a wide file has hundreds of rows
_RAGGED_ROW = (
    "the row has {0.actual_columns} cells, but the header has {0.expected_columns}. Quote any cell "
    "that contains the delimiter, or specify delimiter=... (--delimiter). Row IDs need a column in "
    "the header. Skip any notes after the table with footer=... (--footer)."
)


class CsvLayout(NamedTuple):
    rank: tuple[Any, ...]  # among the delimiters
    delimiter: str
    rows: Rows  # from the header on
    header: bytes
    start: int  # the header's offset in the input


def split_cells(record: str, delimiter: str) -> list[str]:
    """Split a record from `CsvScanner`. The csv module limits the length of a cell."""
    if '"' not in record:
        return [cell.strip() for cell in record.split(delimiter, MAX_COLUMNS)]
    escaped_delimiter = re.escape(delimiter)
    pattern = rf'{escaped_delimiter}(?:"((?:[^"]++|"")*+)")?([^{escaped_delimiter}]*+)'
    matches = islice(re.finditer(pattern, delimiter + record, re.DOTALL), MAX_COLUMNS + 1)
    return [((match[1] or "").replace('""', '"') + match[2]).strip() for match in matches]


def _build_scanner(source: BufferedSource, delimiter: str) -> CsvScanner:
    """Before the header is known, the widest line gives the width of a TSV file."""
    lines = source.peek_lines() if delimiter == "\t" else []
    return CsvScanner(delimiter, max([2, *(line.count("\t") + 1 for line in lines)]))


def _list_records(content: Any, offsets: Any) -> list[Any]:
    return [content[start : end - 1].data for start, end in pairwise(offsets[:, 1])]


def iter_rows(source: BufferedSource, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and the cells of each row, for a small file with ragged rows."""
    for block in source.iter_blocks(partial(_split_records, _build_scanner(source, delimiter), 0)):
        for offset, record in zip(
            block.offsets[:, 2], _list_records(block.content, block.offsets), strict=False
        ):
            yield block.first_line + offset, split_cells(str(record, "utf-8"), delimiter)


def _sample_layout(
    sample: bytearray, is_final: bool, scanner: CsvScanner, delimiter: str, options: Options
) -> CsvLayout | None:
    content, offsets = scanner.scan(sample, is_final)
    if not (records := _list_records(content, offsets[: SAMPLE_RECORDS + 1])):
        return None
    rows = [
        [cell[:MAX_NAME_LENGTH] for cell in split_cells(str(record, "utf-8"), delimiter)]
        for record in records
    ]
    header = rows[index := find_header_row(rows, options)]
    if header[-2:] == ["Approve", "Reject"] and len(rows[-1]) == len(header) - 2:
        del header[-2:]  # Mechanical Turk omits these two cells from the rows
    width = len(header)
    name_count = count_names(header, {"text", *LABEL_COLUMN_NAMES, *get_expected_names(options)})
    rank = (
        name_count,
        -index if name_count else 0,  # a later row with the same names is data
        (width > 1) * sum(len(row) == width for row in rows[index:]),
        width > 1 and delimiter == "\t",  # which a cell rarely contains
        width,
    )
    return CsvLayout(rank, delimiter, rows[index:], bytes(records[index]), offsets[index, 0])


def _detect_layout(source: BufferedSource, options: Options) -> CsvLayout | None:
    """Return None for an empty file."""
    sample = source.peek(1 + options.has_header)
    is_final = source.is_exhausted and len(sample) == len(source.buffer)
    layouts = (
        _sample_layout(sample, is_final, _build_scanner(source, delimiter), delimiter, options)
        for delimiter in options.delimiter
        or DELIMITERS + ((options.like and options.like.delimiter) or "")
    )
    layout = max(filter(None, layouts), key=lambda layout: layout.rank, default=None)
    if not layout and sample.count(b'"') % 2:
        raise ScanError(source.line, "unterminated quote")
    return layout


def _split_records(
    scanner: CsvScanner, footer: int, buffer: bytearray, is_final: bool
) -> tuple[Any, Any, int]:
    """The last `footer` records stay in the buffer, and are dropped at the end of the input."""
    content, offsets = scanner.scan(buffer, is_final)
    count = max(0, len(offsets) - 1 - footer)
    return (
        content[: offsets[count, 1]],
        offsets[: count + 1],
        offsets[-1 if is_final else count, 0],
    )


def parse_tables(source: BufferedSource, options: Options) -> Iterator[FileTable]:
    if not (layout := _detect_layout(source, options)):
        return
    source.consume_bytes(layout.start)
    if (width := len(layout.rows[0])) > MAX_COLUMNS:
        raise ScanError(source.line, f"the row exceeds the limit of {MAX_COLUMNS:,} cells")
    names, has_header = name_columns(source.path, layout.rows, f"line {source.line}", options)
    keys = list(map(str, range(width)))

    def parse_block(block: RecordBlock) -> FileTable:
        invalid_rows, content = list[Any](), block.content
        lines, chunk_size = block.first_line + block.offsets[:-1, 2], len(content) + 1
        if not (content == ord("\r")).any():  # pyarrow would drop the LF of a CRLF between chunks
            chunk_size = max(
                MIN_CHUNK_BYTES,
                4 * BLOCK_BYTES_PER_COLUMN * width,
                2 * np.diff(block.offsets[:, 1]).max(),
            )
        read_options = pyarrow.csv.ReadOptions(
            use_threads=False, block_size=min(chunk_size, 1 << 30), column_names=keys
        )
        parse_options = pyarrow.csv.ParseOptions(
            delimiter=layout.delimiter,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=lambda row: invalid_rows.append(row) or "error",  # type: ignore[func-returns-value]
        )
        convert_options = pyarrow.csv.ConvertOptions(
            default_column_type=pa.string(),
            include_columns=list(map(str, names)),
            check_utf8=bool(content.max() > 127),
        )
        try:
            records = pyarrow.csv.read_csv(
                pa.BufferReader(content), read_options, parse_options, convert_options
            )
        except pa.ArrowInvalid as error:
            content.tobytes().decode()  # which raises the error for another encoding
            if not invalid_rows:
                raise ScanError(lines[0], f"invalid CSV ({error})") from None
            raise ScanError(
                lines[invalid_rows[0].number - 1], _RAGGED_ROW.format(invalid_rows[0])
            ) from None
        records = records.rename_columns(list(names.values()))
        return build_table(source.path, lines, records, delimiter=layout.delimiter)

    scanner = CsvScanner(layout.delimiter, width, layout.header * has_header)
    split = partial(_split_records, scanner, options.footer or 0)
    yield from source.map_blocks(
        parse_block, source.iter_blocks(split, min(BLOCK_BYTES_PER_COLUMN * width, 1 << 25))
    )
