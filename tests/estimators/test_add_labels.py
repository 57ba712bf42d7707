import json
import lzma
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.metrics import get_scorer

import fastmll
from fastmll import metrics

from ..helpers import (
    FIXTURE_DIRECTORY,
    cross_entropy,
    make_bag_of_words,
    make_corpus,
    make_multilabel_data,
    make_single_network,
)

X, Y = make_multilabel_data(900, 8, 18)


def remove_tags(tags, excluded_tags):
    return [[tag for tag in row if tag not in excluded_tags] for row in tags]


@pytest.mark.parametrize(
    "model",
    [
        fastmll.MultiLabelClassifier(),
        fastmll.MultiLabelClassifier((), class_weight="balanced", threshold="per_label"),
        fastmll.MultiLabelClassifier(threshold="adaptive", min_labels=2, hierarchy=[(0, 1)]),
        fastmll.MultiLabelClassifier((64,), early_stopping=False, max_iter=30, n_members=1),
        fastmll.MultiLabelClassifier(loss=cross_entropy, n_members=1),
        fastmll.MultiLabelClassifier((32,), loss="squared"),
        fastmll.BPMLLClassifier(32, max_iter=20),
        fastmll.RBFClassifier(40, loss="zlpr", max_iter=20),
    ],
    ids=lambda model: " ".join(repr(model).split()),
)
def test_add_labels_preserves_scores_and_new_labels_are_learned(model, tmp_path):
    model.set_params(random_state=0).fit(X[:700], Y[:700, :15])  # 15 labels fill a SIMD vector
    scores = model.decision_function(X)
    predicted = model.predict(X)
    model.add_labels([15]).add_labels(range(16, 18)).save(tmp_path / "model")
    loaded = fastmll.load_model(tmp_path / "model").set_params(loss=model.loss)
    for expanded in model, loaded:
        assert_array_equal(expanded.decision_function(X)[:, :15], scores)
        assert_array_equal(expanded.predict(X), np.pad(predicted, [(0, 0), (0, 3)]))
        assert expanded.predict_top_k(X, 5)[0].max() < 15
        expanded.partial_fit(X[:700], Y[:700])
    assert_array_equal(model.decision_function(X), loaded.decision_function(X))
    assert metrics.roc_auc(Y[700:, 15:], model.decision_function(X[700:])[:, 15:]) > 0.9
    assert metrics.micro_f1(Y[700:, 15:], model.predict(X[700:])[:, 15:]) > 0.75
    assert model.partial_fit(X[:100], Y[:100]).evaluate(X[700:], Y[700:])["micro_f1"] > 0.8


def test_new_label_is_warm_started_at_first_positive_sample():
    model = fastmll.MultiLabelClassifier(threshold="per_label", random_state=0).fit(X, Y[:, :8])
    assert model.add_labels(set(range(8, 18))).label_names_ is None
    with pytest.raises(ValueError, match="not trained yet"):
        model.tune_threshold(X, Y)
    model.partial_fit(X, Y * (np.arange(18) < 12))
    assert model.predict_proba(X)[:, 12:].max() < 1e-6
    assert metrics.micro_f1(Y[:, 12:], model.partial_fit(X, Y).predict(X)[:, 12:]) > 0.75


def test_add_labels_accepts_tag_names():
    texts, tags = make_corpus(900)
    model = fastmll.MultiLabelClassifier(random_state=0)
    model.fit(texts[:400], remove_tags(tags[:400], ["tag0", "tag5"]))
    initial_tags = model.predict_tags(texts)
    initial_names = model.label_names_
    with pytest.raises(ValueError, match="add_labels"):
        model.partial_fit(texts, tags)
    assert model.add_labels({"tag5", "tag0"}).label_names_ == [*initial_names, "tag0", "tag5"]
    assert model.predict_tags(texts) == initial_tags
    model.partial_fit(texts[400:800], tags[400:800])
    predicted = model.predict_tags(texts[800:])
    assert (
        metrics.micro_f1(
            remove_tags(tags[800:], initial_names), remove_tags(predicted, initial_names)
        )
        > 0.9
    )
    assert metrics.micro_f1(tags[800:], predicted) > 0.9


@pytest.mark.parametrize("loss", ["cross_entropy", "softmax"])
def test_add_labels_supports_label_sampling(loss):
    codes = (X @ np.random.default_rng(0).standard_normal((8, 40))).argmax(axis=1)
    y = codes if loss == "softmax" else np.eye(40)[codes]
    is_initial_class = codes < 30
    model = make_single_network(loss, hidden_layer_sizes=(), n_sampled_labels=20, batch_size=8)
    model.set_params(learning_rate_init=0.02).fit(
        X[is_initial_class], y[is_initial_class] if y.ndim == 1 else y[is_initial_class, :30]
    )
    model.add_labels(np.setdiff1d(range(40), model.classes_)).partial_fit(X, y)
    assert (model.classes_[model.predict_top_k(X, 1)[0][:, 0]] == codes)[
        ~is_initial_class
    ].mean() > 0.5


def test_add_labels_supports_blended_scorers():
    rows, labels = make_bag_of_words(900, 12, features=1500)
    labels = labels[:, ::-1]
    model = fastmll.MultiLabelClassifier(random_state=0).fit(rows[:800], labels[:800, :9])
    scores = model.decision_function(rows)
    assert_array_equal(model.add_labels([9, 10, 11]).decision_function(rows)[:, :9], scores)
    assert model.partial_fit(rows[:800], labels[:800]).score(rows[800:], labels[800:]) > 0.85


