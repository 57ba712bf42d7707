"""A parameter either changes the model, or is reported."""

import warnings
from functools import cache

import numpy as np
import pytest
from scipy import sparse

import fastmll
from fastmll import BPMLLClassifier, MultiLabelClassifier, RBFClassifier, SoftmaxClassifier

from ..helpers import make_bag_of_words, make_corpus, make_multilabel_data

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

X, Y = make_multilabel_data(80, 6, 9)
TEXTS, TAGS = make_corpus(60, 9)
TAGS = TAGS[1:30] + TAGS[29:]  # noise, so that each threshold parameter matters
NETWORK = {"hidden_layer_sizes": 8, "n_members": 2, "max_iter": 30, "learning_rate_init": 0.3}
VALUES = {
    "activation": "logistic",
    "solver": "sgd",
    "batch_size": 7,
    "learning_rate_init": 0.02,
    "momentum": 0.5,
    "weight_decay": 0.3,
    "dropout": 0.6,
    "average_weights": 0.5,
    "max_iter": 7,
    "n_members": 3,
    "early_stopping": True,
    "validation_fraction": 0.1,
    "n_iter_no_change": 1,
    "restore_best_weights": True,
    "stopping_metric": "one_error",
    "scale": "standard",
    "top_k": 1,
    "threshold": 0.01,
    "threshold_metric": "recall",
    "threshold_target": 0.5,
    "min_labels": 9,
    "max_labels": 1,
    "hierarchy": [(0, 1)],
}
STOPS = NETWORK | {"restore_best_weights": False, "n_iter_no_change": 3}
CASES = {
    "network": (MultiLabelClassifier, STOPS, "fit", (X, Y)),
    "no stopping": (MultiLabelClassifier, NETWORK | {"early_stopping": False}, "fit", (X, Y)),
    "linear": (MultiLabelClassifier, STOPS | {"hidden_layer_sizes": ()}, "fit", (X, Y)),
    "X_val": (MultiLabelClassifier, STOPS, "fit", (X[:50], Y[:50], None, None, X[50:], Y[50:])),
    "classes": (MultiLabelClassifier, STOPS, "fit", (X, Y[:, :3].sum(axis=1))),
    "stream": (MultiLabelClassifier, {"hidden_layer_sizes": 8}, "partial_fit", (X, Y)),
    "text": (MultiLabelClassifier, {}, "fit", (TEXTS, TAGS)),
    "top k": (BPMLLClassifier, {"loss": "bpmll_top_k", "max_iter": 3}, "fit", (X, Y)),
    "least squares": (RBFClassifier, {}, "fit", (X, Y)),
    "radial": (RBFClassifier, {"loss": "cross_entropy", "max_iter": 3}, "fit", (X, Y)),
}


@pytest.mark.parametrize("case", CASES)
def test_parameter_is_reported_exactly_if_it_changes_nothing(case):
    estimator_class, base, method, arguments = CASES[case]

    @cache
    def train_model(seed, *names):
        """Return the outputs, and the subjects of the warnings."""
        model = estimator_class(random_state=seed, **base | {name: VALUES[name] for name in names})
        with warnings.catch_warnings(record=True, action="always") as records:
            getattr(model, method)(*arguments)
        outputs = model.decision_function(arguments[0]), model.predict(arguments[0])
        messages = [str(record.message).partition("no effect") for record in records]
        return np.hstack(list(map(np.ravel, outputs))), "".join(m[0] for m in messages if m[1])

    def changes_outputs(seed, name):
        return not np.array_equal(train_model(seed, name)[0], train_model(seed)[0])

    assert not train_model(0)[1]
    present = estimator_class(**base).get_params()
    for name in (name for name in VALUES if present.get(name, VALUES[name]) != VALUES[name]):
        if name in train_model(0, name)[1]:
            assert not changes_outputs(0, name), name
        else:  # under one seed, two stopping rules may agree by chance
            assert any(changes_outputs(seed, name) for seed in range(8)), name


@pytest.mark.parametrize(
    "estimator_class", [MultiLabelClassifier, SoftmaxClassifier, BPMLLClassifier, RBFClassifier]
)
def test_defaults_and_disabled_features_give_no_warning(estimator_class):
    estimator_class().fit(X, Y[:, 0])
    model = estimator_class(n_members=1, early_stopping=False, dropout=0, scale=None)
    model.fit(TEXTS, [tags[0] for tags in TAGS])


def test_text_model_names_unused_parameters_and_omits_them_from_its_recipe(tmp_path):
    model = MultiLabelClassifier(learning_rate_init=0.5, n_members=7, solver="sgd")
    message = "^solver, learning_rate_init, n_members have no effect.* set hidden_layer_sizes"
    with pytest.warns(UserWarning, match=message) as records:
        model.fit(TEXTS, TAGS).save(tmp_path / "model")
    assert [record.filename for record in records] == [__file__]
    for recipe in model.recipe_, fastmll.load_model(tmp_path / "model").recipe_:
        assert (recipe.learning_rate_init, recipe.solver, recipe.n_members) == (None, None, 0)
        assert recipe.max_iter == model.n_iter_


def test_recipe_has_only_the_settings_in_use():
    adam, sgd = (model.fit(X, Y).recipe_ for model in (MultiLabelClassifier(), BPMLLClassifier()))
    assert (adam.momentum, adam.top_k, adam.validation_fraction) == (None, None, 0.2)
    assert (sgd.momentum, sgd.n_iter_no_change, sgd.stopping_metric) == (0, None, None)
    assert RBFClassifier().fit(X, Y).recipe_.learning_rate_init is None


def test_tune_threshold_reports_only_its_own_arguments():
    model = MultiLabelClassifier(threshold_metric="macro_f1", **NETWORK).fit(X, Y)
    model.tune_threshold(threshold=0.5)
    with pytest.warns(UserWarning, match="threshold_target has no effect"):
        model.tune_threshold(threshold_target=0.5)


def test_uncalibrated_blend_does_not_depend_on_held_out_labels():
    words, labels = make_bag_of_words(400, 8, features=1000)

    def predict_scores(calibrate, validation_labels):
        model = MultiLabelClassifier(
            calibrate=calibrate, early_stopping=False, n_members=1, max_iter=2, random_state=0
        )
        model.fit(words[:200], labels[:200], X_val=words[200:], y_val=validation_labels)
        assert len(model.model_.scorers) == 2
        return model.decision_function(words)

    variants = labels[200:], sparse.csr_array(labels[200:].toarray()[::-1])
    for calibrate in True, False:
        assert np.array_equal(*(predict_scores(calibrate, y) for y in variants)) != calibrate


def test_stacker_rejects_calibrate_false():
    with pytest.raises(ValueError, match="calibrate=False cannot apply to this text model"):
        MultiLabelClassifier(calibrate=False).fit(TEXTS, TAGS)
