import copy
import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from safetensors import safe_open

import fastmll
from fastmll import load_model
from fastmll.estimators import defaults
from fastmll.io import archive
from fastmll.io.migrations import MIGRATIONS, VERSION
from fastmll.scorers.sparse_linear import scorer as sparse_linear
from fastmll.stages import Hierarchy

from .helpers import FIXTURE_DIRECTORY


def read_contents(path):
    with safe_open(path, "np") as file:
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        return json.loads(file.metadata()["model"]), tensors


@pytest.mark.parametrize("name", ["bpmll", "multilabel", "softmax", "rbf"])
@pytest.mark.parametrize("version", range(1, VERSION))
def test_a_migration_does_not_modify_its_arguments(version, name):
    contents = read_contents(FIXTURE_DIRECTORY / f"v{version}" / f"{name}.safetensors")
    original = copy.deepcopy(contents)
    MIGRATIONS[version - 1](*contents)
    np.testing.assert_equal(contents, original)


@pytest.mark.parametrize("version", range(3, VERSION + 1))
def test_a_saved_model_does_not_depend_on_the_default_knots(version, monkeypatch):
    path = FIXTURE_DIRECTORY / f"v{version}" / "text.safetensors"
    rows = pd.DataFrame(json.loads((FIXTURE_DIRECTORY / "v3" / "text.json").read_text())["rows"])
    expected = fastmll.load_model(path).decision_function(rows)
    monkeypatch.setattr(sparse_linear, "PRIOR_KNOTS", (0, 1, 2, 3, 4, 5))
    assert_array_equal(fastmll.load_model(path).decision_function(rows), expected)


@pytest.mark.parametrize("version", [5, VERSION])
def test_an_update_does_not_depend_on_the_default_settings(version, monkeypatch):
    path = FIXTURE_DIRECTORY / f"v{version}" / "multilabel.safetensors"
    model = fastmll.load_model(path)
    X = np.random.default_rng(0).normal(size=(100, 4))
    Y = model.predict(X)
    expected = fastmll.load_model(path).partial_fit(X, Y).decision_function(X)
    resolve = defaults.resolve_multilabel
    later_defaults = {"batch_size": 7, "learning_rate_init": 0.07, "dropout": (0.2, 0.1)}
    monkeypatch.setattr(
        defaults,
        "resolve_multilabel",
        lambda profile, params: resolve(profile, later_defaults | params),
    )
    assert_array_equal(model.partial_fit(X, Y).decision_function(X), expected)


TABLES = FIXTURE_DIRECTORY / "v5" / "tables"  # saved by 0.5.0, with its scores


def read_table_rows(name, model):
    """Return X and y as they were passed to 0.5.0."""
    frame = pd.read_csv(TABLES / "rows.csv")
    if name.startswith("frame"):
        X = frame.astype({"store": "category"})[model.feature_names_in_]
        return X, frame[["p", "q"]]
    path = TABLES / ("rows.arff" if name == "arff" else "rows.csv")
    return fastmll.read_dataset(path, like=model), None


@pytest.mark.filterwarnings("ignore:.*new categories")
@pytest.mark.parametrize("name", ["frame", "frame_text", "file", "file_text", "arff"])
@pytest.mark.usefixtures("weight_only_updates")
def test_version_5_table_models_predict_and_resume_as_before(name, tmp_path):
    expected = json.loads((TABLES / "expected.json").read_text())[name]
    contents = read_contents(TABLES / f"{name}.safetensors")
    MIGRATIONS[4](*contents)
    np.testing.assert_equal(contents, read_contents(TABLES / f"{name}.safetensors"))
    fastmll.load_model(TABLES / f"{name}.safetensors").save(tmp_path / "model")
    model = fastmll.load_model(tmp_path / "model")
    X, y = read_table_rows(name, model)
    assert_allclose(model.decision_function(X), expected["scores"], atol=1e-4)
    assert_allclose(
        model.partial_fit(X, y).decision_function(X), expected["next_scores"], atol=1e-4
    )


@pytest.mark.filterwarnings("ignore:.*new categories")
@pytest.mark.parametrize("name", ["frame", "frame_text", "file", "file_text"])
def test_version_5_table_models_accept_both_frames_and_files(name):
    expected = json.loads((TABLES / "expected.json").read_text())[name]["scores"]
    model = fastmll.load_model(TABLES / f"{name}.safetensors")
    frame = pd.read_csv(TABLES / "rows.csv")
    names = [column for column in frame if column in model.feature_names_in_]
    assert model.feature_names_in_.tolist() == names
    for X in frame[names], fastmll.read_dataset(TABLES / "rows.csv", like=model):
        assert_allclose(model.decision_function(X), expected, atol=1e-4)
        explanation = model.explain(X, "p")
        assert explanation.feature_names[:3] == ["shop", "size", "kind"]


