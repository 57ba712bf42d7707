"""`compare_models`: paired differences of two models' metrics on shared folds."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit
from sklearn.base import clone

from ..metrics import LOWER_IS_BETTER
from ..metrics.curves import average_defined_values
from ..seeds import draw_seeds
from ..training.splits import Split
from .cross_validation import CrossValidation, compute_defined_std, evaluate_splits
from .experiment import Experiment, get_random_states
from .splits import make_splits

MAX_INDEPENDENT_METRICS = 10  # the 30 metrics of labels are so correlated that they act as 10 tests


@dataclass(frozen=True)
class ModelComparison:
    first: CrossValidation
    second: CrossValidation
    difference: dict[str, float]  # each metric's mean of second minus first
    interval: dict[str, tuple[float, float]]  # the difference's confidence interval

    @property
    def better(self) -> dict[str, str]:
        """The better model, "first" or "second", for each metric whose interval excludes 0."""
        return {
            name: "second" if (low > 0) != (name in LOWER_IS_BETTER) else "first"
            for name, (low, high) in self.interval.items()
            if low > 0 or high < 0
        }

    def __repr__(self) -> str:
        first, second, better = self.first.mean, self.second.mean, self.better
        lines = [
            f"{'':<18} {'first':>8} {'second':>8} {'difference':>10}  {'interval':<18}  better"
        ]
        for name, (low, high) in self.interval.items():
            values = f"{first[name]:8.4f} {second[name]:8.4f} {self.difference[name]:+10.4f}"
            lines.append(f"{name:<18} {values}  [{low:+.4f}, {high:+.4f}]  {better.get(name, '')}")
        return "\n".join(map(str.rstrip, lines))


def _reseed_by_fold(model: Any, fold_count: int) -> list[Any]:
    """With one seed in every fold, that seed's effect would count as a difference of models."""
    seeds = {name: draw_seeds(v, fold_count) for name, v in get_random_states(model).items()}
    return [
        clone(model).set_params(**{name: values[fold] % 2**31 for name, values in seeds.items()})
        for fold in range(fold_count)
    ]


def _compute_interval(
    differences: NDArray[np.float64], splits: Sequence[Split], alpha: float, metric_count: int
) -> tuple[float, float]:
    """Return the wider of two t intervals of the folds' mean difference.

    The folds share training rows, so one has the variance correction of Nadeau and Bengio (2003).
    The other is Bonferroni's, so that training noise alone rarely shows in any of the metrics.
    """
    fold_count = np.count_nonzero(~np.isnan(differences))
    if fold_count < 2:
        return np.nan, np.nan
    train_size, test_size = np.mean([list(map(len, split)) for split in splits], axis=0)
    degrees = fold_count - 1
    corrected = stdtrit(degrees, 1 - alpha / 2) * np.sqrt(1 / fold_count + test_size / train_size)
    test_count = min(metric_count, MAX_INDEPENDENT_METRICS)
    simultaneous = stdtrit(degrees, 1 - alpha / 2 / test_count) / np.sqrt(fold_count)
    margin = float(max(corrected, simultaneous)) * compute_defined_std(differences)
    mean = average_defined_values(differences)
    return mean - margin, mean + margin


def compare_models(
    first: Any,
    second: Any,
    X: Any,
    y: Any = None,
    cv: Any = 10,
    groups: Any = None,
    random_state: Any = 0,
    n_jobs: int | None = None,
    confidence: float = 0.95,
) -> ModelComparison:
    """Cross-validate two models on the same folds, and estimate each metric's difference.

    Parameters
    ----------
    first, second : estimator
        Any scikit-learn estimators. Each fold has its own seed, derived from the model's.
    X, y, cv, groups, random_state, n_jobs
        As in `cross_validate`.
    confidence : float, default=0.95
        The level of the intervals, which account for the folds' overlapping training rows.

    Returns
    -------
    comparison : ModelComparison
        Each metric's `difference`, second minus first, and its `interval`; the `better` model
        where that excludes 0; and the cross-validations `first` and `second`.
    """
    if not (isinstance(confidence, Real) and 0 < confidence < 1):
        raise ValueError(f"confidence must lie between 0 and 1, got {confidence!r}.")
    fold_seed, model_seed = draw_seeds(random_state, 2)
    experiments = [Experiment.from_inputs(m, X, y, groups, model_seed) for m in (first, second)]
    _check_targets_match(*experiments)
    splits = make_splits(experiments[0], cv, fold_seed)
    if len(splits) < 2:
        raise ValueError(f"cv must give at least 2 splits for an interval, got {len(splits)}.")
    baseline, other = (
        evaluate_splits(e, splits, n_jobs, models=_reseed_by_fold(e.model, len(splits)))
        for e in experiments
    )
    differences = {
        name: other.folds[name] - values
        for name, values in baseline.folds.items()
        if name in other.folds
    }
    return ModelComparison(
        baseline,
        other,
        {name: average_defined_values(values) for name, values in differences.items()},
        {
            name: _compute_interval(values, splits, 1 - confidence, len(differences))
            for name, values in differences.items()
        },
    )


def _check_targets_match(first: Experiment, second: Experiment) -> None:
    if first.task.exclusive != second.task.exclusive:
        raise ValueError("first and second must both predict labels, or both predict classes.")
    if first.labels.nnz != second.labels.nnz or (abs(first.labels - second.labels).data > 0).any():
        raise ValueError(
            "first and second would be evaluated on different labels, since their hierarchies "
            "differ. Include each positive label's ancestors in y."
        )
