"""A scorer and a stage that are defined outside the package."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.callback import FitCallback

import fastmll
from fastmll.data.features import Features
from fastmll.scorers import SCORERS, Scorer
from fastmll.scorers.base import FittedScorer
from fastmll.stages import STAGES, Stage
from fastmll.stages.folds import map_folds
from fastmll.training.splits import RowOrigin, StageRequest

from .helpers import make_multilabel_data

X, Y = make_multilabel_data(400)


@dataclass(frozen=True)
class CovarianceScorer(Scorer):
    name = "covariance"

    weights: np.ndarray

    @classmethod
    def fit_rows(cls, data, settings, context):
        targets = data.labels[data.rows].toarray()
        weights = data.X[data.rows].T @ (targets - targets.mean(axis=0)) / len(targets)
        return cls(weights.astype(np.float32))

    @classmethod
    def update(cls, previous, data, settings, context):
        weights = cls.fit_rows(data, settings, context).weights
        return FittedScorer(cls((weights + previous.weights) / 2 if previous else weights))

    def predict_scores(self, inputs):
        return (inputs @ self.weights).astype(np.float32)

    def save(self, archive):
        archive["weights"] = self.weights

    @classmethod
    def load(cls, archive, signature):
        return cls(
            archive.get_array("weights", np.float32, signature.n_features, signature.n_labels)
        )


@dataclass(frozen=True)
class CenteringStage(Stage):
    """Subtracts each label's mean held-out score."""

    name = "centering"

    means: np.ndarray
    n_rows: int

    @classmethod
    def request_splits(cls, settings, context):
        return StageRequest([RowOrigin.MEMBER_FOLDS, RowOrigin.INNER_FOLDS])

    @classmethod
    def fit(cls, data, settings, context):
        batches, labels, _ = map_folds(lambda batch, _: batch.scores, data.folds, max_rows=10_000)
        return cls(np.vstack(batches).mean(axis=0), labels.shape[0])

    def transform(self, scores):
        return scores.with_values(scores.values - self.means)

    def save(self, archive):
        archive["means"] = self.means
        archive.metadata["n_rows"] = self.n_rows

    @classmethod
    def load(cls, archive, model):
        return cls(
            archive.get_array("means", np.float32, model.n_labels), archive.metadata["n_rows"]
        )


class BlendedClassifier(fastmll.MultiLabelClassifier):
    def _configure_fit(self, *arguments):
        config = super()._configure_fit(*arguments)
        scorers = config.scorers | {"covariance": None}
        return replace(config, scorers=scorers, stages=config.stages | {"centering": None})


class CovarianceClassifier(BlendedClassifier):
    def _configure_fit(self, *arguments):
        return replace(super()._configure_fit(*arguments), scorers={"covariance": None})


@pytest.fixture(autouse=True)
def registered_components():
    SCORERS.register(CovarianceScorer)
    STAGES.register(CenteringStage)
    yield
    SCORERS.pop("covariance", None)
    del STAGES["centering"]


def compute_covariance_scores(train, rows):
    return X[rows] @ X[train].T @ (Y[train] - Y[train].mean(axis=0)) / len(Y[train])


def test_scores_are_those_of_the_scorer_and_the_stage():
    model = CovarianceClassifier(calibrate=False, random_state=0).fit(X, Y)
    stage = model.model_.stages["centering"]
    assert stage.n_rows == len(X)
    expected = compute_covariance_scores(slice(None), slice(None)) - stage.means
    assert_allclose(model.decision_function(X), expected, atol=1e-5)
    assert_array_equal(model.predict(X), model.predict_proba(X) > model.thresholds_)


