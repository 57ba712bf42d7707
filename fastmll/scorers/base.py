"""The `Scorer` protocol."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from fastmll_kernels.cython.entries import evaluate_piecewise_linear
from fastmll_kernels.layout import Float32Array, Int64Array

from ..components import Component
from ..data.feature_map import FeatureIndexMap
from ..data.matrices import Matrix, RowIndex, take_rows
from ..data.signature import Signature
from ..data.targets import LabelCounts
from ..data.training_data import TrainingData
from ..io.archive import Archive
from ..training.context import FitContext
from ..training.splits import ScorerRequest, SplitPlan

if TYPE_CHECKING:
    from ..io.onnx import FeatureTensor, Tensor

type InputCache = Callable[[Any], Any]  # from indices of training rows to their prepared inputs

TYPICAL_ROW_NONZEROS = 100  # of a sparse row, for cost estimates


class FittedScorer(NamedTuple):
    scorer: Scorer
    fold_scorers: Sequence[Scorer] = ()  # one for each member split, trained without its holdout
    input_cache: InputCache | None = None  # if that is faster than `prepare_inputs`


class Attribution(NamedTuple):
    """Of one label's score in each row: scores = baseline + the row sums of contributions."""

    contributions: Any
    baseline: Float32Array
    scores: Float32Array


class Curve(NamedTuple):
    """A piecewise-linear function that is 0 at its first knot."""

    knots: Float32Array
    slopes: Float32Array  # below each knot, and above the last

    def evaluate(self, x: Float32Array) -> Float32Array:
        return evaluate_piecewise_linear(x, self.knots, self.slopes)


class RowCost(NamedTuple):
    """Of scoring one row, from which the model chooses its batch size."""

    input_elements: int
    flops: int


class Scorer(Component, Protocol):
    """An immutable fitted model of one kind.

    A new kind implements `fit_rows`, `predict_scores`, `save` and `load`, and overrides the other
    methods for the capabilities that it has.
    """

    requires_calibration: ClassVar[bool] = False  # its scores are not on the scale of the link
    memorizes_rows: ClassVar[bool] = False  # one epoch on a row already biases its scores
    supports_top_k: ClassVar[bool] = False  # it implements `predict_top_k`
    supports_new_features: ClassVar[bool] = False  # it implements `remap_features`
    supports_shards: ClassVar[bool] = False  # it can train on `TrainingData.shards`

    # Training. `settings` is the scorer's entry in `FitConfig.scorers`.

    @classmethod
    def request_splits(cls, settings: Any, context: FitContext) -> ScorerRequest:
        return ScorerRequest()

    @classmethod
    def fit_rows(cls, data: TrainingData, settings: Any, context: FitContext) -> Self:
        """Train on `data.rows`."""
        raise cls.make_unsupported_error("fit_rows")

    @classmethod
    def fit(cls, plan: SplitPlan, settings: Any, context: FitContext) -> FittedScorer:
        """Train the final scorer, and one for each member split."""
        jobs = [(plan.data, context)] + [
            (data, context.for_fold(index)) for index, data in enumerate(plan.member_training_data)
        ]
        scorer, *fold_scorers = plan.data.map_jobs(
            lambda job: cls.fit_rows(job[0], settings, job[1]), jobs
        )
        return FittedScorer(scorer, fold_scorers)

    @classmethod
    def update(
        cls, previous: Self | None, data: TrainingData, settings: Any, context: FitContext
    ) -> FittedScorer:
        """Train on one batch of `partial_fit`. `previous` must remain unchanged."""
        raise cls.make_unsupported_error("partial_fit")

    def remap_features(self, feature_map: FeatureIndexMap) -> Self:
        """Return the scorer for the map's signature. New features have no effect until trained."""
        raise self.make_unsupported_error("remap_features")

    def get_calibration_prior(self, counts: LabelCounts) -> tuple[Curve, float]:
        """Return the curve and the offset that map scores to logits before any calibration."""
        knots = np.array([-6, -3, 0], np.float32)
        return Curve(knots, np.ones(len(knots) + 1, np.float32)), knots[0]

    # Prediction.

    def prepare_inputs(self, X: Matrix, rows: RowIndex) -> Any:
        """Return these rows in the form that the other prediction methods take as `inputs`."""
        return take_rows(X, rows)

    @abstractmethod
    def predict_scores(self, inputs: Any) -> Float32Array:
        """Return a new C-contiguous array of shape (n_rows, n_labels)."""

    def predict_top_k(
        self, inputs: Any, k: int, requested_labels: Int64Array
    ) -> tuple[Int64Array, Float32Array]:
        """Return each row's top k labels followed by its `requested_labels`, and their scores."""
        raise self.make_unsupported_error("predict_top_k")

    @property
    def n_members(self) -> int:
        """The ensemble members whose scores are averaged."""
        return 1

    def predict_member_scores(self, inputs: Any) -> list[Float32Array]:
        return [self.predict_scores(inputs)]

    @property
    def n_hidden_units(self) -> int:
        """The columns of `compute_hidden_units`."""
        return 0

    def compute_hidden_units(self, inputs: Any) -> Float32Array:
        raise self.make_unsupported_error("compute_hidden_units")

    def accepts_sparse(self, X: Matrix) -> bool:
        """Whether a sparse X stays sparse in `prepare_inputs`."""
        return True

    def estimate_row_cost(self, n_features: int, is_sparse: bool) -> RowCost:
        return RowCost(min(n_features, TYPICAL_ROW_NONZEROS) if is_sparse else n_features, 1 << 15)

    def compute_attributions(
        self, X: Matrix, rows: RowIndex, inputs: Any, labels: Int64Array
    ) -> Attribution:
        """Attribute the score of each row's label to the columns of X."""
        raise self.make_unsupported_error("explain")

    def estimate_feature_variances(self) -> NDArray[np.float64]:
        """Return the variance of the scores that is due to each feature."""
        raise AttributeError(
            "feature_importances_ needs a model of ordinary networks on all the columns. "
            "Use explain(X) for text, wide sparse rows or radial basis networks."
        )

    def to_onnx(self, X: FeatureTensor) -> tuple[Tensor, Tensor | None]:
        """Return the scores, and any hidden units."""
        raise self.make_unsupported_error("export_onnx")

    # Introspection and storage.

    @property
    def members(self) -> Sequence[Any]:
        """The training history of each member: its `losses`, `validation` and `best_epoch`."""
        return ()

    def get_layers(self) -> list[tuple[Any, Float32Array]]:
        """Return the first member's weights and biases."""
        raise AttributeError(f"The scorer {self.name!r} has no coefficients.")

    @classmethod
    @abstractmethod
    def load(cls, archive: Archive, signature: Signature) -> Self:
        """Read and validate what `save` wrote."""
