"""Inference of the separator between the tags of a cell."""

import re
from collections import Counter
from itertools import islice

from ..base import FileTable, warn

_SEPARATORS = ";", "|", "\t", "\n", " /// "  # which tags rarely contain
# A tag that cannot be a word of a phrase, such as GO:1, 17, a URI or math.CO.
_CODE = re.compile(r"(__label__|#|https?://)\S+|\d+|[^\s.:_-]+[.:_-]\w\S*")
_WORD_BOUNDARY = re.compile(r"(?<=[^\W_])[\W_]|(?<=[\W_])[^\W_]")
_ADVICE = (
    "Specify the tag separator of {!r} with separator=... (--separator). Use ';' if each cell is "
    "one tag."
)
SAMPLE_CELLS, MIN_PHRASES = 20_000, 8


def infer_separator(
    table: FileTable, name: str, cells: list[str], default: str | None, known_tags: set[str]
) -> str | None:
    """`cells` are distinct, and `default` is the training file's. Raise DataError if ambiguous."""
    text = "\0".join(cells)
    if default and default in text:
        return default
    if len(separators := [separator for separator in _SEPARATORS if separator in text]) > 1:
        raise table.make_error(
            f"both {separators[0]!r} and {separators[1]!r} could separate tags. "
            f"{_ADVICE.format(name)}"
        )
    if separators:
        return separators[0]
    if re.search(r"\w#\w", text) and "://" not in text:  # as doccano writes
        return "#"
    if "," in text and _has_comma_lists(cells, known_tags):
        return ","
    if " " in text and all(
        map(_CODE.fullmatch, " ".join(cell for cell in cells if " " in cell).split())
    ):
        return " "
    if (
        len(cells) > 1
        and re.fullmatch("([01]{2,}\0)+", text + "\0")
        and len(set(map(len, cells))) == 1
        and min(cells)[0] == "0"
    ):
        raise table.make_error(
            "the cells look like rows of a 0/1 matrix. Separate their digits. "
            f"{_ADVICE.format(name)}"
        )
    if not default and (
        cell := _find_compound(cells[:SAMPLE_CELLS], {*cells, *known_tags}, table.row_count)
    ):
        raise table.make_error(f"{cell[:40]!r} could be one tag or several. {_ADVICE.format(name)}")
    if "," in text:
        warn(
            table.path,
            f"{next(cell for cell in cells if ',' in cell)[:60]!r} is read as one tag, since its "
            "parts occur nowhere else. To split it, pass separator=',' (--separator).",
        )
    return default


def _has_comma_lists(cells: list[str], known_tags: set[str]) -> bool:
    """Commas are inside tags if they are rare, spaces follow them, and the parts never recur."""
    lists = [cell for cell in cells if "," in cell]
    if 2 * len(lists) >= len(cells) + len(known_tags) or not all(", " in cell for cell in lists):
        return True
    counts = Counter(part.strip() for cell in [*cells, *known_tags] for part in cell.split(","))
    recurs = [counts[part.strip()] > 1 for cell in lists for part in cell.split(",")]
    return 2 * sum(recurs) >= len(recurs)


def _find_compound(cells: list[str], tags: set[str], row_count: int) -> str | None:
    """Return a cell that joins two tags, if most cells with the same infix do.

    Phrases are combinations too if they outnumber their distinct words, or if most rows have a
    different one and their words recur.
    """
    compounds: dict[str, list[str]] = {}
    for cell in cells:
        boundaries = [match.start() for match in islice(_WORD_BOUNDARY.finditer(cell), 200)]
        start = next((index for index in boundaries if cell[:index] in tags), len(cell))
        if end := next(
            (index for index in boundaries if index > start and cell[index:] in tags), None
        ):
            compounds.setdefault(cell[start:end], []).append(cell)
    for infix, matches in sorted(compounds.items(), key=lambda item: -len(item[1]))[:100]:
        if 2 * len(matches) >= sum(infix in cell for cell in cells):
            return matches[0]
    phrases = [cell for cell in cells if re.search(r"\w\W+\w", cell)]
    words = [
        word
        for cell in phrases
        for word in re.split(r"[^\w.:-]+" if " " in cell else r"[^\w.:]+", cell)
    ]
    are_varied = sum(" " in cell for cell in phrases) > max(MIN_PHRASES, row_count / 2)
    max_word_count = max(len(phrases), 0.9 * len(words) * are_varied)
    return phrases[0] if len(set(words)) < max_word_count else None
