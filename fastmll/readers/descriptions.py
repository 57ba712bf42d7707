"""Reader for label descriptions: Annif vocabularies, CSV and TSV tables, and OBO files."""

import re
from collections.abc import Iterator
from pathlib import Path

from ..data.encoding import is_number
from .base import BufferedSource, DataError, ScanError, open_source
from .formats.delimited import iter_rows
from .ontology import is_obo, is_obsolete, read_stanzas

_UNSUPPORTED_SUFFIX = re.compile(r"\.(xlsx?|ods|zip|parquet|jsonl?|ya?ml|xml|ttl|rdf|owl|nt)")
_URI = re.compile(r"<[^<>]+>|[A-Za-z][\w+.-]*:\S+")
_ANNIF_LINE = re.compile(rf"\s*({_URI.pattern}) *(\t[^\t]*){{0,2}}\s*")
_COLUMN_NAME = re.compile(
    r"((pref|preferred|alt|short|long|full)?[ _]?"
    r"(id|uri|code|label|tag|term|class|category|subject|topic"
    r"|name|title|text|description|definition|synonym|notation)s?)+"
    r"(_[a-z]{2,3}(-\w+)?|[ _]?\d)?",
    re.IGNORECASE,
)
_DEFAULT_HEADER = re.compile(r"0\t1(\t2.*)?|([A-Za-z_ ]+)1\t(\2)2(\t.*)?")  # 0, 1 or V1, V2
_EXACT_SYNONYM = re.compile(r'"((?:[^"\\]|\\.)*)"\s+EXACT\b')

Row = tuple[int, list[str]]  # the line number and the cells


def read_descriptions(path: Path) -> dict[str, list[str]]:
    """Map each label to its distinct texts, preferred name first. Labels with none are omitted."""
    descriptions: dict[str, list[str]] = {}
    with open_source(path, "utf-8") as source:
        if _UNSUPPORTED_SUFFIX.fullmatch(suffix := source.suffix):
            raise DataError(path, f"unsupported file type {suffix}. Convert it to CSV, TSV or OBO.")
        for label, texts in (_read_obo if is_obo(source) else _read_table)(source):
            descriptions.setdefault(label, []).extend(filter(None, texts))
    if not any(descriptions.values()):
        raise DataError(path, "the file has no label descriptions")
    return {label: list(dict.fromkeys(texts)) for label, texts in descriptions.items() if texts}


def _read_obo(source: BufferedSource) -> Iterator[tuple[str, list[str]]]:
    for term, clauses in read_stanzas(source, {"name", "synonym"})["term"].items():
        if not is_obsolete(clauses):
            matches = filter(None, map(_EXACT_SYNONYM.match, clauses.get("synonym", ())))
            texts = [*clauses.get("name", ()), *(match[1] for match in matches)]
            yield (
                term,
                [
                    re.sub(r"\\([nWt]|(.))", lambda match: match[2] or " ", text).strip()
                    for text in texts
                ],
            )


def _read_table(source: BufferedSource) -> Iterator[tuple[str, list[str]]]:
    rows = [(number, cells) for number, cells in _read_rows(source) if any(cells[1:])]
    header = list(map(str.lower, rows.pop(0)[1])) if rows and _has_header(rows) else []
    excluded = {index for index, name in enumerate(header) if name == "notation"}
    label_index = 0
    if "uri" in header and any(name.startswith("label_") for name in header):  # Annif CSV
        label_index = header.index("uri")
        excluded = {index for index, name in enumerate(header) if not name.startswith("label_")}
    elif header[2:] and not header[0] and header[1] in ("id", "uri", "label", "tag"):
        label_index, excluded = 1, excluded | {0}  # pandas and R write row numbers in column 0
    excluded.add(label_index)
    for number, cells in rows:
        label = re.sub(r"^<([^<>]*)>$", r"\1", "".join(cells[label_index : label_index + 1]))
        if not label:
            raise ScanError(number, f"the label in column {label_index + 1} is empty")
        yield label, [cell for index, cell in enumerate(cells) if index not in excluded]


def _read_rows(source: BufferedSource) -> list[Row]:
    """Return the rows that are not blank, without the notation of an Annif TSV."""
    lines = source.peek_lines()
    # In Annif's TSV, quotes are literal.
    if "\t" in "".join(lines) and all(map(_ANNIF_LINE.fullmatch, lines)):
        return [
            (number, list(map(str.strip, line.split("\t")[:2])))
            for number, line in source.iter_lines()
        ]
    rows = list(iter_rows(source, _detect_delimiter(lines)))
    for number, (cell, *others) in rows:
        if not others:
            raise ScanError(
                number,
                f"expected a label and a description, but found a single column: {cell[:40]!r}",
            )
    return rows


def _detect_delimiter(lines: list[str]) -> str:
    """Choose the delimiter on the most `lines`. Ties go to a tab, then to the leftmost one."""
    unquoted = [re.sub(r'^\s*"[^"\t]*"', "", line) for line in lines]

    def rank_delimiter(delimiter: str) -> tuple[int, bool, int]:
        offsets = [line.index(delimiter) for line in unquoted if delimiter in line]
        return len(offsets), delimiter == "\t", -sum(offsets)

    # Only a quoted cell continues on a line without the delimiter, so the first line must have it.
    return max([d for d in "\t;," if d in "".join(unquoted[:1])] or "\t;,", key=rank_delimiter)


def _has_header(rows: list[Row]) -> bool:
    """Raise an error if the first row is ambiguous: a header read as data adds a label."""
    number, (label, *texts) = rows[0]
    has_names = any(map(_COLUMN_NAME.fullmatch, texts)) and not (
        _URI.fullmatch(label) or is_number(label)
    )
    if has_names or _DEFAULT_HEADER.fullmatch("\t".join([label, *texts])):
        return True
    is_identifier, *others = (
        _URI.fullmatch(cells[0]) or re.search(r"\d", cells[0]) for _, cells in rows
    )
    if not is_identifier and (_COLUMN_NAME.fullmatch(label) or (others[1:] and all(others))):
        raise ScanError(
            number,
            f"ambiguous header: {label[:40]!r} could be a column name or a label. "
            "Start the file with a header that names the columns label and description.",
        )
    return False
