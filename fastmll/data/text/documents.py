"""Tokenized texts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from threading import Lock
from typing import Any, NamedTuple, Self

import numpy as np

from fastmll_kernels.cython.terms import expand_items
from fastmll_kernels.layout import Int32Array, Int64Array

from ..matrices import RowIndex


class Ragged(NamedTuple):
    """Row i is items[starts[i] : starts[i + 1]]."""

    starts: Int64Array
    items: Int32Array

    @classmethod
    def from_lengths(cls, lengths: Any, items: Any) -> Self:
        starts = np.zeros(len(lengths) + 1, np.int64)
        np.cumsum(lengths, out=starts[1:])
        return cls(starts, np.asarray(items, np.int32))

    @property
    def n_rows(self) -> int:
        return len(self.starts) - 1

    @property
    def item_rows(self) -> Int64Array:
        return np.repeat(np.arange(self.n_rows), np.diff(self.starts))

    def expand_items(self, table: Ragged) -> Ragged:
        """Replace each item with that row of `table`."""
        return Ragged(*expand_items(self, table))

    def take_rows(self, rows: RowIndex | Int32Array) -> Ragged:
        if not isinstance(rows, slice):
            return Ragged(np.arange(len(rows) + 1), rows.astype(np.int32)).expand_items(self)
        if not rows.start and rows.stop >= self.n_rows:
            return self
        starts = self.starts[rows.start : rows.stop + 1]
        return Ragged(starts - starts[0], self.items[starts[0] : starts[-1]])


def _stack_tables(tables: Sequence[Ragged], item_counts: Sequence[int]) -> Ragged:
    """Concatenate the rows, and offset each table's items by the earlier tables' counts."""
    offsets = np.cumsum([0, *item_counts[:-1]]).tolist()
    return Ragged.from_lengths(
        np.concatenate([np.diff(table.starts) for table in tables]),
        np.concatenate([t.items + offset for t, offset in zip(tables, offsets, strict=True)]),
    )


@dataclass(frozen=True)
class Documents:
    """A text is a row of whitespace-delimited chunks, and a distinct chunk is a row of words."""

    row_chunks: Ragged
    chunks: list[str]
    chunk_words: Ragged
    words: list[str]
    _cache: dict[Any, Any] = field(default_factory=dict)
    _lock: Lock = field(default_factory=Lock)

    @classmethod
    def join_columns(cls, columns: Sequence[Documents]) -> Documents:
        """Concatenate each row's texts. Each column keeps its own chunks and words, in order."""
        if len(columns) == 1:
            return columns[0]
        cells = _stack_tables([c.row_chunks for c in columns], [len(c.chunks) for c in columns])
        indices = np.arange(cells.n_rows).reshape(len(columns), -1).T
        rows = Ragged.from_lengths(np.full(len(indices), len(columns)), indices.ravel())
        return cls(
            rows.expand_items(cells),
            [chunk for column in columns for chunk in column.chunks],
            _stack_tables([c.chunk_words for c in columns], [len(c.words) for c in columns]),
            [word for column in columns for word in column.words],
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Documents, (self.row_chunks, self.chunks, self.chunk_words, self.words)

    @property
    def n_rows(self) -> int:
        return self.row_chunks.n_rows

    def take_rows(self, rows: RowIndex) -> Self:
        row_chunks = self.row_chunks.take_rows(rows)
        return self if row_chunks is self.row_chunks else replace(self, row_chunks=row_chunks)

    def get_row_words(self) -> Ragged:
        return self.row_chunks.expand_items(self.chunk_words)

    def get_cached[Result](self, function: Callable[[Documents], Result]) -> Result:
        """Call a function of the distinct chunks or words once for all batches and folds."""
        with self._lock:
            if function not in self._cache:
                self._cache[function] = function(self)
            return self._cache[function]
