"""The denominator of a softmax over very many classes, without a score for each (row, class)."""

from contextlib import suppress
from typing import TYPE_CHECKING, Self

import numpy as np
from scipy import sparse

from fastmll_kernels.layout import CSRArrays, Float32Array, Float64Array, Int64Array

from ..data.matrices import replace_values, scatter_columns
from ..stages.base import Scores
from ..stages.calibration import Calibration
from ..stages.stacker import Stacker

if TYPE_CHECKING:
    from .model import Model

MIN_CLASSES = 4096  # with fewer, scoring them all is as fast
PRODUCT_COST = 2  # of an input and a coefficient, relative to the score of one class


class SoftmaxNormalizer:
    """A class with no coefficient for a row's features has the same term in every row."""

    def __init__(self, model: Model, coef: sparse.csr_array, intercepts: Float32Array) -> None:
        self._model, self._intercepts = model, intercepts
        # The inputs' last column is their constant, which `intercepts` accounts for.
        self._coef = sparse.vstack([coef, sparse.csr_array((1, model.n_labels), dtype="f")], "csr")
        self._constant_terms = self._compute_terms(np.arange(model.n_labels), 0)

    @classmethod
    def from_model(cls, model: Model) -> Self | None:
        """Return None unless the model is such a softmax, over one sparse layer."""
        has_known_stages = model.stages.keys() <= {Calibration.name, Stacker.name}
        is_large = model.link.exclusive and model.n_labels >= MIN_CLASSES
        if is_large and has_known_stages and model.top_k_scorer:
            with suppress(AttributeError):  # of a scorer without coefficients
                (coef, intercepts), *later_layers = model.top_k_scorer.get_layers()
                if sparse.issparse(coef) and not later_layers:
                    return cls(model, coef, intercepts)
        return None

    def accepts_inputs(self, inputs: CSRArrays) -> bool:
        """A long text has coefficients for most classes."""
        features, indptr = inputs.indices[: inputs.indptr[-1]], self._coef.indptr
        n_products = (indptr[features + 1] - indptr[features]).sum()
        return bool(PRODUCT_COST * n_products < (len(inputs.indptr) - 1) * self._model.n_labels)

    def _compute_terms(self, labels: Int64Array, sums: Float32Array | float) -> Float64Array:
        """Return exp(score) of pairs that are not a stacker's candidates."""
        model = self._model
        sources = dict.fromkeys(model.scorers, self._intercepts[labels] + sums)
        scores = Scores.from_sources(sources, labels)
        logits = model.apply_stages(scores, stop=model.stacker).values
        if stacker := model.stacker:
            logits = stacker.apply_link(model, stacker.apply_tail(logits))
        return np.exp(logits, dtype=np.float64)

    def sum_terms(
        self, inputs: CSRArrays, labels: Int64Array, scores: Float32Array
    ) -> Float64Array:
        """Return Σ exp(score) over all the classes, for each row.

        `labels` are distinct and include a stacker's candidates. A score of -inf marks padding.
        """
        n_features, n_labels = self._coef.shape
        sums = sparse.csr_array(inputs[::-1], (len(labels), n_features)) @ self._coef
        terms = self._compute_terms(sums.indices, sums.data)
        changes = replace_values(sums, terms - self._constant_terms[sums.indices])
        is_listed = scatter_columns(scores > -np.inf, labels, n_labels)
        all_terms = self._constant_terms.sum() + changes.sum(axis=1)
        listed_terms = is_listed @ self._constant_terms + changes.multiply(is_listed).sum(axis=1)
        unlisted_terms = np.maximum(all_terms - listed_terms, 0)
        return unlisted_terms + np.exp(scores, dtype=np.float64).sum(axis=1)