@pytest.mark.parametrize("classes", [["b2", "c3", "a1000001"], [5, 7, 1]])
@pytest.mark.parametrize("is_text", [False, True])
def test_add_labels_inserts_classes_in_sorted_order(classes, is_text):
    codes = X[:, :3].argmax(axis=1)
    rows = np.array([f"w{code} x" for code in codes], object) if is_text else X
    y = np.array(classes)[codes]
    is_initial_class = codes < 2
    model = fastmll.SoftmaxClassifier(random_state=0).fit(
        rows[is_initial_class], y[is_initial_class].tolist()
    )
    probabilities = model.predict_proba(rows)
    assert model.add_labels(classes[2:]).classes_.tolist() == sorted(
        classes
    )  # the new class is first
    assert_allclose(model.predict_proba(rows), np.pad(probabilities, [(0, 0), (1, 0)]), atol=1e-6)
    for _ in range(5):  # hidden units trained on two classes need several epochs
        model.partial_fit(rows[:700], y[:700])
    assert model.score(rows[700:], y[700:]) > 0.85
    assert get_scorer("roc_auc_ovr")(model, rows[700:], y[700:].tolist()) > 0.95


@pytest.mark.parametrize("source", ["dataset", "estimator"])
def test_new_terms_join_hierarchy_when_training_resumes(source, tmp_path):
    (edges_path := tmp_path / "edges.csv").write_text("parent,child\nroot,a\nroot,b\nb,c\n")
    frame = pd.DataFrame(X[:, :3]).add_prefix("x")
    for name, rare_tag in ("old", "b"), ("new", "c"):
        tags = np.where(X[:, 0] > 0, "a", np.where(X[:, 1] > 0, rare_tag, "root"))
        frame.assign(tags=tags).to_csv(tmp_path / f"{name}.csv", index=False)
    hierarchy = {"hierarchy": edges_path}
    data = fastmll.read_dataset(
        tmp_path / "old.csv", "tags", **hierarchy if source == "dataset" else {}
    )
    model = fastmll.MultiLabelClassifier(max_iter=5, random_state=0)
    model.set_params(**hierarchy if source == "estimator" else {}).fit(data).add_labels(["c"])
    model.partial_fit(fastmll.read_dataset(tmp_path / "new.csv", like=model))
    scores = pd.DataFrame(model.decision_function(data.X), columns=model.label_names_)
    assert (scores.b > scores.c).all()
    assert (scores.c > 0).mean() > 0.1


def test_add_labels_supports_version_1_model_file():
    fixture_directory = FIXTURE_DIRECTORY / "v1"
    model = fastmll.load_model(fixture_directory / "multilabel.safetensors")
    data = fastmll.read_dataset(fixture_directory / "genes.csv", like=model)
    scores = model.decision_function(data)
    assert_array_equal(model.add_labels(["new"]).decision_function(data)[:, :-1], scores)
    model.partial_fit(data.X, np.c_[data.Y, data.Y[:, 0]])
    assert model.decision_function(data)[:, -1].max() > -10


@pytest.mark.parametrize(
    ("y", "names", "message"),
    [
        ([["a"], ["b"]], "c", "must be a list"),
        ([["a"], ["b"]], 3, "must be a list"),
        ([["a"], ["b"]], ["c", "a"], r"duplicate labels: \['a'\]"),
        ([["a"], ["b"]], ["c", "c"], "duplicate labels"),
        ([["a"], ["b"]], [None], "same type"),
        ([[3, 9], [4]], ["c"], "same type"),
        ([[0, 1], [1, 0]], [1], "duplicate labels"),
        ([[0, 1], [1, 0]], [3, 2], "starting at 2"),
        (["a", "b"], [1], "same type"),
        ([1, 2], [np.nan], "same type"),
    ],
)
def test_invalid_label_names_leave_model_unchanged(y, names, message):
    model = fastmll.MultiLabelClassifier(max_iter=1).fit(X[:2], y)
    original_model = model.model_
    with pytest.raises(ValueError, match=message):
        model.add_labels(names)
    assert model.add_labels([]).model_ is original_model


def test_add_labels_rejects_unsupported_models():
    assert not hasattr(fastmll.RBFClassifier(), "add_labels")
    with pytest.raises(ValueError, match="not fitted"):
        fastmll.MultiLabelClassifier().add_labels(["a"])
    with pytest.raises(ValueError, match="target_floor"):
        fastmll.SoftmaxClassifier(target_floor=0.4, max_iter=1).fit(X, Y[:, 0]).add_labels([2])


@pytest.mark.parametrize("step", [1, 14])
def test_adding_50_cooking_tags_matches_full_training(public_data, step):
    def read_split(split):
        with lzma.open(public_data / "text" / "cooking" / f"{split}.jsonl.xz") as file:
            return list(
                zip(
                    *((record["text"], record["tags"]) for record in map(json.loads, file)),
                    strict=True,
                )
            )

    texts, tags = read_split("train")
    test = read_split("test")
    tags_by_frequency = [
        tag for tag, _ in Counter(tag for row in tags for tag in row).most_common()
    ]
    full_model = fastmll.MultiLabelClassifier(random_state=0)
    excluded_tags = tags_by_frequency[::step][:50]
    expanded = clone(full_model).fit(texts, remove_tags(tags, excluded_tags))
    expected = full_model.fit(texts, tags).evaluate(*test)
    assert expanded.evaluate(*test)["precision_at_1"] < expected["precision_at_1"] - 0.02
    actual = expanded.add_labels(excluded_tags).partial_fit(texts, tags).evaluate(*test)
    assert all(actual[name] > expected[name] - 0.02 for name in ("precision_at_1", "micro_f1"))
