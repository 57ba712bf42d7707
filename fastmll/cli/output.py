"""Table, JSON and progress output. Names from input files are never interpreted as markup."""

import json
import math
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any

import click

from ..io.text import replace_unprintable


def _to_json_value(value: Any) -> Any:
    """Convert arrays to lists, and non-finite floats, which JSON cannot represent, to None."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_to_json_value(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def print_status(line: str) -> None:
    print(replace_unprintable(line), file=sys.stderr)  # click.echo would bypass the progress bar


def print_json(value: Any) -> None:
    click.echo(json.dumps(_to_json_value(value), indent=2))


def flatten_and_flush[T](file: IO[str], batches: Iterable[Iterable[T]]) -> Iterator[T]:
    """Yield the items of `batches`, flushing `file` after each batch for a consumer on a pipe."""
    for batch in batches:
        yield from batch
        file.flush()


def write_json_records(file: IO[str], batches: Iterable[Iterable[Any]], as_lines: bool) -> None:
    """Stream batches of records as one JSON array, or as JSON Lines if `as_lines`."""
    prefix = "["
    for record in flatten_and_flush(file, batches):
        file.write(f"{json.dumps(record)}\n" if as_lines else f"{prefix}\n{json.dumps(record)}")
        prefix = ","
    file.write("" if as_lines else "[]\n" if prefix == "[" else "\n]\n")
    file.flush()


def _format_cell(value: Any) -> str:
    if isinstance(value, float):
        return "n/a" if math.isnan(value) else f"{value:.4f}"
    text = f"{value:,}" if isinstance(value, int) else str(value)
    return text if text.isprintable() else repr(text)


def print_table(header: Sequence[str] | None, rows: Iterable[Sequence[Any]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    table = Table(
        box=box.SIMPLE_HEAD if header else None,
        show_header=bool(header),
        show_edge=False,
        pad_edge=False,
    )
    for index, name in enumerate(header or ["", ""]):
        table.add_column(name, justify="right" if index and header else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(_format_cell, row))
    width = None if sys.stdout.isatty() else 200
    Console(markup=False, emoji=False, highlight=False, width=width).print(table)


def make_progress_bar(length: int, label: str) -> Any:
    return click.progressbar(
        length=length, label=label, file=sys.stderr, hidden=not sys.stderr.isatty()
    )