def test_a_stage_gets_out_of_fold_scores(monkeypatch):
    folds = []
    fit_stage = CenteringStage.fit
    monkeypatch.setattr(
        CenteringStage,
        "fit",
        lambda data, *args: folds.extend(data.folds) or fit_stage(data, *args),
    )
    CovarianceClassifier(calibrate=False, random_state=0).fit(X, Y)
    assert sorted(np.concatenate([fold.rows for fold in folds])) == list(range(len(X)))
    for fold in folds:
        train = np.setdiff1d(np.arange(len(X)), fold.rows)
        scores = fold.model.collect_batches(lambda batch: batch.scores, Features(X[fold.rows]))
        assert_allclose(scores, compute_covariance_scores(train, fold.rows), atol=1e-5)


@pytest.mark.parametrize("serving", [False, True])
@pytest.mark.parametrize("estimator_class", [BlendedClassifier, CovarianceClassifier])
def test_fit_predict_save_and_load(estimator_class, serving, tmp_path):
    model = estimator_class(random_state=0, hierarchy=[(0, 1)]).fit(X[:300], Y[:300])
    assert list(model.model_.stages)[-3:] == ["centering", "hierarchy", "thresholds"]
    assert model.evaluate(X[300:], Y[300:])["average_precision"] > 0.85
    model.save(tmp_path / "model", serving=serving)
    loaded = fastmll.load_model(tmp_path / "model")
    assert list(loaded.model_.scorers) == list(model.model_.scorers)
    assert_allclose(loaded.predict_proba(X), model.predict_proba(X), rtol=0, atol=0.01 * serving)


def test_a_stage_is_fitted_on_the_scores_that_it_will_transform():
    means = [
        CovarianceClassifier(calibrate=False, random_state=0, hierarchy=hierarchy)
        .fit(X, np.c_[Y, Y[:, 0] | Y[:, 1]])
        .model_.stages["centering"]
        .means
        for hierarchy in (None, [(5, 0), (5, 1)])
    ]
    assert_array_equal(*means)


def test_a_stage_with_no_available_rows_is_omitted():
    stage_names = set()

    class StageRecorder(FitCallback):
        def on_fit_task_end(self, estimator, context, *, fitted_estimator=None):
            if context.task_name == "epoch":
                stage_names.update(fitted_estimator.model_.stages)

    model = BlendedClassifier(max_iter=2, n_members=2).set_callbacks(StageRecorder())
    assert "centering" in model.fit(X, Y).model_.stages
    assert stage_names == {"thresholds"}
    assert "centering" not in model.fit(X[:8], Y[:8]).model_.stages


def test_a_blend_is_calibrated_over_both_scorers():
    model = BlendedClassifier(random_state=0).fit(X, Y)
    assert list(model.model_.stages["calibration"].curves) == ["network", "covariance"]


@pytest.mark.parametrize("estimator_class", [BlendedClassifier, CovarianceClassifier])
def test_a_loaded_model_resumes_training(estimator_class, tmp_path):
    model = estimator_class(random_state=0).fit(X[:200], Y[:200])
    model.save(tmp_path / "model")
    previous_scores = model.decision_function(X)
    loaded = fastmll.load_model(tmp_path / "model").partial_fit(X[200:], Y[200:])
    scores = model.partial_fit(X[200:], Y[200:]).decision_function(X)
    assert_array_equal(loaded.decision_function(X), scores)
    assert not np.allclose(scores, previous_scores)


def test_a_missing_capability_is_named(tmp_path):
    model = BlendedClassifier(max_iter=2).fit(X, Y)
    for method, argument in (
        ("explain", X),
        ("add_labels", [5]),
        ("export_onnx", tmp_path / "model"),
    ):
        with pytest.raises(ValueError, match=f"'covariance' component does not support {method}"):
            getattr(model, method)(argument)


def test_loading_an_unregistered_scorer_is_not_reported_as_corruption(tmp_path):
    CovarianceClassifier().fit(X, Y).save(tmp_path / "model")
    del SCORERS["covariance"]
    with pytest.raises(ValueError, match=r"^'covariance' is not in fastmll\.scorers\.SCORERS"):
        fastmll.load_model(tmp_path / "model")
