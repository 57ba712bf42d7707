"""`find_label_issues`: the (row, label) pairs on which out-of-fold scores contradict y."""

from collections.abc import Callable, Sequence
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fastmll_kernels.layout import Int64Array

from ..data.matrices import gather_values, get_entry_rows, take_rows
from ..data.targets import Labels
from ..seeds import draw_seeds
from .experiment import Experiment
from .fold import FittedFold, map_folds
from .splits import make_splits

MISSING_RATE = (
    0.02  # assumed, of positive labels: scores cannot separate it from the model's errors
)
MEDIAN_ROWS = 32  # of a batch, which estimate its median probability


class ScoredPairs(NamedTuple):
    """One element for each (row, label) pair."""

    rows: Int64Array
    columns: Int64Array
    targets: NDArray[Any]
    probabilities: NDArray[Any]

    @property
    def residuals(self) -> NDArray[np.float64]:
        return np.subtract(self.targets, self.probabilities, dtype=np.float64)

    def take_pairs(self, indices: Any) -> ScoredPairs:
        return ScoredPairs(*(values[indices] for values in self))


class Disagreements(NamedTuple):
    """Of a batch. The counts are of the less probable half of all its pairs."""

    pairs: ScoredPairs
    improbable_count: int
    improbable_positive_count: int


def find_disagreements(
    labels: Labels, probabilities: NDArray[Any], min_disagreement: float
) -> Disagreements:
    """Find the known pairs whose probability and target differ by over `min_disagreement`."""
    is_candidate = probabilities > min_disagreement
    is_candidate[get_entry_rows(labels), labels.indices] = True
    rows, columns = np.divmod(np.flatnonzero(is_candidate), labels.shape[1])
    pairs = ScoredPairs(
        rows, columns, gather_values(labels, rows, columns), probabilities[rows, columns]
    )
    median = np.median(probabilities[:: len(probabilities) // MEDIAN_ROWS + 1])
    return Disagreements(
        pairs.take_pairs(np.abs(pairs.residuals) > min_disagreement),
        int(np.count_nonzero(probabilities <= median)),
        int(np.count_nonzero((pairs.probabilities <= median) & (pairs.targets >= 0.5))),
    )


def rank_disagreements(batches: Sequence[Disagreements]) -> tuple[ScoredPairs, NDArray[np.float64]]:
    """Return the pairs by descending score, and the scores.

    By Bayes' rule, a pair's odds of an error are the model's odds against its target, times the
    rate of that kind of error. The positives among improbable pairs give the rate of wrong ones.
    """
    parts, counts, positive_counts = zip(*batches, strict=True)
    pairs = ScoredPairs(*map(np.concatenate, zip(*parts, strict=True)))
    wrong_rate = min((sum(positive_counts) + 1) / sum(counts), MISSING_RATE)
    residuals = pairs.residuals
    evidence = np.abs(residuals) * np.where(residuals > 0, wrong_rate, MISSING_RATE)
    scores = evidence / (evidence + (1 - np.abs(residuals)))
    order = np.argsort(-scores, stable=True)
    return pairs.take_pairs(order), scores[order]


def _audit_fold(fold: FittedFold, min_disagreement: float) -> list[Disagreements]:
    rows = fold.experiment.select_weighted_rows(fold.test)
    labels = fold.experiment.labels[rows]
    is_trained = fold.training_counts.positive > 0  # or else a low probability is no evidence
    results, block = [], slice(0, 0)
    for batch in fold.predict_batches(rows):
        assert batch.probabilities is not None
        block = slice(block.stop, block.stop + len(batch.scores))
        result = find_disagreements(take_rows(labels, block), batch.probabilities, min_disagreement)
        pairs = result.pairs.take_pairs(
            is_trained[result.pairs.columns] | (result.pairs.targets == 0)
        )
        results.append(result._replace(pairs=pairs._replace(rows=rows[block][pairs.rows])))
    return results


def find_label_issues(
    model: Any,
    X: Any,
    y: Any = None,
    cv: Any = 5,
    groups: Any = None,
    random_state: Any = 0,
    n_jobs: int | None = None,
    min_disagreement: float = 0.5,
    on_fold: Callable[[], Any] | None = None,
) -> pd.DataFrame:
    """Rank the (row, label) pairs of `y` by how likely they are wrong.

    Each row is scored by a copy of `model` that did not train on it. No rows × labels matrix is
    allocated.

    Parameters
    ----------
    model : estimator
        Any scikit-learn estimator with `predict_proba`.
    X, y, cv, groups, random_state, n_jobs, on_fold
        As in `cross_validate`. No row may be held out twice.
    min_disagreement : float, default=0.5
        A pair is returned if its probability differs from its value in y by more than this.

    Returns
    -------
    issues : pandas.DataFrame
        The columns are the `row` index, the `label`, its `given` value in y, its out-of-fold
        `probability`, and the `score`, a rough probability that the given value is wrong. The
        highest score comes first.
    """
    if not (isinstance(min_disagreement, Real) and 0 <= min_disagreement < 1):
        raise ValueError(f"min_disagreement must lie in [0, 1), got {min_disagreement!r}.")
    fold_seed, model_seed = draw_seeds(random_state, 2)
    experiment = Experiment.from_inputs(model, X, y, groups, model_seed)
    if not hasattr(experiment.model, "predict_proba"):
        raise ValueError(f"model must have predict_proba, which {model!r} lacks.")
    splits = make_splits(experiment, cv, fold_seed)
    if np.bincount(np.concatenate([split.holdout_indices for split in splits])).max() > 1:
        raise ValueError("cv must hold out each row at most once.")
    folds = map_folds(
        partial(_audit_fold, min_disagreement=min_disagreement), experiment, splits, n_jobs, on_fold
    )
    issues, scores = rank_disagreements([batch for batches in folds for batch in batches])
    return pd.DataFrame(
        {
            "row": issues.rows,
            "label": pd.Index(experiment.task.tags)[issues.columns],
            "given": issues.targets,
            "probability": issues.probabilities,
            "score": scores,
        }
    )
