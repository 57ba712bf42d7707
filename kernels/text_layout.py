"""The tuples of arrays that Python passes to the kernels of text models."""

from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .layout import Float32Array, Float32Matrix, Int64Array, Int64Matrix

TRAINED, ZERO_SHOT, TAIL = range(3)  # the stacker's heads
EITHER = 3  # the higher of the first two


class Hinge(NamedTuple):
    """The loss is half of t * w * max(2 - score, 0)² + (1 - t) * max(score - margin, 0)²."""

    learning_rate: float  # of Adagrad
    negative_margin: float
    positive_class_weight: Float32Array  # w, for each label


class HingeScratch(NamedTuple):
    sums: Float32Array  # for each label; zero between rows
    slopes: Float32Array  # of a row's true labels; infinite for all the others
    active: Int64Array  # capacity for the coefficients of one row


class TokenTable(NamedTuple):
    """A token's embedding is its vector times its scale."""

    vectors: Annotated[NDArray[np.int8], 2]
    scales: Float32Array


class Matches(NamedTuple):
    """Each row's best-matching labels in order, padded with zeros."""

    labels: Int64Matrix
    phrases: Int64Matrix  # the label's best
    strengths: Float32Matrix  # Σ the weight of a phrase's term × its value in the row
    completeness: Float32Matrix  # the cube of Σ the weights of the phrase's terms in the row
    exact_completeness: Float32Matrix  # likewise for whole words, which the others exclude
