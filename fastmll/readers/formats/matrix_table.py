"""A `FileTable` whose columns are stored in one matrix, which may be sparse and very wide."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from ...data.encoding import Strings
from ...data.matrices import to_dense
from ..base import HEAD_ROWS, FileTable, Numbers, Options, TableBatch, pa, take_columns


class MatrixTable(FileTable):
    def __init__(self, path: Path, names: list[str], values: Any, lines: Any) -> None:
        """A string column holds indices into its `levels`. NaN is a missing value."""
        super().__init__(path, [TableBatch(None, path, lines)])
        self.names, self.values = names, values
        self.indices = {name: index for index, name in enumerate(names)}
        self.levels: dict[str, list[str]] = {}

    def _get_column(self, name: str) -> Any:
        return to_dense(self.values[:, [self.indices[name]]])[:, 0]

    def get_array(self, name: str) -> Any:
        cells = self.get_strings(name).to_array() if name in self.levels else self._get_column(name)
        return pa.chunked_array([pa.array(cells, from_pandas=True)])

    def get_head(self, name: str) -> list[Any]:
        if name in self.levels or not isinstance(self.values, np.ndarray):
            return list(filter(None, self.levels.get(name, ())))[:HEAD_ROWS]
        return self.values[:HEAD_ROWS, self.indices[name]].tolist()

    def get_strings(self, name: str) -> Strings:
        if name not in self.levels:
            return super().get_strings(name)
        return Strings(
            np.nan_to_num(self._get_column(name), nan=-1).astype(np.int64), self.levels[name]
        )

    def get_times(self, name: str) -> Any:
        return self.declared.dates.get(name)

    def parse_numbers(
        self, names: list[str], options: Options, skipped: Collection[str] = ()
    ) -> Numbers:
        is_numeric = np.array([name not in self.levels for name in names], bool)
        return Numbers(
            names, take_columns(self.values, [self.indices[name] for name in names]), is_numeric
        )
