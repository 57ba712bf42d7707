"""The estimators' other methods on tables."""

import pickle

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose, assert_array_equal

import fastmll
from fastmll import read_dataset
from fastmll.data.matrices import to_dense

from .helpers import FRAME, Y, fit_model, write_csv


def test_cross_validation_keeps_the_column_types_of_a_dataset():
    FRAME.join(Y).to_parquet("a.parquet")
    signatures = []

    class RecordingClassifier(fastmll.MultiLabelClassifier):
        def _configure_fit(self, data, *arguments):
            signatures.append(data.signature)
            return super()._configure_fit(data, *arguments)

    estimator = RecordingClassifier(8, max_iter=3, n_members=1)
    from_file = fastmll.cross_validate(estimator, read_dataset("a.parquet", list(Y)), cv=2)
    from_frame = fastmll.cross_validate(estimator, FRAME, Y, cv=2)
    assert [len(signature.layout.category_ranges) for signature in signatures] == [2] * 4
    assert_allclose(from_file.scores, from_frame.scores, atol=1e-5)


def test_validation_sets_and_partial_fit_accept_frames_and_datasets():
    dataset = read_dataset("a.csv", **write_csv(FRAME))
    frame = pd.read_csv("a.csv")
    scores = []
    for X, y in (dataset, None), (frame, Y):
        model = fastmll.MultiLabelClassifier(8, n_members=1, max_iter=5, random_state=0)
        model.fit(dataset, X_val=X, y_val=y).partial_fit(X, y)
        scores.append(model.predict_proba(dataset))
    assert_allclose(*scores, atol=1e-6)


def test_saved_serving_and_pickled_models_keep_the_encoder(model):
    expected = model.predict_proba(FRAME)
    model.save("model")
    model.save("serving", serving=True)
    assert_array_equal(fastmll.load_model("model").predict_proba(FRAME), expected)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(FRAME), expected)
    assert_allclose(fastmll.load_model("serving").predict_proba(FRAME), expected, atol=2e-3)


def test_explain_sums_the_features_of_each_column(model):
    X = to_dense(model.model_.signature.encode_features(FRAME).X)
    by_feature = fit_model(X, Y).explain(X, 1).contributions
    explanation = model.explain(FRAME[FRAME.columns[::-1]], "weekend")
    assert explanation.feature_names == list(FRAME)
    assert isinstance(explanation.contributions, np.ndarray)
    expected = np.add.reduceat(by_feature, [0, 3, 4, 9, 12], axis=1)
    assert_allclose(explanation.contributions, expected, atol=1e-5)
