"""Selection of columns by the names and patterns in the options."""

import contextlib
import fnmatch
import re
from itertools import count, takewhile
from os import PathLike
from pathlib import Path
from typing import Any

from .options import list_selectors
from .sources import get_suffix
from .table import FileTable

_LABEL_FILE_SUFFIX = re.compile(r"\.(csv|tsv|txt|jsonl?|parquet|np[yz]|gaf|xlsx?)")


def match_columns(table: FileTable, selector: Any) -> list[str]:
    """A selector is a name, a glob pattern, a comma-separated list of them, or a compiled regex."""
    if isinstance(selector, re.Pattern):
        return list(filter(selector.search, table.names))
    if (name := table.find_column(selector := str(selector))) is not None:
        return [name, *takewhile(table.find_column, (f"{name} ({n})" for n in count(2)))]
    if "," in selector:
        matches = [match_columns(table, part) for part in selector.split(",")]
        return [name for names in matches for name in names] * all(matches)
    pattern = fnmatch.translate(selector.strip())
    return match_columns(table, re.compile(f"^{pattern}")) or match_columns(
        table, re.compile(f"(?i)^{pattern}")
    )


def match_selection(table: FileTable, selection: Any) -> set[str]:
    """Return the matching columns. A selector that matches none may be for another file."""
    return {
        name for selector in list_selectors(selection) for name in match_columns(table, selector)
    }


def select_columns(table: FileTable, selection: Any, option: str) -> list[str]:
    names = []
    for selector in list_selectors(selection):
        if not (matches := match_columns(table, selector)):
            raise table.make_error(
                f"no column matches {option}={selector!r}. {list_columns(table)}"
            )
        names += matches
    return list(dict.fromkeys(names))


def select_column(table: FileTable, selector: str | None, option: str) -> str | None:
    if (name := table.find_column(selector)) is not None or selector is None:
        return name
    if len(names := select_columns(table, selector, option)) > 1:
        raise table.make_error(f"{len(names)} columns match {option}={selector!r}, expected one")
    return names[0]


def count_columns(table: FileTable, count: int) -> list[str]:
    """MEKA's convention: the first `count` columns, or the last ones if it is negative."""
    if not 0 < abs(count) < len(table.names):
        raise table.make_error(
            f"the label count {count} is out of range for {len(table.names)} columns"
        )
    return table.names[:count] if count > 0 else table.names[count:]


def find_source_columns(table: FileTable, names: list[str]) -> list[str | None]:
    """Return the column for each of a schema's names: `e` for `e[3]`, an element of a list."""
    exact_names = set(names)

    def find_source(name: str) -> str | None:
        column = table.find_column(name)
        if column is None and (match := re.fullmatch(r"(.+)\[\d+\]", name)):
            return table.find_column(match[1])
        return None if column != name and column in exact_names else column

    return list(map(find_source, names))


def list_columns(table: FileTable) -> str:
    names = [repr(name[:40]) for name in table.names]
    names[6:-6] = ["..."] * (len(names) > 12)
    advice = " If they are data, pass header=False (--no-header)." * bool(table.declared.delimiter)
    return f"Available columns: {', '.join(names)}.{advice}"


def is_label_file(labels: Any, table: FileTable) -> bool:
    """Whether the option `labels` names a second file rather than columns of `table`."""
    if not isinstance(labels, str | PathLike) or str(labels).lower().endswith(".xml"):
        return False
    with contextlib.suppress(OSError, ValueError):  # a long list of names is too long for a path
        is_path = (
            table.has_matrix
            or _LABEL_FILE_SUFFIX.fullmatch(get_suffix(Path(labels)))
            or Path(labels).exists()
        )
        return isinstance(labels, PathLike) or bool(is_path and not match_columns(table, labels))
    return False
