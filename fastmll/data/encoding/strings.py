"""What a string denotes: a missing value, a truth value, a number, or one of several names."""

import re
import unicodedata
from collections.abc import Sequence
from functools import cached_property
from itertools import repeat

_NUMBER = re.compile(r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
MISSING = frozenset({"", "?", "-", "---", "na", "n/a", "#n/a", "<na>", "nan", "null"})
MISSING_SPELLINGS = sorted({*MISSING, *map(str.upper, MISSING), "NaN"})  # for exact matching
TRUTHS = {
    **dict.fromkeys(["0", "0.0", "false", "f", "no", "n"], 0),
    **dict.fromkeys(["1", "1.0", "true", "t", "yes", "y"], 1),
}


def is_missing(cell: str) -> bool:
    return cell.strip().lower() in MISSING


def is_missing_name(name: str) -> bool:
    """Among names, "NA" may be Namibia and "-" a strand, so both stay names."""
    return name not in ("NA", "-") and is_missing(name)


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def parse_number(cell: str) -> float | None:
    """Return None unless `cell` is a number or a truth word."""
    token = cell.strip().lower().replace("−", "-")
    return float(token) if is_number(token) else TRUTHS.get(token)


def normalize_name(name: str) -> str:
    """The result is the same in any letter case or Unicode form, and for 1.0 and 1."""
    return re.sub(r"^(-?\d+)\.0*$", r"\1", unicodedata.normalize("NFC", name.strip().casefold()))


class NameIndex:
    """Finds a name as it is spelled, or else by `normalize_name`."""

    def __init__(self, names: Sequence[str]) -> None:
        self._index_by_name = dict(zip(names, range(len(names)), strict=True))

    @cached_property
    def _index_by_normalized_name(self) -> dict[str, int]:
        return {normalize_name(name): index for name, index in self._index_by_name.items()}

    def find_exact(self, names: Sequence[str]) -> list[int]:
        """Return the index of each name as it is spelled, or -1."""
        return list(map(self._index_by_name.get, names, repeat(-1)))

    def find(self, name: str) -> int:
        """Return the index of `name`, or -1."""
        for spelling in name, name.strip():
            if spelling in self._index_by_name:
                return self._index_by_name[spelling]
        return self._index_by_normalized_name.get(normalize_name(name), -1)
