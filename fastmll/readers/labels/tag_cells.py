"""Tag columns: lists, `a;b`, `<a><b>`, or a list or mapping as JSON, Python or R writes it."""

import ast
import contextlib
import json
import re
from itertools import filterfalse
from typing import Any, NamedTuple

import numpy as np

from ...data.encoding import is_missing
from ..base import FileTable, Options, match_selection, pa, pc, warn_ignored
from .separators import infer_separator

SCORE_SEPARATOR = "\0"  # between a tag and its score, until the rows are joined and merged
_LITERAL = re.compile(
    r"""\[[^\[\]]*\] | \[\s*['"{\[].* | \((\s*['"].*|[-\d\s,.]*)\) | \{[^{}]*\} | \{\s*['"].*
    | c\(["\dN].*\) | (character|integer)\(0\) | (frozen)?set\((\{.*\})?\) | \[np\..*
    | (<[^<>]++>\s*+)+ | \#(NAME\?|VALUE!|REF!|DIV/0!|NUM!)""",
    re.DOTALL | re.VERBOSE,
)
_PLAIN_PYTHON_LIST = re.compile(r"\[(\s*'[^'\\]*',?)*\]")  # NumPy prints no commas
_OUTSIDE_PARENTHESES = re.compile(r"(?:\([^()]*+\)|[^,])++")  # the parts between such commas
_ACRONYMS = re.compile(r"[A-Z]{2,5}(\W+[A-Z]{2,5})*")


class TagLists(NamedTuple):
    lists: Any  # an Arrow list array, with null for unknown tags
    rows: Any  # each row's index in `lists`


def read_tag_lists(
    table: FileTable, names: list[str], options: Options
) -> tuple[list[TagLists], str | None]:
    """Return the lists of each column, and the tag separator. Each distinct cell is split once."""
    arrays = {name: _get_list_array(table.get_array(name)) for name in names}
    strings = {name: table.get_strings(name) for name, array in arrays.items() if array is None}
    cells = dict.fromkeys(level for column in strings.values() for level in column.levels)
    tags_by_cell, separator = _split_cells(table, names, cells, options)
    columns = {name: TagLists(array, np.arange(table.row_count)) for name, array in arrays.items()}
    for name, (codes, levels) in strings.items():
        lists = [*(tags_by_cell.get(level, [level]) for level in levels), None]
        if False in lists:
            raise table.make_error(
                f"{levels[lists.index(False)][:40]!r} is not a list of tags or a mapping from tag "
                "to score, or is a spreadsheet error value",
                strings[name].find_row(lists.index(False)),
            )
        columns[name] = TagLists(
            pa.array(lists, pa.large_list(pa.large_string())), codes % len(lists)
        )
    return list(columns.values()), separator


def _split_cells(
    table: FileTable, names: list[str], cells: dict[str, Any], options: Options
) -> tuple[dict[str, Any], str | None]:
    """Map a cell to its tags, to None if they are unknown, or to False if it is invalid."""
    like, nodes = options.like, table.declared.hierarchy_nodes
    markers = {cell for cell in cells if len(cell) < 5 and is_missing(cell)}
    is_categorical = match_selection(table, options.categorical).intersection(names)
    known_tags = {  # which are never split or missing
        *(nodes or (like and like.label_names) or ()),
        *(
            cell
            for cell in markers
            if (cell[:1].isalpha() and is_categorical) or (cell == "-" and "+" in cells)
        ),
    }
    unknown_cells = markers - known_tags - (set() if options.label_meaning == "unknown" else {""})
    warn_ignored(
        table.path,
        sorted(unknown_cells & {"null", "nan", "na"}),
        "words that mean missing values, unless the column is also in "
        "categorical=... (--categorical)",
    )
    literals = {c for c in cells if c[-1:] in "])}>?!" and _LITERAL.fullmatch(c)} - known_tags
    plain_cells = list(filterfalse((known_tags | markers | literals).__contains__, cells))
    if "NA" in unknown_cells and plain_cells and all(map(_ACRONYMS.fullmatch, plain_cells)):
        raise table.make_error(
            f"in the column {names[0]!r}, 'NA' could be a tag or a missing value. For a tag, also "
            "pass the column as categorical=... (--categorical); for a missing value, write '?'."
        )
    separator = options.separator or ("@" if nodes else None)
    # Beside Label Studio's objects, a plain cell is a single choice.
    if not (separator or any(cell.startswith('{"choices"') for cell in literals)):
        separator = infer_separator(
            table, names[0], plain_cells, like.separator if like else None, known_tags
        )
    return {
        **{cell: _split_plain_cell(cell, separator) for cell in plain_cells if separator},
        **{cell: parse_literal(cell) for cell in literals},
        **dict.fromkeys(unknown_cells),
    }, separator


