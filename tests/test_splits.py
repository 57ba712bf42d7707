"""Which rows `plan_splits` holds out, and which rows each stage gets."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastmll
from fastmll import pipeline
from fastmll.training.splits import RowOrigin

from .helpers import make_bag_of_words, make_corpus, make_multilabel_data

X, Y = make_multilabel_data(200)
TEXT = make_corpus(200)
VALIDATION = {"X_val": X[:100], "y_val": Y[:100]}
SMALL_VALIDATION = {"X_val": X[:10], "y_val": Y[:10]}


def record_plan(method, *arguments, **keywords):
    plans = []
    plan_splits = pipeline.plan_splits
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            pipeline, "plan_splits", lambda *a: plans.append(plan_splits(*a)) or plans[-1]
        )
        method(*arguments, **keywords)
    return plans[0]


@pytest.mark.parametrize(
    ("parameters", "data", "keywords", "calibration", "thresholds"),
    [
        ({}, (X, Y), {}, RowOrigin.MEMBER_FOLDS, RowOrigin.MEMBER_FOLDS),
        ({"calibrate": False}, (X, Y), {}, RowOrigin.NO_ROWS, RowOrigin.MEMBER_FOLDS),
        ({"early_stopping": False}, (X, Y), {}, RowOrigin.NO_ROWS, RowOrigin.INNER_FOLDS),
        ({"threshold": "linear"}, (X, Y), {}, RowOrigin.MEMBER_FOLDS, RowOrigin.TRAINING_ROWS),
        ({}, (X, Y), VALIDATION, RowOrigin.VALIDATION_SET, RowOrigin.VALIDATION_SET),
        ({}, (X, Y), SMALL_VALIDATION, RowOrigin.NO_ROWS, RowOrigin.VALIDATION_SET),
        ({}, (X[:9], Y[:9]), {}, RowOrigin.NO_ROWS, RowOrigin.TRAINING_ROWS),
        ({}, TEXT, {}, RowOrigin.NO_ROWS, RowOrigin.INNER_FOLDS),  # the stacker calibrates
        ({}, make_bag_of_words(200, 5), {}, RowOrigin.INNER_FOLDS, RowOrigin.INNER_FOLDS),
    ],
)
def test_stage_sources_in_fit(parameters, data, keywords, calibration, thresholds):
    model = fastmll.MultiLabelClassifier(max_iter=1, **parameters)
    plan = record_plan(model.fit, *data, **keywords)
    has_inner_folds = bool(plan.compute_inner_splits())
    assert has_inner_folds == (RowOrigin.INNER_FOLDS in (calibration, thresholds))
    for name, expected in ("calibration", calibration), ("thresholds", thresholds):
        sources = (
            s for s in plan.stages[name].sources if has_inner_folds or s != RowOrigin.INNER_FOLDS
        )
        assert next(sources) is expected


@pytest.mark.parametrize(
    ("data", "rows", "source"),
    [
        ((X, Y), slice(-20, None), RowOrigin.TRAINING_ROWS),
        (TEXT, slice(-20, None), RowOrigin.PREVIOUS_MODEL),
        (TEXT, slice(None), RowOrigin.NO_ROWS),
    ],
)
def test_stage_source_in_an_update(data, rows, source):
    model = fastmll.MultiLabelClassifier().partial_fit(*(part[: rows.start] for part in data))
    data = [part[rows] for part in data]
    assert record_plan(model.partial_fit, *data).stages["thresholds"].sources[0] is source


@given(st.integers(0, 2**32 - 1), st.booleans(), st.integers(1, 20))
def test_no_split_leaks_a_group_or_uses_a_row_of_zero_weight(seed, early_stopping, group_size):
    weights = np.random.default_rng(seed).integers(3, size=len(X))
    groups = np.arange(len(X)) // group_size
    model = fastmll.MultiLabelClassifier(
        4, max_iter=1, n_members=3, early_stopping=early_stopping, random_state=seed
    )
    plan = record_plan(model.fit, X, Y, weights, groups)
    splits = plan.member_splits if early_stopping else plan.compute_inner_splits()
    assert len(splits) == (3 if early_stopping else 5)
    for train, holdout in splits:
        assert not set(groups[train]) & set(groups[holdout])
        assert sorted([*train, *holdout]) == np.flatnonzero(weights).tolist()
