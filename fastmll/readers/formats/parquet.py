"""Parquet, with the metadata that pandas and Hugging Face store in it."""

import base64
import contextlib
import json
from collections.abc import Iterator
from typing import Any

import numpy as np
from pyarrow import parquet, types

from ..base import (
    BufferedSource,
    DataError,
    Declarations,
    FileTable,
    Options,
    build_table,
    deduplicate_names,
    pa,
)

MAX_BATCH_ROWS, BATCH_BYTES = 1 << 14, 1 << 22
SAMPLE_ROWS = 1000


@contextlib.contextmanager
def _open_file(source: BufferedSource, is_streamed: bool) -> Iterator[Any]:
    # A stream must not hold a whole row group, or keep the mapped pages resident.
    modes = (
        {"buffer_size": BATCH_BYTES, "pre_buffer": False} if is_streamed else {"memory_map": True}
    )
    try:
        yield parquet.ParquetFile(source.get_seekable(), **modes)
    except (pa.ArrowException, KeyError, TypeError, json.JSONDecodeError) as error:
        raise DataError(source.path, f"invalid or corrupt Parquet file ({error})") from None


def parse_tables(source: BufferedSource, options: Options) -> Iterator[FileTable]:
    with _open_file(source, options.is_streamed) as file:
        (declared, range_indices), start = _read_metadata(file), 0
        for records in (
            file.iter_batches(_count_batch_rows(file)) if options.is_streamed else [file.read()]
        ):
            rows = np.arange(start, start := start + len(records))
            arrays = map(_decode_array, pa.table(records).columns)
            columns = dict(zip(deduplicate_names(records.column_names), arrays, strict=True))
            columns |= {
                name: index.start + index.step * rows for name, index in range_indices.items()
            }
            yield build_table(source.path, rows + 1, columns, "row", **vars(declared))


def estimate_decoded_bytes(source: BufferedSource) -> float:
    """From the first rows, since the metadata has only the sizes of the encoded columns."""
    with _open_file(source, is_streamed=True) as file:
        records = next(file.iter_batches(min(_count_batch_rows(file), SAMPLE_ROWS)), None)
        return records.nbytes / len(records) * file.metadata.num_rows if records else 0


def _count_batch_rows(file: Any) -> int:
    n_bytes = sum(file.metadata.row_group(i).total_byte_size for i in range(file.num_row_groups))
    return max(1, min(MAX_BATCH_ROWS, BATCH_BYTES * file.metadata.num_rows // max(n_bytes, 1)))


def _read_metadata(file: Any) -> tuple[Declarations, dict[str, range]]:
    """Also return the values of a named RangeIndex, which is not stored as a column."""
    declared, range_indices, metadata = Declarations(), {}, file.metadata.metadata or {}
    for level in json.loads(metadata.get(b"pandas", "{}")).get("index_columns", ()):
        match level:
            case str():
                declared.index.append(level)
            case {"name": str(name), "start": start, "stop": stop, "step": step}:
                values = range(start, stop, step)
                if len(values) == file.metadata.num_rows and name not in file.schema_arrow.names:
                    range_indices[name] = values
    declared.index += range_indices
    # pyarrow restores only dictionaries of strings, but the writer's schema has all of them.
    if stored := metadata.get(b"ARROW:schema"):
        schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(stored)))
        declared.categories = {
            field.name: [] for field in schema if types.is_dictionary(field.type)
        }
        metadata = (schema.metadata or {}) | metadata
    features = json.loads(metadata.get(b"huggingface", "{}")).get("info", {}).get("features") or {}
    for name, feature in features.items():
        match feature:
            case (
                {"names": list(names)}
                | {"feature": {"names": list(names)}}
                | [{"names": list(names)}]
            ):
                declared.class_names[name] = list(map(str, names))
    return declared, range_indices


def _decode_array(array: Any) -> Any:
    """Replace dictionaries, extension types and bytes with plain types."""
    if types.is_dictionary(arrow_type := array.type):
        return _decode_array(array.cast(arrow_type.value_type))
    if arrow_type == pa.uuid():
        return pa.array([cell and str(cell) for cell in array.to_pylist()], pa.string())
    if isinstance(arrow_type, pa.BaseExtensionType):
        return _decode_array(array.cast(arrow_type.storage_type))
    if "binary" in str(arrow_type).partition("<")[0]:
        return pa.array(
            [cell and cell.decode(errors="backslashreplace") for cell in array.to_pylist()],
            pa.large_string(),
        )
    return array.cast(pa.large_string()) if types.is_string_view(arrow_type) else array
