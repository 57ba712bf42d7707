"""One document per line: fastText, Annif TSV and plain text."""

import re
from collections.abc import Iterator

from ..base import BufferedSource, FileTable, Options, ScanError, build_table
from .detection import ANNIF_LINE

_FASTTEXT_LABELS = re.compile(r"(?<![^\s,])(__label__\S+)")


def _parse_fasttext(_: int, line: str) -> tuple[str, list[str]]:
    parts = _FASTTEXT_LABELS.split(line)
    return "".join(parts[::2]).strip(), [
        tag.rstrip(",") for tag in "".join(parts[1::2]).split("__label__")[1:]
    ]


def _parse_annif(number: int, line: str) -> tuple[str, list[str]]:
    if match := ANNIF_LINE.fullmatch(line):
        return match[1].rstrip(), re.findall(r"[^<>\s]+", match[2])
    if "\t" in (line := line.rstrip()):
        cell = line.rpartition("\t")[2][:40]
        raise ScanError(
            number, f"expected subjects (<uri> <uri>) after the tab, but found {cell!r}"
        )
    return line, []


def parse_tables(source: BufferedSource, options: Options) -> Iterator[FileTable]:
    """In plain text a blank line is an empty document, so that output rows match input lines."""
    parse_line = {"fasttext": _parse_fasttext, "annif": _parse_annif}.get(options.format or "")
    for block in source.iter_blocks():
        lines = {
            number: line for number, line in block.iter_lines() if not parse_line or line.strip()
        }
        rows = (
            parse_line(number, line) if parse_line else [line] for number, line in lines.items()
        )
        columns = dict(zip(["text", "tags"], zip(*rows, strict=True), strict=False))
        yield build_table(source.path, list(lines), columns, text=["text"])
