"""A fitted estimator's outputs for new rows: scores, labels, explanations and metrics."""

from collections.abc import Callable
from itertools import pairwise
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.metaestimators import available_if

from fastmll_kernels.layout import Float32Array, Int64Array

from ..attribution import Explanation, explain_model
from ..data.features import Features
from ..data.matrices import stack_rows
from ..data.targets import Labels
from ..data.training_data import TrainingData
from ..losses import Loss, as_loss
from ..model import Batch
from ..model.scoring import (
    ScoreSums,
    combine_score_sums,
    compute_score_sums,
    evaluate_rows,
    list_true_tags,
    report_labels,
)
from .attributes import FittedAttributes


def make_loss_condition(predicate: Callable[[Loss], bool]) -> Callable[[Any], bool]:
    """Return a condition for `available_if`. An invalid loss passes, so that `fit` reports it."""
    return lambda self: (
        not self._constraints["loss"].is_met(self.loss) or predicate(as_loss(self.loss))
    )


def _has_probabilities(self: Any) -> bool:
    if self.__sklearn_is_fitted__():
        return self.model_.link.has_probabilities
    return make_loss_condition(lambda loss: loss.link.has_probabilities)(self)


class Predictor(ClassNamePrefixFeaturesOutMixin, TransformerMixin, FittedAttributes):
    n_jobs: int | None

    def _validate_new_data(self, X: Any, y: Any, sample_weight: Any = None) -> TrainingData:
        signature, owner = self._model.signature, type(self).__name__
        return TrainingData.from_signature(signature, X, y, sample_weight, owner=owner)

    def _encode_features(self, X: Any) -> Features:
        return self._model.signature.encode_features(X, "X", type(self).__name__)

    def _collect_outputs(self, function: Callable[[Batch], NDArray[Any]], X: Any) -> NDArray[Any]:
        features = self._encode_features(X)
        return self.model_.collect_batches(function, features, self.n_jobs)

    def decision_function(self, X: Any) -> Float32Array:
        """The scores: the mean of the members' outputs, after any calibration.

        Parameters
        ----------
        X : array-like
            With the training columns. A data frame's are matched by name.

        Returns
        -------
        scores : float32 ndarray of shape (n_rows, n_labels)
            For two classes, a vector: the second's score minus the first's.
        """
        scores = self._collect_outputs(lambda batch: batch.scores, X)
        is_binary = self.model_.signature.task.exclusive and scores.shape[1] == 2
        return scores[:, 1] - scores[:, 0] if is_binary else scores

    @available_if(_has_probabilities)
    def predict_proba(self, X: Any, return_std: bool = False) -> Any:
        """The probabilities, under a loss with a logistic or softmax link.

        Parameters
        ----------
        X : array-like
            As in `decision_function`.
        return_std : bool, default=False
            Also return the spread over the ensemble, which must have at least two networks.

        Returns
        -------
        probabilities : float32 ndarray of shape (n_rows, n_labels)
            The inverse link of the scores.
        std : float32 ndarray of shape (n_rows, n_labels)
            Only with `return_std`: the standard deviation of the probabilities that the model gives
            with each network alone.
        """
        if not return_std:
            return self._collect_outputs(Batch.predict_probabilities, X)
        if self._model.n_members < 2:
            raise ValueError(
                "return_std=True needs an ensemble, but this model has one member. Fit with "
                "n_members >= 2; for text or wide sparse rows, also set hidden_layer_sizes."
            )
        outputs = self._collect_outputs(
            lambda batch: np.stack([batch.predict_probabilities(), batch.compute_member_std()], 1),
            X,
        )
        return outputs[:, 0], outputs[:, 1]

    def transform(self, X: Any) -> Float32Array:
        """The activations of the first network's last hidden layer, as features for other models.

        Parameters
        ----------
        X : array-like
            As in `decision_function`.

        Returns
        -------
        activations : float32 ndarray of shape (n_rows, n_units)
            For `RBFClassifier`, those of the radial basis units.
        """
        if not self._model.n_hidden_units:
            raise ValueError(
                "transform needs a hidden layer, but this model is linear. Fit with "
                "hidden_layer_sizes set, as to (256,)."
            )
        return self._collect_outputs(lambda batch: np.hstack(batch.compute_hidden_units()), X)

    @property
    def _n_features_out(self) -> int:
        """For `get_feature_names_out`, without which a pipeline's `set_output` fails."""
        return self._model.n_hidden_units

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def predict(self, X: Any) -> NDArray[Any]:
        """Each row's labels, or its class.

        Parameters
        ----------
        X : array-like
            As in `decision_function`.

        Returns
        -------
        predicted : ndarray of shape (n_rows, n_labels) or (n_rows,)
            A matrix of 0/1, or of ±1 if the training labels were; or classes.
        """
        return self._collect_outputs(Batch.predict, X)

    def predict_top_k(self, X: Any, k: int | None = None) -> tuple[Int64Array, Float32Array]:
        """Each row's top labels, without holding all the scores.

        Parameters
        ----------
        X : array-like
            As in `decision_function`.
        k : int, optional
            The number of labels for each row. By default 5, or all of them if there are fewer.

        Returns
        -------
        columns : ndarray of shape (n_rows, k)
            In descending order of score.
        scores : ndarray of shape (n_rows, k)
            Probabilities, if the model has them.
        """
        k = min(5, len(self.classes_)) if k is None else k
        if not isinstance(k, Integral) or not 1 <= k <= len(self.classes_):
            raise ValueError(f"k must be an integer from 1 to {len(self.classes_)}, got {k!r}.")
        batches = self._model.map_batches(
            lambda batch: batch.predict_top_k(k),
            self._encode_features(X),
            self.n_jobs,
            top_k_only=bool(self.model_.thresholds),
        )
        columns, scores = zip(*batches, strict=True)
        return np.concatenate(columns), np.concatenate(scores)

    def predict_tags(self, X: Any) -> list[list[Any]]:
        """Each row's predicted labels, by name.

        Parameters
        ----------
        X : array-like
            As in `decision_function`.

        Returns
        -------
        tags : list of list
            In the order of the labels. Labels that have no names are given by their indices.
        """
        predicted = self._predict_sparse(X)
        names = self.model_.signature.task.tags
        tags = [names[label] for label in predicted.indices.tolist()]
        return [tags[start:end] for start, end in pairwise(predicted.indptr.tolist())]

    def _predict_sparse(self, X: Any) -> Labels:
        features = self._encode_features(X)
        return stack_rows(
            [*self.model_.map_batches(Batch.predict_sparse, features, self.n_jobs, top_k_only=True)]
        )

    def explain(self, X: Any, label: Any = None) -> Explanation:
        """Each feature's or word's contribution to a label's score.

        The sparse linear model's are exact, and the networks' are integrated gradients.

        Parameters
        ----------
        X : array-like
            As in `decision_function`.
        label : str or int, optional
            A name, a class or a column index. By default, each row's top label.

        Returns
        -------
        explanation : Explanation
            Its `contributions` sum to its `scores` minus its `baseline`.
        """
        return explain_model(self._model, X, label, self.n_jobs, type(self).__name__)

    def evaluate(self, X: Any, y: Any = None, per_label: bool = False) -> dict[str, Any]:
        """Every metric that applies to the model, without holding all the scores.

        Parameters
        ----------
        X, y : array-like
            As in `fit`. A true tag that training never saw counts as missed.
        per_label : bool, default=False
            Add the support, precision, recall and F1 of each label that has support, as
            "per_label", and of each band of training frequency, as "by_frequency".

        Returns
        -------
        metrics : dict
            By the metrics' names.
        """
        data = self._validate_new_data(X, y)
        evaluation = evaluate_rows(self._model, data, self.n_jobs)
        metrics: dict[str, Any] = evaluation.compute_metrics()
        if per_label:
            tags = list_true_tags(self._model, X, y)
            metrics |= report_labels(self._model, evaluation.accumulator, tags)
        return metrics

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The fraction of rows predicted exactly; for soft targets, the negative KL divergence.

        Parameters
        ----------
        X, y, sample_weight : array-like
            As in `fit`.

        Returns
        -------
        score : float
            Higher is better.
        """
        return combine_score_sums(self._compute_score_sums(X, y, sample_weight))

    def _compute_score_sums(self, X: Any, y: Any, sample_weight: Any) -> ScoreSums:
        return compute_score_sums(
            self._model, self._validate_new_data(X, y, sample_weight), self.n_jobs
        )
