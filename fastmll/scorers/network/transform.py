"""From encoded features to a network's inputs: scaling, and then any radial basis units."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fastmll_kernels.layout import Inputs, Int64Array

from ...data.matrices import Matrix, RowIndex
from ...io.archive import Archive
from .radial import RadialBasis
from .scaler import Scaler


@dataclass(frozen=True)
class Transform:
    scaler: Scaler
    basis: RadialBasis | None = None

    @property
    def n_outputs(self) -> int:
        return self.basis.n_units if self.basis else self.scaler.n_features

    @property
    def unused_inputs(self) -> Int64Array:
        """Those that are zero in every training row, unless all are."""
        unused = self.scaler.unused_columns
        if self.basis or unused is None or len(unused) == self.n_outputs:
            return np.zeros(0, np.int64)
        return unused

    def accepts_sparse(self, X: Matrix) -> bool:
        return self.scaler.has_sparse_output(X)

    def has_sparse_output(self, X: Matrix) -> bool:
        return self.basis is None and self.scaler.has_sparse_output(X)

    def apply(self, X: Matrix, rows: RowIndex) -> Inputs:
        inputs = self.scaler.transform(X, rows)
        return self.basis.transform(inputs) if self.basis else inputs

    def save(self, archive: Archive) -> None:
        self.scaler.save(archive)
        if self.basis:
            self.basis.save(archive)

    @classmethod
    def load(cls, archive: Archive, n_features: int) -> Self:
        return cls(Scaler.load(archive, n_features), RadialBasis.load(archive, n_features))
