"""Categories, which become one indicator each."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np

from fastmll_kernels.layout import Float64Array

from ...diagnostics import warn_caller
from .base import ColumnEncoder
from .strings import MISSING_SPELLINGS, TRUTHS, NameIndex, is_missing, is_missing_name, is_number
from .table import CellError, FormattedNumbers, Strings, Table

if TYPE_CHECKING:
    from ...io.onnx import Graph, Tensor

MAX_CATEGORIES = 1_000_000
MAX_CATEGORIES_WITH_NAN = 100  # with more, the imputed mean of an indicator column is about 0
MAX_PHRASE_CATEGORIES = 1000  # more are inferred only from strings that look like codes or names
MAX_CATEGORY_BYTES = 25  # on average, in an inferred category
MIN_MISMATCH_ROWS = 20  # that are all unseen, for a warning
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]*[1-9])?")


@dataclass(frozen=True)
class CategoricalColumn(ColumnEncoder):
    """Its code is the category's index + 1, or 0 for a block of zeros, or NaN for one of NaN."""

    categories: list[str]

    @property
    def n_features(self) -> int:
        return len(self.categories)

    @property
    def n_collapsed_features(self) -> int:
        return 1

    @property
    def feature_names(self) -> list[str]:
        return [f"{self.name}={category}" for category in self.categories]

    def encode(self, table: Table) -> Float64Array:
        strings = table.get_strings(self.index)
        level_codes = self.match_levels(strings)
        if (is_unseen := level_codes[:-1] == 0).any():
            is_unseen &= strings.count_levels() > 0
            unseen = list(compress(strings.levels, is_unseen))
            if table.row_count >= MIN_MISMATCH_ROWS and not (level_codes[strings.codes] > 0).any():
                warn_caller(
                    f"No value in the column {self.name!r} is a training category. It has "
                    f"{unseen[:3]}, and the categories are like {self.categories[:3]}."
                )
            else:
                table.report_unseen(self.index, unseen)
        self._warn_of_lost_categories(strings)
        return self._replace_missing(level_codes)[strings.codes]

    def _warn_of_lost_categories(self, strings: Strings) -> None:
        """pandas reads these names as NaN, which the encoder cannot undo."""
        names = "NA", "None"
        for name, index in zip(names, self._name_index.find_exact(names), strict=True):
            if index >= 0 and name not in strings.levels and (strings.codes < 0).any():
                warn_caller(
                    f"The column {self.name!r} has missing values, and not its category {name!r}. "
                    "If pandas.read_csv converted it to NaN, pass keep_default_na=False."
                )

    def to_onnx(self, graph: Graph, dtype: type) -> list[Tensor]:
        keys = Strings.from_cells([*self.categories, *MISSING_SPELLINGS])
        codes = self._replace_missing(self.match_levels(keys))[:-1]
        return [graph.add_input(self.name, object).map_strings(keys.levels, codes)]

    def match_levels(self, strings: Strings) -> Float64Array:
        """Return a code for each level, and a last one for null: 0 if unseen, NaN if missing."""
        codes = np.array([*self._name_index.find_exact(strings.levels), np.nan]) + 1
        if isinstance(strings, FormattedNumbers) and not self._has_plain_numbers:
            codes[:-1] = 0  # even an exact match may be ambiguous
        for index in (codes == 0).nonzero()[0].tolist():
            codes[index] = self._match_level(strings, index)
        return codes

    def _match_level(self, strings: Strings, index: int) -> float:
        level = strings.levels[index]
        is_numeric = isinstance(strings, FormattedNumbers)
        matches = self._find_number(level) if is_numeric or self._has_plain_numbers else []
        if is_numeric and len(matches) > 1 and (strings.codes == index).any():
            spellings = [self.categories[match] for match in matches[:5]]
            advice = f"It could be any of {spellings}, so pass the column as strings."
            raise CellError(strings.find_row(index), level, "one category", advice)
        match = matches[0] if len(matches) == 1 else self._name_index.find(level)
        return np.nan if match < 0 and is_missing(level) else match + 1

    def _replace_missing(self, codes: Float64Array) -> Float64Array:
        return codes if self.n_features <= MAX_CATEGORIES_WITH_NAN else np.fmax(codes, 0)

    @cached_property
    def _name_index(self) -> NameIndex:
        return NameIndex(self.categories)

    @cached_property
    def _is_boolean(self) -> bool:
        return all(category.lower() in TRUTHS for category in self.categories)

    @cached_property
    def _has_plain_numbers(self) -> bool:
        """If so, a string's spelling is irrelevant: 007 is the category 7, and "yes" is 1."""
        return self._is_boolean or all(map(_PLAIN_NUMBER.fullmatch, self.categories))

    @cached_property
    def _indices_by_number(self) -> dict[Decimal, list[int]]:
        indices: dict[Decimal, list[int]] = {}
        for index, category in enumerate(self.categories):
            if (number := self._parse_number(category)) is not None:
                indices.setdefault(number, []).append(index)
        return indices

    def _parse_number(self, cell: str) -> Decimal | None:
        """A float would merge codes of over 15 digits."""
        token = cell.strip().lower()
        if self._is_boolean and token in TRUTHS:
            return Decimal(TRUTHS[token])
        has_small_exponent = len(token.partition("e")[2]) < 5
        return Decimal(token) if is_number(token) and has_small_exponent else None

    def _find_number(self, cell: str) -> list[int]:
        number = self._parse_number(cell)
        return [] if number is None else self._indices_by_number.get(number, [])


def list_categories(strings: Strings) -> list[str]:
    """Return the sorted values of a training column."""
    counts = strings.count_levels()
    if len(used := np.flatnonzero(counts)) > MAX_CATEGORIES:
        expected = f"within the limit of {MAX_CATEGORIES:,} categories"
        code = int(used[MAX_CATEGORIES])
        advice = f"The column has {len(used):,}: drop it, or merge its rare categories."
        raise CellError(strings.find_row(code), strings.levels[code], expected, advice)
    levels = compress(strings.levels, counts.tolist())
    return sorted({level for level in levels if not is_missing_name(level)})


def are_codes_or_names(levels: Sequence[str]) -> bool:
    """Whether they are short, and mostly single words or with a digit, unlike free text."""
    sample = levels[:: len(levels) // 1000 + 1]
    is_short = sum(len(level.encode()) for level in sample) <= MAX_CATEGORY_BYTES * len(sample)
    phrases = [level for level in sample if " " in level.strip() and not re.search(r"\d", level)]
    return is_short and 2 * len(phrases) < len(sample)
