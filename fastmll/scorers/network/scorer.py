"""An ensemble of networks as a `Scorer`."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from fastmll_kernels.layout import CHANNELS, GATE_ROW, Float32Array, Inputs, Int64Array

from ...data.feature_map import FeatureIndexMap
from ...data.label_map import LabelIndexMap
from ...data.matrices import Matrix, RowIndex, select_columns, take_rows
from ...data.signature import Signature
from ...data.training_data import TrainingData
from ...io.archive import Archive, require
from ...training.context import FitContext
from ...training.splits import MAX_VALIDATION_ROWS, ScorerRequest, SplitPlan
from ..base import TYPICAL_ROW_NONZEROS, Attribution, FittedScorer, RowCost, Scorer
from .binner import Binner
from .network import Network, compute_outputs
from .scaler import SHIFT
from .state import NetworkTrainingState
from .transform import Transform

if TYPE_CHECKING:
    from ...io.onnx import FeatureTensor, Tensor

MAX_VALIDATION_ELEMENTS = 1 << 24  # inputs and targets, which stay in memory during training


class RadialSettings(NamedTuple):
    n_centers: int | None  # None derives it from the row count
    per_label: bool
    width: float


class NetworkSettings(NamedTuple):
    """`Recipe` has the other settings."""

    scale: str | None
    radial: RadialSettings | None = None
    columns: Int64Array | None = None  # the features that the networks take, if not all


@dataclass(frozen=True)
class NetworkScorer(Scorer):
    """The scores are the mean of the networks' outputs."""

    name: ClassVar = "network"
    supports_new_features: ClassVar = True
    supports_shards: ClassVar = True

    transform: Transform | Binner
    networks: Sequence[Network]
    columns: Int64Array | None = None
    states: Sequence[NetworkTrainingState] = ()
    # For `detect_scale_drift`: each run's column, length, minimum and maximum.
    nonzero_runs: NDArray[np.float64] = field(default_factory=lambda: np.zeros((4, 0)))

    @classmethod
    def from_states(
        cls,
        transform: Transform | Binner,
        columns: Int64Array | None,
        states: Sequence[NetworkTrainingState],
    ) -> Self:
        return cls(transform, [state.network for state in states], columns, states)

    @classmethod
    def request_splits(cls, settings: NetworkSettings, context: FitContext) -> ScorerRequest:
        recipe, profile = context.config.recipe, context.config.profile
        stops_early = recipe.early_stopping and not recipe.loss.closed_form
        row_elements = profile.n_labels + (0 if profile.is_sparse else profile.n_features)
        return ScorerRequest(
            recipe.n_members if stops_early else 0,
            bool(stops_early and settings.radial and settings.radial.per_label),
            max(500, min(MAX_VALIDATION_ROWS, MAX_VALIDATION_ELEMENTS // row_elements)),
        )

    @classmethod
    def fit(cls, plan: SplitPlan, settings: NetworkSettings, context: FitContext) -> FittedScorer:
        from .training.ensemble import fit_ensemble

        return fit_ensemble(plan, settings, context)

    @classmethod
    def update(
        cls, previous: Self | None, data: TrainingData, settings: Any, context: FitContext
    ) -> FittedScorer:
        from .training.ensemble import update_ensemble

        return update_ensemble(previous, data, settings, context)

    def add_labels(self, label_map: LabelIndexMap) -> Self:
        states = [state.add_labels(label_map) for state in self.states]
        return replace(self, networks=[state.network for state in states], states=states)

    def remap_features(self, feature_map: FeatureIndexMap) -> Any:
        from .remapping import remap_scorer

        return remap_scorer(self, feature_map)

    def prepare_inputs(self, X: Matrix, rows: RowIndex) -> Inputs:
        if self.columns is None:
            return self.transform.apply(X, rows)
        block = select_columns(take_rows(X, rows), self.columns)
        return self.transform.apply(block, slice(0, block.shape[0]))

    def predict_scores(self, inputs: Inputs) -> Float32Array:
        return compute_outputs(self.networks, inputs)

    @property
    def n_members(self) -> int:
        return len(self.networks)

    def predict_member_scores(self, inputs: Inputs) -> list[Float32Array]:
        return [compute_outputs([network], inputs) for network in self.networks]

    @property
    def n_hidden_units(self) -> int:
        sizes = self.networks[0].shape.sizes
        return sizes[-2] if len(sizes) > 2 or self.transform.basis else 0

    def compute_hidden_units(self, inputs: Inputs) -> Float32Array:
        return self.networks[0].compute_last_inputs(inputs)

    def accepts_sparse(self, X: Matrix) -> bool:
        return self.columns is not None or self.transform.accepts_sparse(X)

    def estimate_row_cost(self, n_features: int, is_sparse: bool) -> RowCost:
        shape = self.networks[0].shape
        if shape.is_embedded:
            n_weights = shape.n_weights - GATE_ROW * shape.sizes[1]
            return RowCost(self.transform.n_outputs, len(self.networks) * n_weights)
        n_inputs = shape.sizes[0]
        nonzeros = min(n_inputs, TYPICAL_ROW_NONZEROS) if is_sparse else n_inputs
        return RowCost(
            nonzeros if is_sparse else n_features + (n_inputs if self.transform.basis else 0),
            len(self.networks) * (shape.n_weights - (n_inputs - nonzeros) * shape.sizes[1]),
        )

    def compute_attributions(
        self, X: Matrix, rows: RowIndex, inputs: Inputs, labels: Int64Array
    ) -> Attribution:
        from .attribution import attribute_ensemble

        if isinstance(self.transform, Transform) and self.transform.basis:
            inputs = self.transform.scaler.transform(X, rows)  # the path of integration is in these
        return attribute_ensemble(self, inputs, labels, X.shape[1])

    def estimate_feature_variances(self) -> NDArray[np.float64]:
        from .importance import estimate_feature_variances

        if self.columns is not None or self.transform.basis:
            return super().estimate_feature_variances()
        return estimate_feature_variances(self.transform, self.networks)

    def to_onnx(self, X: FeatureTensor) -> tuple[Tensor, Tensor | None]:
        from .onnx import build_scores

        return build_scores(self, X)

    @property
    def members(self) -> Sequence[Any]:
        return self.states

    def get_layers(self) -> list[tuple[Any, Float32Array]]:
        return [(layer[:-1], layer[-1]) for layer in self.networks[0].layers]

    def get_radial_units(self, is_unscaled: bool) -> tuple[NDArray[Any], float]:
        """Return the centers in scaled features, and σ. Unscaled features may still be centered."""
        assert isinstance(self.transform, Transform)
        basis = self.transform.basis
        assert basis
        shift = self.transform.scaler.table[SHIFT] if is_unscaled else 0
        return basis.layer.layers[0][:-1].T + shift, basis.sigma

    def drop_training_state(self) -> Self:
        return replace(self, states=())

    def save(self, archive: Archive) -> None:
        shape, basis = self.networks[0].shape, self.transform.basis
        archive.metadata |= {
            "sizes": shape.sizes,
            "activations": [shape.hidden, shape.output],
            "n_networks": len(self.networks),
        }
        archive["columns"] = self.columns
        self.transform.save(archive)
        for index, network in enumerate(self.networks):
            # Over radial units, large weights cancel each other, and so need full precision.
            layers = (
                network.layers if basis else list(map(archive.quantize_weights, network.layers))
            )
            archive.put_layers(f"layers.{index}", layers)
        if not archive.serving:
            archive.metadata["members"] = [s.save(archive, i) for i, s in enumerate(self.states)]
            archive["nonzero_runs"] = self.nonzero_runs

    @classmethod
    def load(cls, archive: Archive, signature: Signature) -> Self:
        n_features = signature.n_features
        if (columns := archive.get_optional_array("columns", np.int64, None)) is not None:
            is_in_range = columns.min() >= 0 and columns.max() < n_features
            require(is_in_range, f"network.columns must be in [0, {n_features})")
            n_features = len(columns)
        sizes, n_networks = archive.metadata["sizes"], archive.metadata["n_networks"]
        transform: Transform | Binner
        if is_embedded := "binner.columns" in archive:
            require(n_features == signature.layout.n_features, "a binner takes no text features")
            transform = Binner.load(archive, signature.layout)
            first_sizes = [GATE_ROW, CHANNELS * transform.n_outputs]
        else:
            transform = Transform.load(archive, n_features)
            first_sizes = [transform.n_outputs]
        require(n_networks > 0, "network.n_networks must be positive")
        require(
            sizes[:-1][: len(first_sizes)] == first_sizes and sizes[-1] == signature.n_labels,
            f"network.sizes must run from {first_sizes} to {signature.n_labels}",
        )
        hidden, output = archive.metadata["activations"]
        networks = [
            Network.from_layers(
                archive.get_layers(f"layers.{index}", sizes), hidden, output, is_embedded
            )
            for index in range(n_networks)
        ]
        if archive.serving:
            return cls(transform, networks, columns)
        states = [NetworkTrainingState.load(archive, *pair) for pair in enumerate(networks)]
        nonzero_runs = archive.get_array("nonzero_runs", np.float64, 4, None)
        return cls(transform, networks, columns, states, nonzero_runs)
