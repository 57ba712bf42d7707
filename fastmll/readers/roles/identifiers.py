"""Columns that identify rows. As features they would leak the order of the file."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np

from ...data.encoding import are_dates
from ..base import HEAD_ROWS, FileTable, is_text

# As pandas and R name their row numbers.
INDEX_NAME = re.compile(
    r"( \(\d+\))?|unnamed: \d+(\.\d+)?|\.\.\.\d+|__index_level_\d__", re.IGNORECASE
)
ID_NAME = re.compile(r"(.*[\W_])?id|index|(?-i:.*([a-z]ID|[a-zA-Z]Id))", re.IGNORECASE)
MIN_DISTINCT_FRACTION = 0.7  # since a few rows may lack their ID, or share one
EDGE_COLUMNS = 50  # at each end of a wide table, where IDs without an ID's name are searched
_AMOUNT = re.compile(
    r"[^\w]{0,2}\d[\d\W]*+(T[\d\W]++Z?|[eE][\d\W]++|(?P<unit>[^\W\d][^\d\s]{0,7}))?|(?i:-?inf)"
)


def has_id_name(table: FileTable, name: str) -> bool:
    return (
        bool(INDEX_NAME.fullmatch(name) or ID_NAME.fullmatch(name)) or name in table.declared.index
    )


def get_edge_columns(names: Sequence[str]) -> list[str]:
    return list(dict.fromkeys([*names[:EDGE_COLUMNS], *names[-EDGE_COLUMNS:]]))


def is_row_counter(table: FileTable, name: str) -> bool:
    if (values := table.get_numbers(name)) is None:
        return False
    values = values[: table.declared.contiguous_row_count]
    return np.array_equal(values, values[0] // 1 + np.arange(len(values)))


def find_amounts(cells: Sequence[str]) -> list[int]:
    """Return the indices of those that look like numbers, percentages, or numbers with a unit."""
    matches = {
        index: match for index, cell in enumerate(cells) if (match := _AMOUNT.fullmatch(cell))
    }
    units = Counter(match["unit"] for match in matches.values())
    has_units = len(units) <= 3 and len(matches) > 2 * len(units)  # rather than the letters of IDs
    return [index for index, match in matches.items() if has_units or not match["unit"]]


def are_phrases(cells: Sequence[str]) -> bool:
    """Scripts without spaces between words take three bytes for a character."""
    space_count = sum(cell.count(" ") + (len(cell.encode()) - len(cell)) // 5 for cell in cells)
    return space_count >= 2 * len(cells)


def _is_named_identifier(table: FileTable, name: str, could_be_feature: bool) -> bool:
    values = table.get_numbers(name)
    if values is not None and (values == 0).sum() > max(1, len(values) / 2):
        return name in table.declared.index  # or else the counts of a word such as "id"
    if name in table.declared.index or name.lower() == "id" or INDEX_NAME.fullmatch(name):
        return True
    fraction = table.get_distinct_fraction(name)
    if values is None or not could_be_feature:
        return fraction > MIN_DISTINCT_FRACTION
    # Unlike a percentage such as pct_id, integer IDs do not repeat.
    is_unique = fraction == 1 and len(values) >= HEAD_ROWS and not (values % 1).any()
    return name not in table.declared.categories and (is_unique or is_row_counter(table, name))


def _is_unnamed_counter(table: FileTable, name: str) -> bool:
    """It starts at 0 or 1. R names its row numbers X when it reads them back."""
    head = [str(cell).removesuffix(".0") for cell in table.get_head(name)]
    is_counting = any(head == list(map(str, range(start, start + HEAD_ROWS))) for start in (0, 1))
    return (is_counting or name == table.names[0] == "X") and is_row_counter(table, name)


def _has_unique_names(table: FileTable, name: str) -> bool:
    """Dates, free text, lists, and numbers with a unit or a typing error are not IDs."""
    head = [cell.strip() for cell in table.get_head(name) if isinstance(cell, str)]
    if (
        not any(map(is_text, head))
        or len(set(head)) < len(head)
        or are_dates(head)
        or are_phrases(head)
    ):
        return False
    value_count = len(find_amounts(head)) + sum(cell[:1] in "[({" for cell in head)
    levels = table.declared.categories.get(name)
    are_names = len(levels) >= HEAD_ROWS if levels else 2 * value_count < len(head)
    return are_names and table.get_distinct_fraction(name) == 1


def find_identifiers(
    table: FileTable,
    candidates: list[str],
    possible_features: Collection[str] = (),
    requires_name: bool = False,
) -> tuple[str | None, list[str]]:
    """Return the best ID column among `candidates`, and all those that must not be features."""

    def rank_column(name: str) -> tuple[bool, ...]:
        has_words = any(map(is_text, table.get_head(name)[:3]))
        return name.lower() != "id", not has_words, bool(INDEX_NAME.fullmatch(name))

    named = [name for name in candidates if has_id_name(table, name)]
    unnamed = [
        name for name in get_edge_columns(candidates) if not (requires_name or name in named)
    ]
    identifiers = [
        name
        for name in named
        if (name in possible_features or table.get_head(name))
        and _is_named_identifier(table, name, name in possible_features)
    ]
    identifiers += [
        name for name in unnamed if _is_unnamed_counter(table, name) and possible_features != {name}
    ]
    ranked = sorted([*identifiers, *unnamed], key=rank_column)
    id_columns = (name for name in ranked if name in identifiers or _has_unique_names(table, name))
    return next(id_columns, None), identifiers
