"""Fitting a model in each fold, and predicting the held-out rows in batches."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn import config_context, get_config
from sklearn.base import clone, is_regressor
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from fastmll_kernels.layout import Int64Array

from ..data.matrices import make_slices, move_columns, to_csr
from ..data.targets import LabelCounts, count_labels
from ..estimators.base import BaseClassifier
from ..metrics.evaluation import Predictions
from ..metrics.inputs import check_scores
from ..metrics.responses import get_final_estimator, get_response, is_search, unwrap_estimator
from ..model.scoring import predict_batches
from ..training.splits import Split
from .experiment import Experiment, select_rows
from .jobs import run_jobs

BATCH_SCORES = 1 << 22  # in one call of another library's estimator


@dataclass(frozen=True)
class FittedFold:
    experiment: Experiment
    model: Any
    train: Int64Array  # without the rows of weight 0
    test: Int64Array
    seconds: float  # in `fit`

    @cached_property
    def training_counts(self) -> LabelCounts:
        labels = self.experiment.labels
        weights = np.bincount(self.train, minlength=labels.shape[0])
        # Most rows count once, so the others are subtracted from the totals.
        rows = np.flatnonzero(weights != 1)
        changes = count_labels(labels[rows], weights[rows] - 1)
        return LabelCounts(len(self.train), *np.add(self.experiment.label_counts, changes))

    def predict_batches(self, rows: Int64Array, top_k: int | None = None) -> Iterator[Predictions]:
        """Under very many labels, a fastmll estimator may give only each row's `top_k` scores."""
        if not len(rows):
            return
        experiment = self.experiment
        if not isinstance(get_final_estimator(self.model), BaseClassifier):
            for block in make_slices(len(rows), experiment.labels.shape[1], BATCH_SCORES):
                yield self._predict_with_methods(experiment.take_features(rows[block]))
            return
        estimator, X = unwrap_estimator(self.model, experiment.take_features(rows))
        features = estimator._encode_features(X)
        top_k = None if experiment.task.exclusive else top_k
        for batch in predict_batches(estimator.model_, features, estimator.n_jobs, top_k):
            yield _add_missing_classes(batch, estimator.classes_, experiment.classes)

    def _predict_with_methods(self, X: Any) -> Predictions:
        model, classes = self.model, self.experiment.classes
        response = get_response(
            model, X, ("predict_proba", "decision_function", "predict"), classes
        )
        scores = check_scores(response, slice(0, len(response)))
        probabilities = scores if hasattr(model, "predict_proba") else None
        if not is_regressor(model):
            predicted = get_response(model, X, ("predict",), classes) > 0
        elif self.experiment.task.exclusive:
            predicted = scores.argmax(axis=1)[:, None] == np.arange(scores.shape[1])
            probabilities = scores
        else:
            predicted = scores > 0.5
        return Predictions(to_csr(predicted), scores, probabilities)


def _add_missing_classes(
    batch: Predictions, fold_classes: NDArray[Any], classes: NDArray[Any] | None
) -> Predictions:
    """Give a column to each class that the fold's training rows lack."""
    if classes is None or len(classes) == len(fold_classes):
        return batch
    columns = np.searchsorted(classes, fold_classes)

    def expand_columns(values: NDArray[Any], fill: float) -> NDArray[Any]:
        result = np.full((len(values), len(classes)), fill, values.dtype)
        result[:, columns] = values
        return result

    return Predictions(
        move_columns(batch.predicted, columns, len(classes)),
        expand_columns(batch.scores, -np.inf),
        None if batch.probabilities is None else expand_columns(batch.probabilities, 0),
    )


def _fit_with_metadata(model: Any, X: Any, Y: Any, metadata: dict[str, Any]) -> None:
    """Groups and weights reach every part that takes them: an estimator, or a search's splitter."""
    final, prefix = model, ""
    while isinstance(final, Pipeline):
        prefix, final = f"{prefix}{final.steps[-1][0]}__", final[-1]
    is_fastmll = isinstance(get_final_estimator(model), BaseClassifier)
    if not metadata or isinstance(model, BaseClassifier):
        model.fit(X, Y, **metadata)
    elif get_config()["enable_metadata_routing"] or (
        is_fastmll and "sample_weight" not in metadata
    ):
        with config_context(enable_metadata_routing=True):
            names = get_routing_for_object(model).consumes("fit", metadata)
            model.fit(X, Y, **{name: metadata[name] for name in names})
    else:
        names = [name for name in metadata if has_fit_parameter(final, name) or is_search(final)]
        model.fit(X, Y, **{prefix + name: metadata[name] for name in names})


def _run_fold[Result](
    function: Callable[[FittedFold], Result],
    experiment: Experiment,
    config: dict[str, Any],
    model: Any,
    split: Split,
) -> Result:
    with config_context(**config):  # which scikit-learn keeps for each thread
        model, start = clone(model), time.perf_counter()
        train, weights = experiment.select_weighted_rows(split.train_indices), experiment.weights
        metadata = {} if experiment.groups is None else {"groups": experiment.groups[train]}
        if weights is not None and (weights[train] != 1).any():
            metadata["sample_weight"] = weights[train]
        Y = select_rows(experiment.Y, train)
        _fit_with_metadata(model, experiment.take_features(train), Y, metadata)
        seconds = time.perf_counter() - start
        return function(FittedFold(experiment, model, train, split.holdout_indices, seconds))


def map_folds[Result](
    function: Callable[[FittedFold], Result],
    experiment: Experiment,
    splits: Sequence[Split],
    n_jobs: int | None,
    on_fold: Callable[[], Any] | None = None,
    models: Sequence[Any] = (),
) -> list[Result]:
    """Return the function's result for each fold. `models` replace the experiment's, by fold."""
    run_fold = partial(_run_fold, function, experiment, get_config())
    pairs = zip(models or [experiment.model] * len(splits), splits, strict=True)
    jobs = [partial(run_fold, model, split) for model, split in pairs]
    return run_jobs(jobs, experiment.is_fastmll, n_jobs, on_fold or (lambda: None))
