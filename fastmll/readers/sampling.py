"""Bounded samples of the rows of many tables, which merge in any order."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from .base import FileTable, TableBatch

MAX_SAMPLE_ROWS, MAX_SAMPLE_BYTES = 5000, 1 << 23


class TableSample(NamedTuple):
    """The rows with the smallest keys. Of those with equal keys, it has all or none."""

    batches: Sequence[TableBatch] = ()
    keys: Sequence[Any] = ()  # an array for each batch
    bound: float = np.inf  # which all the keys are below

    @classmethod
    def from_table(cls, table: FileTable, keys: Any) -> Self:
        boundaries = np.cumsum([len(batch.numbers) for batch in table.batches])[:-1]
        return cls().merge_with(cls(table.batches, np.split(keys, boundaries)))

    def merge_with(self, other: TableSample) -> Self:
        batches, keys = [*self.batches, *other.batches], [*self.keys, *other.keys]
        all_keys, bound = np.concatenate([[], *keys]), min(self.bound, other.bound)
        n_bytes = sum(batch.records.nbytes for batch in batches)
        max_rows = min(MAX_SAMPLE_ROWS, 1 + MAX_SAMPLE_BYTES * len(all_keys) // max(n_bytes, 1))
        if len(all_keys) > max_rows:
            bound = min(bound, np.partition(all_keys, max_rows)[max_rows])
        selections = [np.flatnonzero(batch_keys < bound) for batch_keys in keys]
        parts = [
            (batch if len(rows) == len(batch_keys) else batch.take_rows(rows), batch_keys[rows])
            for batch, batch_keys, rows in zip(batches, keys, selections, strict=True)
            if len(rows)
        ]
        return type(self)([batch for batch, _ in parts], [keys for _, keys in parts], bound)


def find_first_value(table: FileTable, name: str) -> TableBatch | None:
    """Return the first row in which this column is not empty."""
    for batch in table.batches:
        if name in batch.records.column_names:
            is_filled = FileTable(table.path, [batch]).get_texts(name).to_numpy() != ""
            if is_filled.any():
                return batch.take_rows(is_filled.argmax(keepdims=True))
    return None


def append_sample(table: FileTable, batches: Sequence[TableBatch]) -> FileTable:
    declared = replace(table.declared, contiguous_row_count=table.row_count)
    return FileTable(table.path, [*table.batches, *batches], declared)
