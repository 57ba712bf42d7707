"""FASTA. Each record is a row with the columns `id` and `sequence`."""

import re
from collections.abc import Iterator
from typing import Any

from ..base import BufferedSource, FileTable, Options, ScanError, build_table

_RECORD_ID = re.compile(r">\s*(?:(?:sp|tr)\|([^|\s]+)|(\S+))")  # a UniProt accession, or a word


def _split_records(buffer: bytearray, is_final: bool) -> tuple[Any, None, int]:
    """Only the next header ends a record."""
    end = len(buffer) if is_final else buffer.rfind(b"\n>") + 1
    return buffer[:end], None, end


def parse_tables(source: BufferedSource, options: Options) -> Iterator[FileTable]:
    for block in source.iter_blocks(_split_records):
        records: dict[int, list[str]] = {}  # the ID and the sequence's parts, by line number
        for number, line in block.iter_lines():
            if not (line := line.strip()) or line.startswith(";"):
                continue
            if match := _RECORD_ID.match(line):
                records[number] = record = [match[1] or match[2]]
            elif line == ">":
                raise ScanError(number, "the FASTA header has no ID after '>'")
            elif not records:
                raise ScanError(
                    number, f"sequence data before the first FASTA header ('>ID'): {line[:40]!r}"
                )
            elif ">" in line:  # from concatenating files that lack a final newline
                raise ScanError(
                    number, "'>' in sequence data. A FASTA header must start on a new line."
                )
            else:
                record += line.split()
        # Lower case (soft masking) and a final `*` (the stop codon) do not change the residues.
        sequences = ["".join(parts).upper().rstrip("*") for _, *parts in records.values()]
        columns = {"id": [record[0] for record in records.values()], "sequence": sequences}
        yield build_table(source.path, list(records), columns, index=["id"], text=["sequence"])
