"""Step 1: parsing. Each format's `parse_tables` yields a file's batches of rows."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

from ...io.paths import list_files
from ..base import BufferedSource, DataError, FileTable, Options, format_names, open_source
from .detection import detect_format
from .layout import reject_totals

# The module of each format, if it has another name.
MODULES: dict[str | None, str] = {
    "csv": "delimited",
    "numpy": "arrays",
    **dict.fromkeys(["json", "jsonl"], "json_records"),
    **dict.fromkeys(["fasttext", "annif", "text"], "documents"),
}


def parse_source(source: BufferedSource, options: Options) -> Iterator[FileTable]:
    return import_module(f".{MODULES.get(options.format, options.format)}", __name__).parse_tables(
        source, options
    )


def parse_batches(path: Path, options: Options) -> Iterator[FileTable]:
    """Yield the batches of a file, directory or glob pattern."""
    if not (paths := list_files(path)):
        raise DataError(path, "no files found")
    yield from parse_files(paths, options, requires_rows=True)


def parse_files(
    paths: Sequence[Path], options: Options, requires_rows: bool = False
) -> Iterator[FileTable]:
    """Yield the batches that have rows."""
    first_part = None
    for file_path in paths:
        with open_source(file_path, options.encoding) as source:
            format = options.format or detect_format(source, options)
            if paths[1:] and format in ("arff", "svmlight", "numpy"):
                raise DataError(
                    file_path, f"the format {format!r} cannot be read from several files"
                )
            for part in parse_source(source, replace(options, format=format)):
                if paths[1:]:
                    check_same_columns(first_part := first_part or part.first_rows, part)
                if part.row_count:
                    requires_rows = False
                    yield part
    if requires_rows and not (options.is_streamed and format == "text"):
        raise DataError(source.path, "the file has no rows")


def check_same_columns(first: FileTable, other: FileTable) -> None:
    """A column's class names are part of its type."""
    if first.declared.has_optional_fields or other.declared.has_optional_fields:
        return
    first_names, other_names = (
        {name + str(table.declared.class_names.get(name, "")) for name in table.names}
        for table in (first, other)
    )
    if first_names and (differences := sorted(first_names ^ other_names)):
        raise other.make_error(
            f"the columns differ from those of {first.path}: {format_names(differences)}"
        )


def parse_file(path: Path, options: Options) -> FileTable:
    """Return all the rows as one table."""
    table = FileTable.concatenate_parts(list(parse_batches(path, options)), path)
    reject_totals(table, [table], options)
    return table
