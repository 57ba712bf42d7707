"""The yeast experiment of Zhang and Zhou (2006), and BP-MLL's extensions on the same folds."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.model_selection import KFold

from .data.dataset import Dataset
from .data.targets import as_labels
from .estimators import BPMLLClassifier, MultiLabelClassifier, RBFClassifier
from .evaluation import CrossValidation, cross_validate
from .losses import LOSSES, evaluate_loss, to_kernel_targets
from .metrics import evaluate
from .parallel import parallel_map, resolve_n_jobs
from .scorers.network.network import pad_rows

METRICS = "hamming_loss", "one_error", "ranking_loss"
HIDDEN_PERCENTAGES = 20, 40, 60, 80, 100  # hidden units, as a percentage of the inputs
EPOCHS = 100


class Setting(NamedTuple):
    name: str
    model: Any
    published: tuple[tuple[float, float], ...] | None = None  # (mean, std) per metric


def make_bpmll_settings(data: Dataset) -> list[Setting]:
    published = (0.206, 0.011), (0.233, 0.034), (0.171, 0.015)
    return [
        Setting(
            f"BP-MLL, {percent}% hidden",
            BPMLLClassifier(round(data.X.shape[1] * percent / 100)),
            published if percent == HIDDEN_PERCENTAGES[0] else None,
        )
        for percent in HIDDEN_PERCENTAGES
    ]


def make_classic_settings(data: Dataset) -> list[Setting]:
    """The delta rule's output delta is (t - c)(1 - c²), and the gradient of the mean squared error
    over Q outputs is 2 / Q of that. So the rule equals Q / 2 times the rate at the same decay."""
    mean_model = BPMLLClassifier(loss="squared")
    factor = data.Y.shape[1] / 2
    sum_model = clone(mean_model).set_params(
        learning_rate_init=mean_model.learning_rate_init * factor,
        weight_decay=mean_model.weight_decay / factor,
        scale=None,
    )
    published = (0.209, 0.008), (0.245, 0.032), (0.184, 0.017)
    return [
        Setting("classic, sum over labels", sum_model, published),
        Setting("classic, mean over labels", mean_model),
    ]


def make_extension_settings() -> list[Setting]:
    return [
        Setting("max-pair error", BPMLLClassifier(loss="bpmll_max")),
        Setting("top-3 error", BPMLLClassifier(loss="bpmll_top_k", top_k=3)),
        Setting("adaptive threshold", BPMLLClassifier(threshold="adaptive")),
        Setting("cross-entropy", BPMLLClassifier(loss="cross_entropy")),
        Setting("ZLPR", BPMLLClassifier(loss="zlpr")),
        Setting("RBF, least squares", RBFClassifier()),
        Setting("RBF, per-label centres", RBFClassifier(centers="per_label")),
        Setting("RBF, BP-MLL error", RBFClassifier(loss="bpmll", threshold="linear")),
        Setting("MultiLabelClassifier", MultiLabelClassifier()),
    ]


def make_random_folds(data: Dataset, seed: int) -> list[Any]:
    return list(KFold(10, shuffle=True, random_state=seed).split(data.X))


def run_setting(setting: Setting, data: Dataset, seed: int, n_jobs: int | None) -> CrossValidation:
    return cross_validate(
        setting.model, data, cv=make_random_folds(data, seed), random_state=seed, n_jobs=n_jobs
    )


def compute_learning_curves(
    setting: Setting, data: Dataset, seed: int, n_jobs: int | None
) -> NDArray[np.float64]:
    """Return the training loss and held-out METRICS after each epoch, averaged over the folds."""
    objective = LOSSES["bpmll"].make_objective(np.ones(data.Y.shape[1]))

    def run_epochs(fold: int, train: Any, test: Any) -> Iterator[list[Any]]:
        model = clone(setting.model).set_params(random_state=seed + fold)
        X, Y = data.X[train], data.Y[train]
        X_test, Y_test = data.X[test], data.Y[test]
        targets = to_kernel_targets(as_labels(Y))
        for _ in range(EPOCHS):
            model.partial_fit(X, Y)  # also refits the threshold
            losses = evaluate_loss(objective, pad_rows(model.decision_function(X)), targets)[0]
            metrics = evaluate(Y_test, model.decision_function(X_test), model.predict(X_test))
            yield [losses.sum(), *(metrics[name] for name in METRICS)]

    fold_curves = parallel_map(
        lambda fold: list(run_epochs(fold[0], *fold[1])),
        enumerate(make_random_folds(data, seed)),
        resolve_n_jobs(n_jobs),
    )
    return np.mean(fold_curves, axis=0)
