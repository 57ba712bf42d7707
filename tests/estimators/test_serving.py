"""Model files saved with `serving=True`, which have no training state."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastmll
from fastmll import load_model, metrics
from fastmll.io.archive import Archive

from ..helpers import get_flat_weights, make_corpus, make_multilabel_data, make_single_network

X, Y = make_multilabel_data(300, 6, 4)


def save_and_load_serving(model, directory):
    model.save(directory / "serving", serving=True)
    return load_model(directory / "serving")


def assert_size_and_precision(model, X, Y, directory):
    precisions = [
        metrics.average_precision(Y, candidate.decision_function(X))
        for candidate in (model, save_and_load_serving(model, directory))
    ]
    assert (directory / "serving").stat().st_size <= 0.55 * get_flat_weights(model).nbytes
    assert abs(precisions[0] - precisions[1]) < 0.001


def test_serving_file_is_small_and_accurate_on_yeast(yeast, tmp_path):
    model = fastmll.MultiLabelClassifier(random_state=0).fit(yeast.X[:1500], yeast.Y[:1500])
    assert_size_and_precision(model, yeast.X[1500:], yeast.Y[1500:], tmp_path)


@pytest.mark.parametrize("name", ["scene", "emotions", "enron"])
def test_serving_file_is_small_and_accurate_on_public_data(public_data, name, tmp_path):
    train = fastmll.read_dataset(public_data / name / f"{name}-train.arff")
    test = fastmll.read_dataset(public_data / name / f"{name}-test.arff", like=train)
    model = fastmll.MultiLabelClassifier(random_state=0).fit(train)
    assert_size_and_precision(model, test, test.Y, tmp_path)


@pytest.mark.parametrize(
    ("model", "rows", "y"),
    [
        (fastmll.MultiLabelClassifier(threshold="adaptive"), 1.7e9 + np.exp(X).round(1), Y),
        (fastmll.SoftmaxClassifier(), X**3 * 1e-20, Y.argmax(axis=1)),
        (fastmll.RBFClassifier(), X, Y),
        (fastmll.MultiLabelClassifier(), *make_corpus(300)),
    ],
    ids=["timestamps", "tiny values", "rbf", "text"],
)
def test_serving_scores_match_within_quantization_error(model, rows, y, tmp_path):
    scores = model.set_params(random_state=0).fit(rows, y).decision_function(rows)
    serving_model = save_and_load_serving(model, tmp_path)
    assert_allclose(
        serving_model.decision_function(rows), scores, atol=0.003 * np.abs(scores).max()
    )
    assert_array_equal(model.decision_function(rows), scores)
    assert (serving_model.predict(rows) == model.predict(rows)).mean() > 0.995


@pytest.mark.parametrize("factor", [1e7, 1e-7])
def test_weights_outside_float16_range_are_not_quantized(factor, tmp_path):
    model = make_single_network(hidden_layer_sizes=(), max_iter=1).fit(X, Y)
    model.model_.scorers["network"].networks[0].weights *= factor
    assert_array_equal(
        save_and_load_serving(model, tmp_path).decision_function(X), model.decision_function(X)
    )


def test_serving_model_supports_everything_except_resuming_training(tmp_path):
    model = save_and_load_serving(
        fastmll.MultiLabelClassifier(random_state=0).partial_fit(X, Y), tmp_path
    )
    with Archive.open(tmp_path / "serving") as archive:
        assert not [
            name
            for name in archive.tensors
            if name.startswith(
                ("checkpoint", "scorers.network.state", "stages.thresholds.score_buffer")
            )
        ]
    for operation in lambda: model.partial_fit(X, Y), lambda: model.add_labels([4]):
        with pytest.raises(ValueError, match="saved for serving"):
            operation()
    assert not hasattr(model, "loss_curve_")
    assert model.explain(X, 0).contributions.shape == X.shape
    model.tune_threshold(X, Y, threshold="per_label").save(tmp_path / "again")
    assert_array_equal(load_model(tmp_path / "again").predict(X), model.predict(X))
    assert model.fit(X, Y).partial_fit(X, Y).n_iter_ > 1
