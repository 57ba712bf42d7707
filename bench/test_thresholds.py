"""Fitting each decision rule to a trained network. The peers score the rows with scikit-learn."""

import warnings

import pytest

from fastmll import metrics

from . import data
from .peers.thresholds import adaptive_rule, global_rule, linear_rule, per_label_rule
from .test_models import SIZES, fit_models

RULES = {
    "global": (global_rule, "`precision_recall_curve`"),
    "per_label": (per_label_rule, "`precision_recall_curve`"),
    "linear": (linear_rule, "NumPy and `LinearRegression`"),
    "adaptive": (adaptive_rule, "`MLPClassifier` with no hidden layer"),
}


@SIZES
@pytest.mark.parametrize("rule", RULES)
def test_threshold(compare_timings, rule, size):
    rows, features, labels = data.draw_shape(rule, size, max_elements=4e6)
    X, Y, model, mlp = fit_models(
        min(rows, 100_000), features, 100, labels
    )  # where we would sample
    fit, peer_name = RULES[rule]
    metric = "macro_f1" if rule == "per_label" else "micro_f1"
    tolerance = {"global": 0.001, "per_label": 0.01}.get(rule, 0.05)  # the others fit no F1

    def theirs():
        with warnings.catch_warnings(action="ignore"):
            choose = fit(Y, mlp.predict_proba(X))
        return lambda rows: choose(mlp.predict_proba(rows))

    def ours():
        return model.tune_threshold(X, Y, threshold=rule, threshold_metric=metric).predict

    def verify(predict):
        actual, *both = (getattr(metrics, metric)(Y, f(X)) for f in (predict, ours(), theirs()))
        assert actual > max(both) - tolerance

    compare_timings(
        "`tune_threshold`",
        f"{rule}, {features}-100-{labels}, {len(X):,} rows",
        peer_name,
        ours,
        theirs,
        verify,
    )
