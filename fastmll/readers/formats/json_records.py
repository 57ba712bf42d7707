"""JSON Lines and JSON arrays. Each record is a row, whose fields are the columns."""

import contextlib
import json
import re
from collections.abc import Iterator
from functools import partial
from itertools import batched, chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json

from fastmll_kernels.cython.records import count_lines, split_json_array

from ..base import (
    BufferedSource,
    Declarations,
    FileTable,
    Options,
    RecordBlock,
    ScanError,
    TableBatch,
    split_lines,
)

SAMPLE_BYTES = 1 << 13  # of a block, from which its types are inferred
MAX_TYPE_EXPANSION = 8  # a type that is this much longer than a record has mostly absent fields
IRREGULAR_BATCH_ROWS = 128  # which bounds the nulls for a field that few records have

type Record = dict[str, Any]


def parse_tables(source: BufferedSource, options: Options) -> Iterator[FileTable]:
    while len(source.buffer.lstrip()) < 2 and source.fill_buffer():
        pass
    # In a label file of JSON Lines, each line may be an array of tags.
    is_array = re.match(
        rb"\s*+\[\s*+\{" if options.format == "jsonl" else rb"\s*+\[", source.buffer
    )
    blocks = source.iter_blocks(split_json_array if is_array else split_lines)
    yield from source.map_blocks(partial(_parse_block, source.path, options), blocks)


def _parse_block(path: Path, options: Options, block: RecordBlock) -> FileTable:
    sample = block.content[: block.content.find(b"\n", SAMPLE_BYTES) + 1 or None]
    records = [
        _parse_record(*line, options) for line in _list_lines(block._replace(content=sample))
    ]
    is_export = any(map(_is_task, records))
    batches = [] if is_export else _parse_uniform(path, block, records)
    declared = Declarations(["annotations"] * is_export, has_optional_fields=True)
    return FileTable(path, batches or _parse_irregular(path, block, options), declared)


def _list_lines(block: RecordBlock) -> list[tuple[int, str]]:
    """An array's elements have the numbers of the lines on which they start."""
    return [
        (number if block.offsets is None else block.first_line + block.offsets[index], line)
        for index, (number, line) in enumerate(block.iter_lines())
        if line.strip()
    ]


def _parse_uniform(path: Path, block: RecordBlock, records: list[Record]) -> list[TableBatch]:
    """Parse with pyarrow. Return no batch unless all the records have the types of the first ones.

    With its own inference, pyarrow would convert strings to timestamps, and allocate a full column
    for each rare field.
    """
    content, size = block.content, len(block.content)
    with contextlib.suppress(ValueError, TypeError, OverflowError, pa.ArrowException):
        record_type, line_count = pa.array(records).type, count_lines(content, size)
        if len(str(record_type)) * line_count > MAX_TYPE_EXPANSION * size:
            return []
        read_options = pyarrow.json.ReadOptions(use_threads=False, block_size=size + 1)
        parse_options = pyarrow.json.ParseOptions(pa.schema(record_type), None, "error")
        table = pyarrow.json.read_json(pa.BufferReader(content), read_options, parse_options)
        offsets = np.arange(line_count) if block.offsets is None else block.offsets
        is_aligned = len(table) == line_count  # so there is no blank or unterminated line
        numbers = block.first_line + offsets if is_aligned else [n for n, _ in _list_lines(block)]
        return [TableBatch(table, path, numbers)] * (len(numbers) == len(table))
    return []


def _parse_irregular(path: Path, block: RecordBlock, options: Options) -> list[TableBatch]:
    batches = []
    for lines in batched(_list_lines(block), IRREGULAR_BATCH_ROWS, strict=False):
        records = [_parse_record(number, line, options) for number, line in lines]
        records = [_flatten_task(record) if _is_task(record) else record for record in records]
        names = dict.fromkeys(chain.from_iterable(records)) or [""]
        columns = {name: _build_array([record.get(name) for record in records]) for name in names}
        batches.append(TableBatch(pa.table(columns), path, [number for number, _ in lines]))
    return batches


def _parse_record(number: int, line: str, options: Options) -> Record:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise ScanError(
            number,
            f"invalid JSON ({getattr(error, 'msg', error)}). Expected one object per line, "
            "or an array.",
        ) from None
    if options.is_label_file and not isinstance(record, dict):
        return {"tags": record if isinstance(record, list | None) else [record]}
    # By default, pandas writes one object that maps each column to its values by row number.
    if not isinstance(record, dict) or {
        isinstance(v, dict) and "0" in v for v in record.values()
    } == {True}:
        raise ScanError(
            number,
            'expected an object for each row, such as {"text": "...", "tags": []}. '
            "From pandas, write the file with orient='records'.",
        )
    return record


def _is_task(record: Record) -> bool:
    return isinstance(record.get("data"), dict) and isinstance(record.get("annotations"), list)


def _flatten_task(task: Record) -> Record:
    """Return a Label Studio task's data, and the choices of its last completed annotation.

    `annotations` has all of them, or None if there is no such result. Each control has a field too.
    """
    choices: Record = {}
    annotations = [
        a for a in task["annotations"] if isinstance(a, dict) and not a.get("was_cancelled")
    ]
    results = annotations[-1].get("result") if annotations else None
    for result in results if isinstance(results, list) else ():
        match result:
            case {
                "from_name": str(control),
                "value": {"choices": list(tags)} | {"taxonomy": list(tags)},
            }:
                choices[control] = [
                    "/".join(map(str, tag)) if isinstance(tag, list) else tag for tag in tags
                ]
    # Yes and No are the values of a label that has the control's name.
    labels = [
        control if str(tag).lower() == "yes" else tag
        for control, tags in choices.items()
        for tag in tags
        if str(tag).lower() != "no"
    ]
    is_known = choices or results == []
    return (
        {"id": task.get("id")}
        | task["data"]
        | choices
        | {"annotations": labels if is_known else None}
    )


def _build_array(cells: list[Any]) -> Any:
    """Mixed types become strings, as do objects, whose keys may all differ."""
    items = chain.from_iterable(cell if isinstance(cell, list) else [cell] for cell in cells)
    with contextlib.suppress(pa.ArrowException, OverflowError, UnicodeError):
        if not any(isinstance(item, dict | list) for item in items):
            return pa.array(cells)
    texts = (
        cell if isinstance(cell, str | None) else json.dumps(cell, ensure_ascii=False)
        for cell in cells
    )
    return pa.array([text and text.encode(errors="replace") for text in texts], pa.string())
