"""The `Evidence` protocol."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from fastmll_kernels.layout import Float32Array, Int64Array

from ....data.label_map import LabelIndexMap
from ....data.matrices import to_csr
from ....data.text.documents import Documents
from ....data.validation import check_matrix
from ....engines import add_elementwise
from ....io.archive import Archive, require

type Phrases = Sequence[Sequence[str]]  # for each label
type Sums = Sequence[Any]  # arrays that add across blocks of rows


class Channel(NamedTuple):
    """One number for each pair, and the prior means of its features' coefficients.

    A score has three features, in the order of `expand_channels`. Any other channel has one.
    """

    name: str
    trained_prior: tuple[float, ...]  # for labels that have positive rows
    zero_shot_prior: tuple[float, ...] | None = None  # for the others; None if it does not apply
    prior_std: float = 2.0
    is_attributed: bool = True  # to the text's words; or else it belongs to the baseline
    minimum: float = -1e3  # of its value's coefficient


class Candidates(NamedTuple):
    labels: Int64Array  # each row's top labels in order, and then the proposed ones
    logits: Float32Array  # from the earlier stages
    count_scale: float  # a factor for any sum over rows that a channel depends on


class Evidence(Protocol):
    """It holds only sums over rows, so rows can be added, and removed by negating their weights."""

    name: ClassVar[str]
    channels: ClassVar[tuple[Channel, ...]]

    @abstractmethod
    def compute_sums(
        self, documents: Documents, targets: sparse.csr_array, weights: Float32Array
    ) -> Sums:
        """`targets` has no unknown labels."""

    @classmethod
    def merge_sums(cls, first: Sums, second: Sums) -> Sums:
        return add_elementwise(first, second)

    @abstractmethod
    def add_sums(self, sums: Sums) -> Self: ...

    @abstractmethod
    def add_labels(self, label_map: LabelIndexMap, phrases: Phrases) -> Self:
        """`phrases` are those of the new labels."""

    def forget_negatives(self, is_forgotten: NDArray[np.bool_]) -> Self:
        """Treat the rows so far as if these labels, which have no positive row, were unknown."""
        return self

    def prepare_inputs(self, documents: Documents) -> Any:
        """Return the rows in the form that the methods below take as `inputs`."""

    def propose_labels(self, inputs: Any) -> list[Int64Array]:
        """Return columns of candidates, which may repeat a label."""
        return []

    @abstractmethod
    def compute_channels(self, inputs: Any, candidates: Candidates, out: Float32Array) -> None:
        """Fill `out`, which is (channel, row, candidate) and zero."""

    def attribute_to_words(
        self, documents: Documents, inputs: Any, labels: Int64Array, effects: Float32Array
    ) -> sparse.csr_array:
        """Distribute the (channel, row) effects on each row's label among `documents.words`."""
        return sparse.csr_array((len(labels), len(documents.words)), dtype=np.float32)

    @abstractmethod
    def save(self, archive: Archive) -> None: ...

    @classmethod
    @abstractmethod
    def load(cls, archive: Archive, n_labels: int) -> Self: ...


def compute_slopes(effects: Float32Array, changes: Float32Array) -> Float32Array:
    """Return each effect per unit of its cause, or 0 where the cause is negligible."""
    return np.divide(effects, changes, out=np.zeros_like(effects), where=np.abs(changes) > 1e-5)


def save_matrix(archive: Archive, name: str, matrix: sparse.csr_array) -> None:
    archive[f"{name}.counts"] = np.diff(matrix.indptr).astype(np.int32)
    archive[f"{name}.indices"] = matrix.indices.astype(np.int32)
    archive[f"{name}.values"] = matrix.data


def load_matrix(archive: Archive, name: str, shape: tuple[int, int]) -> sparse.csr_array:
    """Its values must be positive."""
    indptr = np.append(0, archive.get_array(f"{name}.counts", np.int32, shape[0]).cumsum())
    indices = archive.get_array(f"{name}.indices", np.int32, int(indptr[-1]))
    values = archive.get_bounded_array(f"{name}.values", np.float32, len(indices))
    require(values.min(initial=1) > 1e-15, f"{archive.prefix}{name}.values must be positive")
    return to_csr(
        check_matrix(sparse.csr_array((values, indices, indptr), shape), archive.prefix + name)
    )
