"""`cross_validate`: each fold's metrics, and the out-of-fold predictions."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from fastmll_kernels.layout import Int64Array

from ..data.matrices import stack_rows
from ..data.targets import Labels
from ..metrics.accumulators import MAX_DENSE_LABELS
from ..metrics.curves import average_defined_values
from ..metrics.evaluation import Predictions, evaluate_predictions
from ..model.scoring import MAX_DENSE_SCORES
from ..seeds import draw_seeds
from ..stages.top_k import find_top_k
from ..training.splits import Split
from .experiment import Experiment
from .fold import FittedFold, map_folds
from .splits import make_splits

RETAINED_TOP_K = 20  # scores of each row, if all of them would be too many


@dataclass(frozen=True)
class CrossValidation:
    folds: dict[str, NDArray[np.float64]]  # each metric's value in each fold
    # These two are out-of-fold. With very many scores they are CSR, with each row's top scores.
    scores: Any  # probabilities if the model has them; NaN in a row that was never held out
    predicted: Any  # booleans, (rows, labels or classes)
    fold_of: Int64Array  # the fold that held out each row, or -1
    seconds: NDArray[np.float64]  # each fold's time in `fit`
    targets: Labels  # as they were evaluated: CSR, with any ancestors

    @property
    def mean(self) -> dict[str, float]:
        """Each metric's mean over the folds in which it is defined."""
        return {name: average_defined_values(values) for name, values in self.folds.items()}

    @property
    def std(self) -> dict[str, float]:
        """Each metric's sample standard deviation over those folds."""
        return {name: compute_defined_std(values) for name, values in self.folds.items()}

    def __repr__(self) -> str:
        std = self.std
        return "\n".join(
            f"{name:<18} {mean:.4f} ± {std[name]:.4f}" for name, mean in self.mean.items()
        )


def compute_defined_std(values: NDArray[np.float64]) -> float:
    defined = values[~np.isnan(values)]
    return float(defined.std(ddof=1)) if len(defined) > 1 else np.nan


class _FoldEvaluation(NamedTuple):
    metrics: dict[str, float]
    seconds: float
    rows: Int64Array  # of the concatenated batches
    batches: list[tuple[Any, Any]]  # the scores and the predicted labels


def _retain_outputs(batch: Predictions, is_dense: bool) -> tuple[Any, Any]:
    predicted, scores, probabilities, columns = batch
    values = scores if probabilities is None else probabilities
    if is_dense:
        return values, predicted.astype(bool).toarray()
    if columns is None:
        columns = find_top_k(np.ascontiguousarray(scores, np.float32), RETAINED_TOP_K)
        values = np.take_along_axis(values, columns, axis=1)
    arrays = values.ravel(), columns.ravel(), np.arange(0, values.size + 1, RETAINED_TOP_K)
    return sparse.csr_array(arrays, predicted.shape), predicted.astype(bool)


def _evaluate_fold(fold: FittedFold, is_dense: bool) -> _FoldEvaluation:
    experiment, outputs = fold.experiment, []

    def predict_and_retain(rows: Int64Array) -> Iterator[Predictions]:
        for batch in fold.predict_batches(rows, RETAINED_TOP_K):
            outputs.append(_retain_outputs(batch, is_dense))
            yield batch

    rows = experiment.select_weighted_rows(fold.test)
    evaluation = evaluate_predictions(
        experiment.labels[rows],
        predict_and_retain(rows),
        experiment.task.exclusive,
        fold.training_counts,
        with_curves=is_dense,
    )
    metrics = evaluation.compute_metrics()
    if experiment.classes is not None and len(rows):  # `predict` may differ from the top score
        metrics["accuracy"] = evaluation.accumulator.compute_metrics()["subset_accuracy"]
    unweighted_rows = fold.test[np.isin(fold.test, rows, invert=True)]
    for _ in predict_and_retain(unweighted_rows):
        pass
    return _FoldEvaluation(metrics, fold.seconds, np.append(rows, unweighted_rows), outputs)


def _gather_rows(parts: Sequence[Any], indices: Int64Array, fill: Any) -> Any:
    """Index the folds' concatenated rows. The index -1 gives a row of `fill`."""
    shape, dtype = (1, parts[0].shape[1]), parts[0].dtype
    if sparse.issparse(parts[0]):
        return stack_rows([*parts, sparse.csr_array(shape, dtype=dtype)])[indices]
    return np.vstack([*parts, np.full(shape, fill, dtype)])[indices]


def evaluate_splits(
    experiment: Experiment,
    splits: Sequence[Split],
    n_jobs: int | None,
    on_fold: Callable[[], Any] | None = None,
    models: Sequence[Any] = (),
) -> CrossValidation:
    """`models` replace the experiment's, by fold."""
    row_count, label_count = experiment.labels.shape
    test_count = sum(len(split.holdout_indices) for split in splits)
    is_dense = label_count <= RETAINED_TOP_K or (
        label_count <= MAX_DENSE_LABELS
        and max(row_count, test_count) * label_count <= MAX_DENSE_SCORES
    )
    evaluate_fold = partial(_evaluate_fold, is_dense=is_dense)
    folds = map_folds(evaluate_fold, experiment, splits, n_jobs, on_fold, models)

    # If a row is held out more than once, its last fold counts.
    fold_of, indices = np.full((2, row_count), -1)
    offset = 0
    for index, fold in enumerate(folds):
        fold_of[fold.rows] = index
        indices[fold.rows] = offset + np.arange(len(fold.rows))
        offset += len(fold.rows)
    scores, predicted = zip(*(batch for fold in folds for batch in fold.batches), strict=True)
    names = dict.fromkeys(name for fold in folds for name in fold.metrics)
    return CrossValidation(
        {name: np.array([fold.metrics.get(name, np.nan) for fold in folds]) for name in names},
        _gather_rows(scores, indices, np.nan),
        _gather_rows(predicted, indices, False),
        fold_of,
        np.array([fold.seconds for fold in folds]),
        experiment.labels,
    )


def cross_validate(
    model: Any,
    X: Any,
    Y: Any = None,
    cv: Any = 10,
    groups: Any = None,
    random_state: Any = 0,
    n_jobs: int | None = None,
    on_fold: Callable[[], Any] | None = None,
) -> CrossValidation:
    """Fit a copy of `model` in each fold, and score it on the rows that it did not see.

    Parameters
    ----------
    model : estimator
        Any scikit-learn estimator, pipeline or search.
    X : array, sparse matrix, data frame or Dataset
        A `Dataset` provides its targets and groups.
    Y : array, sparse matrix or data frame, optional
        Labels, lists of tags, classes or distributions.
    cv : int, splitter or list of (train, test) rows, default=10
        An integer is a number of stratified folds, which keep duplicate documents together.
    groups : array of shape (n_rows,), optional
        No group crosses folds.
    random_state : int, NumPy generator or None, default=0
        Seeds the folds, and the model if it has no seed of its own.
    n_jobs : int, optional
        The cores for all the folds together.
    on_fold : callable, optional
        Called as each fold ends.

    Returns
    -------
    result : CrossValidation
        Each metric's `mean`, `std` and values in the `folds`; the out-of-fold `scores` and
        `predicted`, and their `targets`; each row's `fold_of`; and each fold's `seconds`.
    """
    fold_seed, model_seed = draw_seeds(random_state, 2)
    experiment = Experiment.from_inputs(model, X, Y, groups, model_seed)
    return evaluate_splits(experiment, make_splits(experiment, cv, fold_seed), n_jobs, on_fold)