def test_a_version_5_model_rejects_dates_that_it_read_as_integers():
    expected = json.loads((TABLES / "expected.json").read_text())["polars_dates"]["scores"]
    model = fastmll.load_model(TABLES / "polars_dates.safetensors")
    frame = pl.read_csv(TABLES / "rows.csv").select("size", pl.col("day").str.to_datetime())
    with pytest.raises(ValueError, match=r"column 1 \('day'\) is not a number.*unit of training"):
        model.predict(frame)
    integers = frame.with_columns(pl.col("day").dt.epoch("us"))
    assert_allclose(model.decision_function(integers), expected, atol=1e-4)


@pytest.mark.parametrize("name", ["table", "embedded"])
def test_version_6_table_model_predicts_as_when_saved(name):
    expected = json.loads((FIXTURE_DIRECTORY / "v6" / f"{name}.json").read_text())
    model = fastmll.load_model(FIXTURE_DIRECTORY / "v6" / f"{name}.safetensors")
    scores = model.decision_function(pd.DataFrame(expected["rows"]))
    assert_allclose(scores, expected["scores"], atol=1e-4)


def cap_child_scores(hierarchy, scores):
    """Cap each child's score below its parent's, as when the fixtures' scores were recorded."""
    values = scores.values
    for parent, child in hierarchy.edges:
        values[:, child] = np.minimum(values[:, child], np.nextafter(values[:, parent], -np.inf))
    return scores


@pytest.mark.parametrize("name", ["bpmll", "multilabel", "softmax", "rbf"])
@pytest.mark.parametrize("version", range(1, archive.VERSION + 1))
def test_model_files_of_every_version_load_completely(version, name, monkeypatch):
    expected = json.loads((FIXTURE_DIRECTORY / "v1" / "expected.json").read_text())
    model = load_model(FIXTURE_DIRECTORY / f"v{version}" / f"{name}.safetensors")
    rows = fastmll.read_dataset(FIXTURE_DIRECTORY / "v1" / "genes.csv", like=model)
    hierarchy = model.model_.get_stage(Hierarchy)
    assert bool(hierarchy) == bool(getattr(model, "hierarchy", None))
    for parent, child in hierarchy.edges if hierarchy else ():
        scores = model.decision_function(rows)
        assert (scores[:, parent] > scores[:, child]).all()
        assert (scores[:, child] > np.array(expected[name]["scores"])[:, child] + 0.1).any()
    monkeypatch.setattr(Hierarchy, "transform", cap_child_scores)
    monkeypatch.setattr("fastmll.data.training_data.propagate_labels", lambda labels, _: labels)
    assert_allclose(model.decision_function(rows), expected[name]["scores"], atol=1e-4)
    assert model.predict(rows).tolist() == expected[name]["predicted"]
    if name != "rbf":
        model.set_params(weight_decay=model.recipe_.weight_decay, dropout=model.recipe_.dropout)
        assert_allclose(
            model.partial_fit(rows).decision_function(rows),
            expected[name]["next_scores"],
            atol=1e-3,
        )


@pytest.mark.parametrize("version", range(3, archive.VERSION + 1))
@pytest.mark.usefixtures("weight_only_updates")
def test_text_models_of_every_version_load_completely(version):
    expected = json.loads((FIXTURE_DIRECTORY / "v3" / "text.json").read_text())
    model = load_model(FIXTURE_DIRECTORY / f"v{version}" / "text.safetensors")
    rows = pd.DataFrame(expected["rows"])
    assert_allclose(model.decision_function(rows), expected["scores"], atol=1e-4)
    assert_allclose(
        model.partial_fit(rows, expected["tags"]).decision_function(rows),
        expected["next_scores"],
        atol=1e-3,
    )


@pytest.mark.parametrize("version", range(6, archive.VERSION + 1))
def test_stacked_models_of_every_version_load_completely(version):
    expected = json.loads((FIXTURE_DIRECTORY / "v6" / "stacker.json").read_text())
    model = load_model(FIXTURE_DIRECTORY / f"v{version}" / "stacker.safetensors")
    assert model.label_descriptions_ == {"cheese": "brie"}
    assert_allclose(model.decision_function(expected["texts"]), expected["scores"], atol=1e-4)
    model.partial_fit(expected["texts"], expected["tags"])
    assert_allclose(model.decision_function(expected["texts"]), expected["next_scores"], atol=1e-3)


@pytest.mark.parametrize("version", range(5, archive.VERSION + 1))
def test_serving_files_of_every_version_load_completely(version):
    expected = json.loads((FIXTURE_DIRECTORY / "v3" / "text.json").read_text())
    model = load_model(FIXTURE_DIRECTORY / f"v{version}" / "serving.safetensors")
    scores = model.decision_function(pd.DataFrame(expected["rows"]))
    assert_allclose(scores, expected["scores"], atol=0.01)
