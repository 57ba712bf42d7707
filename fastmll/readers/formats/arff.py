"""Dense, sparse and hierarchical ARFF, with labels declared by Mulan XML or MEKA's -C option."""

import re
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np

from fastmll_kernels.cython.rows import KINDS, ArffScanner, ScanError, unescape

from ...data.encoding import TRUTHS, collect_timestamps, convert_to_milliseconds
from ..base import (
    BufferedSource,
    DataError,
    FileTable,
    Options,
    count_columns,
    deduplicate_names,
    is_label_file,
)
from .matrix_table import MatrixTable
from .scanning import build_matrix, scan_rows

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_ATTRIBUTE = re.compile(
    rf"""@attribute\s+({_QUOTED}|[^\s{{'"][^\s{{]*+)\s*+(\S.*)""", re.IGNORECASE
)
_LEVEL = re.compile(rf"\s*+({_QUOTED}|[^,}}]*+)\s*+([,}}])")
_RELATION = re.compile(rf"(?i)@relation\s*+((?:{_QUOTED}|[^%])*+)")
_DATE_PARTS = {"yy": "%y", "MMM": "%b", "MMMM": "%B", "EEEE": "%A"} | {
    java: f"%{python}" for java, python in zip("yMdHhmsSaEDZX", "YmdHIMSfpajzz", strict=True)
}
_MEKA_COUNT = re.compile(r"(?<![\w-])-[Cc]\s+(-?\d{1,9})")


def _unquote(text: str) -> str:
    return unescape(text[1:-1]) if text[:1] in ("'", '"') else text.strip()


class _Type(NamedTuple):
    kind: str  # one of the scanner's KINDS
    levels: dict[str, float] | None = None  # a text attribute starts with "", for sparse rows
    spellings: tuple[bytes, bytes] = b"", b""
    omitted: float = 0
    paths: list[str] | None = None  # of a hierarchical attribute
    date_format: str = ""  # in Java's letters


def _parse_type(text: str, line: int) -> _Type:
    if not text.startswith("{"):
        word, argument = re.findall(r"(?s)([^\s%\[(]*).?(.*)", text)[0]
        match word.lower():
            case "numeric" | "real" | "integer":
                return _Type("number")
            case "string":
                return _Type("text", {"": 0})
            case "date":
                pattern = _unquote(_RELATION.findall(f"@relation {argument}")[0].strip())
                return _Type("text", {"": 0}, date_format=pattern or "yyyy-MM-dd'T'HH:mm:ss")
            case "hierarchical" if argument:
                return _Type("text", {"": 0}, paths=re.findall(r"[^,\s](?:[^,]*[^,\s])?", argument))
        raise ScanError(line, f"unsupported attribute type {word[:30]!r}")
    levels, position, closer = [], 1, ","
    while closer == ",":
        if not (match := _LEVEL.match(text, position)):
            raise ScanError(line, "the list of nominal values has no closing '}'")
        levels += [_unquote(match[1])] if match[1].strip() else []
        position, closer = match.end(), match[2]
    levels = list(dict.fromkeys(levels))
    truths = [TRUTHS.get(level.strip().lower(), -1) for level in levels]
    if sorted(truths) != [0, 1]:
        return _Type("nominal", {level: code for code, level in enumerate(levels)})
    false, true = (levels[truths.index(truth)].encode() for truth in (0, 1))
    return _Type("truth", dict(zip(levels, truths, strict=True)), (false, true), truths[0])


def _read_header(source: BufferedSource) -> tuple[str, list[str], list[_Type]]:
    """Return the relation, and the attributes' names and types."""
    relation, names, types = "", list[str](), list[_Type]()
    shared_types: dict[str, _Type] = {}  # thousands of attributes have the same few types
    while (number := source.line) and (line := source.read_line()):
        if match := _ATTRIBUTE.match(line := line.strip()):
            names.append(_unquote(match[1]))
            types.append(shared_types.get(match[2]) or _parse_type(match[2], number))
            if types[-1].kind != "text":
                shared_types[match[2]] = types[-1]
        elif line.lower().startswith("@relation"):
            relation = _RELATION.findall(line)[0]
        elif line.lower().partition("%")[0].strip() == "@data" and names:
            return relation, deduplicate_names(names), types
        elif line and not line.startswith("%"):
            raise ScanError(
                number,
                f"expected '@attribute NAME TYPE' lines, then '@data', but found {line[:40]!r}",
            )
    raise ScanError(number, "unexpected end of file before '@data'")


