"""Radial basis units, exp(-‖x - center‖² / 2σ²), computed by the networks' forward kernels."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fastmll_kernels.layout import EMPTY_CSR, Float32Array, Inputs

from ...io.archive import Archive, require
from .network import Network, compute_padded_outputs

SIGMA_RANGE = 1e-17, 1e17  # whose squares fit float32
MIN_EXPONENT = -80  # a smaller unit would be a slow subnormal number
STANDARDIZED_NORM = 3  # of a typical row of standardized units


def build_similarity_layer(centers: NDArray[Any]) -> Network:
    """The layer computes x·c - ‖c‖²/2, which is -‖x - c‖²/2 up to a term in x alone."""
    bias = -0.5 * np.einsum("ij,ij->i", centers, centers)
    return Network.from_layers([np.vstack([centers.T, bias])])


def compute_squared_norms(inputs: Inputs) -> Float32Array:
    """Of each row, without its constant 1."""
    if len(inputs.dense):
        return np.einsum("ij,ij->i", inputs.dense, inputs.dense) - 1
    indptr, _, values = inputs.sparse
    return np.add.reduceat(np.square(values[: indptr[-1]]), indptr[:-1]) - 1


@dataclass(frozen=True)
class RadialBasis:
    layer: Network  # the similarity to each center
    sigma: float
    table: Float32Array  # each unit's shift and factor

    @classmethod
    def from_centers(cls, centers: NDArray[Any], sigma: float) -> Self:
        table = np.repeat(np.array([[0], [1]], np.float32), len(centers), axis=1)
        return cls(build_similarity_layer(centers), float(np.clip(sigma, *SIGMA_RANGE)), table)

    def standardize_units(self, sample: Inputs) -> Self:
        """Wide units have nearly equal values, which is ill-conditioned for gradient descent."""
        units = self.transform(sample).dense[:, : self.n_units]
        std = units.std(axis=0)
        target_std = STANDARDIZED_NORM / self.n_units**0.5
        factor = np.divide(target_std, std, where=std > 1e-5, out=np.ones_like(std))
        return replace(self, table=np.array([units.mean(axis=0), factor]))

    @property
    def n_units(self) -> int:
        return self.layer.shape.sizes[-1]

    def transform(self, inputs: Inputs) -> Inputs:
        units = compute_padded_outputs([self.layer], inputs)
        units -= 0.5 * compute_squared_norms(inputs)[:, None]
        np.clip(units, MIN_EXPONENT * self.sigma**2, 0, out=units)
        units /= self.sigma**2
        np.exp(units, out=units)
        units[:, : self.n_units] -= self.table[0]
        units[:, : self.n_units] *= self.table[1]
        units[:, self.n_units :] = 0
        units[:, self.n_units] = 1
        return Inputs(units, EMPTY_CSR)

    def save(self, archive: Archive) -> None:
        archive.metadata["sigma"] = self.sigma
        archive.put_layers("basis", self.layer.layers)
        archive["basis.table"] = self.table

    @classmethod
    def load(cls, archive: Archive, n_features: int) -> Self | None:
        if (sigma := archive.metadata.get("sigma")) is None:
            return None
        require(SIGMA_RANGE[0] <= sigma <= SIGMA_RANGE[1], f"sigma must be within {SIGMA_RANGE}")
        table = archive.get_array("basis.table", np.float32, 2, None)
        layer = Network.from_layers(archive.get_layers("basis", [n_features, table.shape[1]]))
        return cls(layer, float(sigma), table)