def _split_plain_cell(cell: str, separator: str) -> list[str]:
    return (
        _OUTSIDE_PARENTHESES.findall(cell)
        if separator == "," and "(" in cell
        else cell.split(separator)
    )


def _get_list_array(array: Any) -> Any:
    """Return lists of scalars, or the URIs in lists of objects. For any other column, None."""
    item = getattr(array.type, "value_type", None)
    has_uris = item and pa.types.is_struct(item) and pa.field("uri", pa.string()) in list(item)
    if item is None or (pa.types.is_nested(item) and not has_uris):
        return None
    lists = array.cast(pa.large_list(item)).combine_chunks()
    return (
        pa.LargeListArray.from_arrays(
            lists.offsets, pc.struct_field(lists.values, "uri"), mask=lists.is_null()
        )
        if has_uris
        else lists
    )


def parse_literal(cell: str) -> list[str] | bool:
    """Return False if the cell is invalid."""
    with contextlib.suppress(
        ValueError, SyntaxError, TypeError, OverflowError, RecursionError, MemoryError
    ):
        return cell[0] != "#" and _extract_tags(_evaluate_literal(cell))
    return False


def _evaluate_literal(cell: str) -> Any:
    if cell[0] == "<" or _PLAIN_PYTHON_LIST.fullmatch(cell):
        return re.findall("(?s)<(.*?)>" if cell[0] == "<" else "(?s)'(.*?)'", cell)
    with contextlib.suppress(ValueError):
        return json.loads(cell)
    cell = re.sub(r"np\.\w+\((.{0,1000}?)\)(?=[,\]}])", r"\1", cell)  # NumPy's scalars
    if re.match(r"""\{\s*(['"]).{0,1000}?\1\s*:""", cell):
        return ast.literal_eval(cell)
    items = "" if cell.endswith("r(0)") else re.sub(r"^\w*\(\{?|\}?\)$|^[\[{]|[\]}]$", "", cell)
    if not set(items) & set("'\"[{"):
        parts = items.split(None if re.fullmatch(r"[-+\d\s.e]*", items) else ",")  # as NumPy prints
        return [part for part in parts if part.strip() != ("NA" if cell[0] == "c" else "nan")]
    items = re.sub(r"(^|(?<=['\"],)) ?(nan|NA)(?=,|$)", "None", items)
    # Python would concatenate the adjacent strings that NumPy prints.
    return ast.literal_eval("[" + re.sub(r"""(['"])\s+(['"])""", r"\1, \2", items) + "]")


def _extract_tags(value: Any) -> list[str]:
    match value:
        case str():
            return [value.encode(errors="replace").decode()]  # JSON allows lone surrogates
        case None | int() | float():
            return [] if value is None or value != value else [str(value + 0).removesuffix(".0")]
        case list() if not any(isinstance(item, list) for item in value):
            return [tag for item in value for tag in _extract_tags(item)]
        case dict() if all(isinstance(score, int | float | None) for score in value.values()):
            return [
                f"{tag}{SCORE_SEPARATOR}{float(score)}"
                for tag, score in value.items()
                if score is not None
            ]
        case {"uri": tags} | {"choices": tags} | {"name": tags}:  # as from Annif and Label Studio
            return _extract_tags(tags)
    raise ValueError
