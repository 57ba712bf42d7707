"""What the multi-label estimators add: the parameters and methods of the thresholds."""

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from ..data.matrices import replace_values
from ..parallel import limit_threads, resolve_n_jobs
from ..stages.base import StageData
from ..stages.folds import Fold
from ..stages.thresholds import TargetReport, ThresholdRule, Thresholds
from .base import BaseClassifier, warn_of_unmet_target
from .configuration import RULE_PARAMETERS, build_threshold_rule
from .unused_parameters import list_unused_by_rule, warn_of_unused


@dataclass(kw_only=True, eq=False, repr=False)
class LabelSetClassifier(BaseClassifier):
    top_k: int = 3
    threshold: str | float | Mapping[Any, float] = "global"
    threshold_metric: str = "micro_f1"
    threshold_target: float = 0.9
    min_labels: int = 0
    max_labels: int | None = None
    hierarchy: Any = None

    def tune_threshold(
        self, X: Any = None, y: Any = None, sample_weight: Any = None, **parameters: Any
    ) -> Self:
        """Refit the thresholds. No score changes.

        Parameters
        ----------
        X, y, sample_weight : array-like, optional
            Held-out rows. Only a rule that is fitted to data needs them. Without them, a dict
            `threshold` leaves the other labels at the present global threshold.
        **parameters : dict
            Any of `threshold`, `threshold_metric`, `threshold_target`, `min_labels` and
            `max_labels`.

        Returns
        -------
        self : estimator
            With the new rule.
        """
        model = self._model
        if not model.thresholds:
            raise ValueError("This model predicts one class for each row, and has no threshold.")
        if unknown := set(parameters) - set(RULE_PARAMETERS):
            raise ValueError(f"{sorted(unknown)} cannot change without training: call fit.")
        values = copy(self).set_params(**parameters)._check_parameters()
        rule = build_threshold_rule(values, model.signature.task)
        warn_of_unused(parameters, *list_unused_by_rule(rule))
        folds = []
        if X is not None:
            data = self._validate_new_data(X, y, sample_weight)
            if model.checkpoint and len(model.checkpoint.find_new_labels(data.counts.positive)):
                raise ValueError(
                    "y has added labels that are not trained yet: call partial_fit first."
                )
            folds = [Fold(model, data, data.rows)]
        elif rule.needs_data and not self._keeps_tuned_thresholds(rule, set(parameters)):
            raise ValueError(f"threshold={values['threshold']!r} is fitted to data: pass X and y.")
        with limit_threads(resolve_n_jobs(self.n_jobs)):
            model = model.with_stage(Thresholds.fit(StageData(model, folds), rule, None))
        if folds:
            warn_of_unmet_target(model)
        # In one step, so that Ctrl-C cannot separate the parameters from the model.
        self.__dict__.update(parameters, model_=model)
        return self

    def _keeps_tuned_thresholds(self, rule: ThresholdRule, changed_names: set[str]) -> bool:
        """Whether every threshold that the new `rule` tunes is already tuned for it."""
        if not changed_names or changed_names & {"threshold_metric", "threshold_target"}:
            return False
        if "threshold" not in changed_names:
            return True
        current_rule = build_threshold_rule(self._check_parameters(), self.model_.signature.task)
        return len(rule.manual_thresholds) == self.model_.n_labels or (
            current_rule.threshold == "global"
            and bool(rule.manual_thresholds)
            and rule.manual_thresholds.keys() >= current_rule.manual_thresholds.keys()
            and not rule.has_target
        )

    def predict_sparse(self, X: Any) -> sparse.csr_array:
        """`predict`, for when rows × labels is too large to hold.

        Parameters
        ----------
        X : array-like
            As in `decision_function`.

        Returns
        -------
        predicted : CSR array of shape (n_rows, n_labels)
            Ones for the predicted labels.
        """
        predicted = self._predict_sparse(X)
        return replace_values(predicted, predicted.data.astype(np.int64))

    @property
    def thresholds_(self) -> NDArray[np.float64]:
        """Each label's threshold, on the scale of a numeric `threshold`."""
        thresholds = self._model.thresholds
        if not thresholds:
            raise AttributeError("thresholds_ is undefined for a model of classes.")
        if not thresholds.is_constant:
            rule = "adaptive" if thresholds.adaptive else "linear"
            raise AttributeError(f"thresholds_ is undefined for threshold={rule!r}.")
        return self._model.link.inverse(thresholds.values)

    @property
    def threshold_report_(self) -> TargetReport:
        """Whether `threshold_target` is met, with its confidence bound and the coverage."""
        thresholds = self._model.thresholds
        if not (thresholds and thresholds.report):
            raise AttributeError(
                "threshold_report_ needs thresholds that were tuned for threshold_metric="
                "'precision' or 'recall'."
            )
        return thresholds.report

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


@dataclass(kw_only=True, eq=False, repr=False)
class SingleNetworkClassifier(LabelSetClassifier):
    """The published models' common defaults: one network, with no early stopping."""

    dropout: float | tuple[float, float] | str = 0.0
    max_iter: int | str = 100
    n_members: int | str = 1
    early_stopping: bool = False
    n_iter_no_change: int | str = 10
    stopping_metric: str = "loss"
    scale: str | None = "range"