def parse_tables(source: BufferedSource, options: Options) -> Iterator[FileTable]:
    relation, names, types = _read_header(source)
    scanner = ArffScanner(
        data_line := source.line - 1,
        names,
        np.array([KINDS[t.kind] for t in types], np.int32),
        [t.levels for t in types],
        [word for t in types for word in t.spellings],
        np.array([t.omitted for t in types], np.float64),
    )
    scan_rows(source, scanner)
    lines, values, weights = (
        scanner.lines.finish(),
        scanner.values.finish(),
        scanner.weights.finish(),
    )
    if not len(lines):
        raise ScanError(data_line, "no rows after '@data'")
    shape = len(lines), len(types)
    matrix = build_matrix(scanner, values, shape) if scanner.is_sparse else values.reshape(shape)
    table = MatrixTable(source.path, names, matrix, lines)
    table.declared.weights = None if (weights == 1).all() else weights
    for name, attribute in zip(names, types, strict=True):
        if attribute.kind in ("nominal", "text"):
            table.levels[name] = list(attribute.levels or ())
        if attribute.kind == "nominal":
            table.declared.categories[name] = table.levels[name]
        if attribute.date_format:
            _read_dates(table, name, attribute.date_format)
        if attribute.paths and not table.declared.labels:
            table.declared.labels = [name]
            table.declared.hierarchy_nodes, table.declared.hierarchy = _parse_hierarchy(
                attribute.paths
            )
    _find_labels(table, relation, options)
    yield table


def _find_labels(table: FileTable, relation: str, options: Options) -> None:
    """The file's own labels are not needed if the options or the schema name the columns."""
    has_names = (
        options.tags
        or (options.like and options.like.features)
        or (options.labels and not is_label_file(options.labels, table))
    )
    is_needed = not (has_names or table.declared.labels)
    if xml_path := options.label_xml or (is_needed and _find_xml(table.path)):
        _apply_xml(table, Path(xml_path))
    elif is_needed and (count := _MEKA_COUNT.search(relation.split(":", 1)[-1])):
        table.declared.labels = count_columns(table, int(count[1]))


def _read_dates(table: MatrixTable, name: str, pattern: str) -> None:
    """Store timestamps, and in the matrix the milliseconds since 1970, as Weka does."""
    pattern = re.sub(
        r"'([^']*)'|([A-Za-z])\2*",
        lambda part: part[1] or _DATE_PARTS.get(part[0]) or _DATE_PARTS.get(part[2], part[0]),
        pattern.replace("%", "%%"),
    )
    strings, dates = table.get_strings(name), [datetime(1970, 1, 1)]  # for an omitted sparse value
    for code, level in enumerate(strings.levels[1:], 1):
        try:
            dates.append(datetime.strptime(level, pattern))
        except (ValueError, re.error) as error:
            raise table.make_error(
                f"invalid date in the column {name!r} ({error})", strings.find_row(code)
            ) from None
    timestamps = collect_timestamps([*dates, None])
    table.declared.dates[name] = timestamps.take(strings.codes)
    by_code, matrix = convert_to_milliseconds(timestamps.values), table.values
    is_dense, column = isinstance(matrix, np.ndarray), table.indices[name]
    values, cells = (
        (matrix, np.s_[:, column]) if is_dense else (matrix.data, matrix.indices == column)
    )
    values[cells] = by_code[np.nan_to_num(values[cells], nan=-1).astype(np.int64)]
    del table.levels[name]


def _parse_hierarchy(paths: list[str]) -> tuple[list[str], list[tuple[str, str]]]:
    """A tree lists its nodes as paths from the top. A graph lists its edges as parent/child."""
    if all(path.count("/") == 1 for path in paths):
        edges = [(parent, child) for parent, _, child in (path.partition("/") for path in paths)]
        nodes = [
            node
            for node in dict.fromkeys(node for edge in edges for node in edge)
            if node != "root"
        ]
        return nodes, [edge for edge in edges if "root" not in edge]
    nodes = list(
        dict.fromkeys(path[: end.start()] for path in paths for end in re.finditer("/|$", path))
    )
    return nodes, [(node.rpartition("/")[0], node) for node in nodes if "/" in node]


def _find_xml(path: Path) -> Path | None:
    """yeast.xml applies to yeast.arff and yeast-train.arff. Return the longest such name."""
    paths = [
        other
        for other in path.parent.iterdir()
        if other.suffix.lower() == ".xml"
        and re.match(re.escape(other.stem) + r"[\W_]", path.name, re.IGNORECASE)
    ]
    return max(paths, key=lambda other: len(other.name), default=None)


def _apply_xml(table: FileTable, path: Path) -> None:
    try:
        elements = ElementTree.parse(path).getroot().findall(".//{*}label")
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise DataError(path, f"invalid XML ({error})") from None
    columns = {element: table.find_column(element.get("name", "")) for element in elements}
    if not columns:
        raise DataError(path, 'no <label name="..."> elements found')
    if missing := [element.get("name") for element, name in columns.items() if name is None]:
        raise table.make_error(
            f"{path.name} lists labels that are not among the attributes: {missing[:5]}"
        )
    table.declared.labels = list(filter(set(columns.values()).__contains__, table.names))
    table.declared.hierarchy = [
        (str(columns[parent]), str(columns[child]))
        for parent in elements
        for child in parent.findall("{*}label")
    ]
