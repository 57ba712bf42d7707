"""What every column encoder has."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from fastmll_kernels.layout import Float64Array

from .table import Table

if TYPE_CHECKING:
    from ...io.onnx import Graph, Tensor


@dataclass(frozen=True)
class ColumnEncoder:
    """Converts one input column to a contiguous block of features.

    `encode` and `to_onnx` give the block in collapsed form, in which a one-hot block is one code.
    """

    index: int  # of the input column
    name: str

    @property
    def n_features(self) -> int:
        return 1

    @property
    def n_collapsed_features(self) -> int:
        return self.n_features

    @property
    def feature_names(self) -> list[str]:
        return [self.name]

    def encode(self, table: Table) -> Float64Array:
        """Return an array of shape (n_collapsed_features, n_rows), or (n_rows,) for one."""
        raise NotImplementedError

    def to_onnx(self, graph: Graph, dtype: type) -> list[Tensor]:
        """Add the graph's input for this column, and return a vector for each collapsed feature."""
        return [graph.add_input(self.name, dtype)]
