"""Link functions, which map output pre-activations to predictions and set the target type."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from fastmll_kernels.layout import Float32Array

from ..data.targets import LabelCounts

# 0-D arrays are faster operands than scalars.
_ONE = np.ones((), np.float32)
_MAX_EXPONENT = np.full((), 80, np.float32)


@dataclass(frozen=True)
class Link:
    """A link that gives scores but no probabilities, and accepts only binary labels."""

    name: str
    activation: str = "identity"  # of the output units

    has_probabilities: ClassVar[bool] = False  # such a link also accepts soft targets
    exclusive: ClassVar[bool] = False  # a row's targets are one distribution over classes

    def inverse(self, scores: NDArray[Any]) -> NDArray[Any]:
        """Return probabilities if the link has them, and otherwise the scores unchanged."""
        return scores

    def compute_initial_bias(
        self, counts: LabelCounts, class_weight: NDArray[Any], floor: float
    ) -> Any:
        """Return the optimal output biases of an intercept-only model."""
        return 0.0

    def compute_log_loss(
        self, logits: Float32Array, positive: Float32Array, weights: Float32Array
    ) -> tuple[float, Float32Array, Float32Array]:
        """Return the log loss, the expected positive weights and their derivatives by logit.

        `weights` is the total weight of each element, and `positive` is its positive part.
        """
        raise NotImplementedError


class Logistic(Link):
    has_probabilities = True

    def inverse(self, scores: NDArray[Any]) -> NDArray[Any]:
        exponentials = np.exp(np.minimum(scores, _MAX_EXPONENT))
        return exponentials / (exponentials + _ONE)

    def compute_initial_bias(
        self, counts: LabelCounts, class_weight: NDArray[Any], floor: float
    ) -> Any:
        _, positive, known = counts
        return np.log((class_weight * positive + 0.5) / (known - positive + 0.5))

    def compute_log_loss(
        self, logits: Float32Array, positive: Float32Array, weights: Float32Array
    ) -> tuple[float, Float32Array, Float32Array]:
        softplus = np.maximum(logits, 0) + np.log1p(np.exp(-np.minimum(np.abs(logits), 60)))
        p = np.exp(np.maximum(logits - softplus, -60))
        value = (weights * softplus - positive * logits).sum(dtype=np.float64)
        return float(value), weights * p, weights * p * (1 - p)


class Softmax(Link):
    has_probabilities = exclusive = True

    def inverse(self, scores: NDArray[Any]) -> NDArray[Any]:
        exponentials = np.exp(scores - scores.max(axis=1, keepdims=True))
        return exponentials / exponentials.sum(axis=1, keepdims=True)

    def compute_initial_bias(
        self, counts: LabelCounts, class_weight: NDArray[Any], floor: float
    ) -> Any:
        _, positive, known = counts
        log_priors = np.log(
            class_weight * (floor * known + (1 - len(positive) * floor) * positive) + 0.5
        )
        return log_priors - log_priors.mean()

    def compute_log_loss(
        self, logits: Float32Array, positive: Float32Array, weights: Float32Array
    ) -> tuple[float, Float32Array, Float32Array]:
        shifted = logits - logits.max(axis=1, keepdims=True)
        exponentials = weights * np.exp(np.maximum(shifted, -60))
        totals = np.maximum(exponentials.sum(axis=1, keepdims=True), 1e-30)
        expected = exponentials / totals * positive.sum(axis=1, keepdims=True)
        value = (positive * (np.log(totals) - shifted)).sum(dtype=np.float64)
        return float(value), expected, expected


IDENTITY = Link("identity")
TANH = Link("tanh", "tanh")
LOGISTIC = Logistic("logistic")
SOFTMAX = Softmax("softmax")
LINKS = {link.name: link for link in (IDENTITY, TANH, LOGISTIC, SOFTMAX)}
