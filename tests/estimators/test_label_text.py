"""Label names and descriptions as evidence."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastmll
from fastmll import MultiLabelClassifier, SoftmaxClassifier
from fastmll.cli import main
from fastmll.data.task import Task
from fastmll.data.text.label_phrases import get_label_phrases

from ..helpers import make_corpus, write_documents

TEXTS, TAGS = make_corpus(300, labels=6)
TEST_TEXTS, _ = make_corpus(100, labels=6, seed=1)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (
            ["cast-iron", "food_safety", "DairyFree", "C++"],
            ["cast iron", "food safety", "Dairy Free", "C++"],
        ),
        (["python-3.x", "java", "rust"], ["python-3.x", "java", "rust"]),
        (["01_sports", "02_politics"], ["sports", "politics"]),
        (["01 体育", "02 खेल"], ["体育", "खेल"]),
        (["windows 10", "windows 11", "mac"], ["windows 10", "windows 11", "mac"]),
        (["Class7", "GO:0003824", "tea", "rye", "cod"], ["tea", "rye", "cod"]),
        (["sensor 1", "sensor 2", "A01.1"], []),
        (["Class7", "Class8"], []),
        (["label_0", "label_1"], []),
        (["GO:0003824", "GO:0005215"], []),
        (["http://example.org/onto/p1", "http://example.org/onto/p2"], []),
        (["0", "1", "2"], []),
    ],
)
def test_names_become_phrases_unless_they_are_identifiers(names, expected):
    phrases = get_label_phrases(Task(np.arange(len(names)), names, False, False))
    assert [phrase for label_phrases in phrases for phrase in label_phrases] == expected


@pytest.mark.parametrize("template", ["Class{}", "GO:{:07}"])
def test_meaningless_names_give_the_scores_of_unnamed_columns(template):
    Y = np.array([[f"tag{label}" in tags for label in range(6)] for tags in TAGS])
    named = pd.DataFrame(Y, columns=list(map(template.format, range(6))))
    texts = [f"class go {text}" for text in TEXTS]
    scores = [
        MultiLabelClassifier(random_state=0).fit(texts, y).decision_function(texts)
        for y in (Y, named)
    ]
    assert_array_equal(*scores)


@pytest.mark.parametrize(("n_rows", "n_labels"), [(8, 3), (300, 6), (3000, 6), (1500, 400)])
def test_described_label_is_predicted_with_no_training_row(n_rows, n_labels):
    texts, tags = make_corpus(n_rows, n_labels)
    descriptions = {"tag0": "zeroth", "X17": ["espresso", "flat white"]}
    model = MultiLabelClassifier(label_descriptions=descriptions, random_state=0).fit(texts, tags)
    assert model.label_names_[-1] == "X17"
    assert model.label_descriptions_ == {"tag0": "zeroth", "X17": "espresso"}
    predicted = model.predict_tags(["w1 Espresso w2", "a flat white w3", "w1 w2 0k1", "white"])
    assert ["X17" in row for row in predicted] == [True, True, False, False]
    assert model.predict_proba(texts)[:, -1].mean() < 0.01


def test_a_list_of_names_adds_labels():
    names = dict.fromkeys(["tag0", "green-tea", "tag17"])
    model = MultiLabelClassifier(label_descriptions=names).fit(TEXTS, TAGS)
    assert (model.label_names_[-2:], model.label_descriptions_) == (["green-tea", "tag17"], {})
    assert model.predict_tags(["green tea", "0k0 tag17"]) == [["green-tea"], ["tag0"]]


def test_column_with_no_positive_row_is_predicted_from_its_name():
    Y = pd.DataFrame({"first": ["tag0" in tags for tags in TAGS], "green_tea": False})
    model = MultiLabelClassifier(random_state=0).fit(TEXTS, Y)
    assert model.predict_tags(["w1 green tea", "w1 0k1"]) == [["green_tea"], ["first"]]


@pytest.mark.parametrize(
    ("description", "text", "other_text"),
    [
        ("天气", "今天的天气很好", "气球在天上"),
        ("Kaffeemaschine", "Kaffeemaschinen entkalken", "Kaffeebohnen mahlen"),
        ("погода", "Какая погода завтра", "Какая пора"),
    ],
)
def test_descriptions_match_in_other_languages(description, text, other_text):
    model = MultiLabelClassifier(label_descriptions={"tag0": "zeroth", "9": description})
    probabilities = model.fit(TEXTS, TAGS).predict_proba([text, other_text, "w1"])[:, -1]
    assert probabilities[0] > probabilities[1] >= probabilities[2]
    assert probabilities[0] > 20 * probabilities[2]


@pytest.mark.parametrize(
    ("new_labels", "descriptions", "name"),
    [
        (["espresso"], None, "espresso"),
        ({"X17": ["ristretto", "espresso"]}, None, "X17"),
        (["X17"], {"X17": "espresso"}, "X17"),
    ],
)
def test_added_label_is_predicted_at_once_and_then_learnt(new_labels, descriptions, name, tmp_path):
    MultiLabelClassifier(random_state=0).fit(TEXTS, TAGS).save(tmp_path / "model")
    model = fastmll.load_model(tmp_path / "model").set_params(label_descriptions=descriptions)
    expected = model.decision_function(TEST_TEXTS)
    model.add_labels(new_labels)
    assert model.predict_tags(["an espresso", "a 0k1"]) == [[name], ["tag0"]]
    assert_allclose(model.decision_function(TEST_TEXTS)[:, :-1], expected, atol=1e-5)
    texts = [f"w7 w8 w9 {text}" for text in TEXTS[:40]]
    model.partial_fit(TEXTS[40:] + texts, TAGS[40:] + [[*tags, name] for tags in TAGS[:40]])
    assert model.predict_top_k(["w7 w8 w9"], 1)[0].item() == 6


def test_adding_a_label_that_its_description_already_added_changes_nothing():
    descriptions = {"tag0": "zeroth", "X17": "espresso"}
    model = MultiLabelClassifier(label_descriptions=descriptions).fit(TEXTS, TAGS)
    assert model.add_labels(["X17", "X18"]).label_names_[-3:] == ["tag5", "X17", "X18"]
    with pytest.raises(ValueError, match="duplicate"):
        model.add_labels(["tag0"])


def test_zero_shot_label_implies_its_ancestors(tmp_path):
    (tmp_path / "tree.csv").write_text("parent,child\ntag1,tag2\ntag1,espresso\n")
    model = MultiLabelClassifier(hierarchy=tmp_path / "tree.csv").fit(TEXTS, TAGS)
    model.add_labels(["espresso"])
    assert model.predict_tags(["w5 espresso"]) == [["tag1", "espresso"]]
    explanation = model.explain(["w5 espresso"], "tag1")
    assert (explanation.labels, explanation.top(1)[0][0][0]) == (["espresso"], "espresso")


def test_softmax_gains_described_classes_in_sorted_order():
    classes = [tags[0] for tags in TAGS]
    descriptions = {"tag0": "zeroth", "coffee": "espresso"}
    model = SoftmaxClassifier(label_descriptions=descriptions, random_state=0).fit(TEXTS, classes)
    assert model.classes_.tolist() == ["coffee", *sorted(set(classes))]
    model.add_labels({"brew": "oolong"})
    assert model.predict(["espresso w1", "oolong w1", "1k1 w1"]).tolist() == [
        "coffee",
        "brew",
        "tag1",
    ]
    assert_allclose(model.predict_proba(TEST_TEXTS).sum(axis=1), 1, rtol=1e-5)


def test_numeric_model_and_indicator_columns_gain_no_labels():
    descriptions = {0: "first", 1: "second", 5: "absent"}
    Y = np.eye(2, dtype=int)[np.arange(300) % 2]
    for X, y in (TEXTS, Y), (np.arange(300.0)[:, None], [[0], [1], [0, 1]] * 100):
        model = MultiLabelClassifier(label_descriptions=descriptions, n_members=1).fit(X, y)
        assert model.predict(X).shape == (300, 2)
        assert model.label_descriptions_ == {"0": "first", "1": "second"}


@pytest.mark.parametrize(
    ("descriptions", "message"),
    [
        (["a", "b"], "must be None or a path or a dict"),
        ({"tag0": 7}, "description of 'tag0' must be a string"),
    ],
)
def test_invalid_descriptions_are_rejected(descriptions, message):
    with pytest.raises(ValueError, match=message):
        MultiLabelClassifier(label_descriptions=descriptions).fit(TEXTS, TAGS)


def test_descriptions_of_none_of_the_labels_are_reported():
    model = MultiLabelClassifier(label_descriptions={f"Tag_{i}": "text" for i in range(6)})
    with pytest.raises(ValueError, match=r"describes none of the labels, such as \['0'"):
        model.fit(TEXTS, np.eye(2)[np.arange(300) % 2])
    with pytest.warns(UserWarning, match="Each becomes a new label"):
        model.fit(TEXTS, TAGS)


@pytest.mark.filterwarnings("error")
def test_mentions_count_against_a_column_of_zeros_but_not_against_a_few_new_labels():
    texts = [f"{text} espresso" if row % 10 == 0 else text for row, text in enumerate(TEXTS)]
    model = MultiLabelClassifier(label_descriptions={"X17": "espresso"}, random_state=0)
    assert model.fit(texts, TAGS).predict_tags(["an espresso"]) == [["X17"]]
    assert model.partial_fit(texts, TAGS).predict_tags(["an espresso"]) == [["X17"]]
    vocabulary = {f"X{index}": f"term{index}" for index in range(200)} | {"X17": "espresso"}
    large_model = MultiLabelClassifier(
        label_descriptions=vocabulary | {"tag0": None}, random_state=0
    )
    assert large_model.fit(texts, TAGS).predict_tags(["an espresso"]) == [[]]
    Y = pd.DataFrame({"first": ["tag0" in tags for tags in TAGS], "X17": False})
    assert model.fit(texts, Y).predict_proba(["an espresso"])[0, 1] < 0.1
    assert model.fit(texts, Y.assign(X17=np.nan)).predict_tags(["an espresso"]) == [["X17"]]


def test_first_positive_row_does_not_lower_the_probability_of_a_match():
    model = MultiLabelClassifier(random_state=0).fit(TEXTS, TAGS).add_labels(["espresso"])
    expected = model.predict_proba(["an espresso"])[0, -1]
    model.partial_fit([*TEXTS[:20], "w1 w2 espresso"], [*TAGS[:20], ["espresso"]])
    assert model.predict_proba(["an espresso"])[0, -1] >= expected - 1e-6


def test_add_labels_keeps_old_descriptions_and_needs_no_file(tmp_path):
    (path := tmp_path / "names.tsv").write_text("tag0\tzeroth\n")
    model = MultiLabelClassifier(label_descriptions=path).fit(TEXTS, TAGS)
    path.write_text("tag0\tchanged\nX17\tespresso\n")
    assert model.add_labels(["X17"]).label_descriptions_ == {"tag0": "zeroth", "X17": "espresso"}
    path.unlink()
    with pytest.warns(UserWarning, match="does not exist"):
        assert model.add_labels(["oolong"]).predict_tags(["oolong"]) == [["oolong"]]


def test_unusual_labels_can_be_described():
    classes = [float(tags[0][-1]) for tags in TAGS]
    model = SoftmaxClassifier(label_descriptions={0.0: "zeroth", 9.0: "espresso"})
    assert model.fit(TEXTS, classes).predict(["espresso"]).tolist() == [9]
    with pytest.raises(ValueError, match="keys of the same type as the label 0"):
        model.set_params(label_descriptions={"coffee": "espresso"}).fit(TEXTS, classes)
    model = MultiLabelClassifier().fit(TEXTS, [[*tags, "a\udc80"] for tags in TAGS[:9]] + TAGS[9:])
    assert model.label_names_[0] == "a\udc80"


@pytest.mark.parametrize("uses_descriptions", [False, True])
def test_cross_validate_keeps_the_label_text(uses_descriptions):
    words = [a + b + "ium" for a in "bcdfghjklm" for b in ("ar", "eb", "od", "ul")]
    names = [f"X{index}" for index in range(40)] if uses_descriptions else words
    descriptions = dict(zip(names, words, strict=True)) | {"X99": "absent"}
    model = MultiLabelClassifier(label_descriptions=descriptions if uses_descriptions else None)
    result = fastmll.cross_validate(model, [f"on {w}" for w in words], [[n] for n in names], cv=4)
    assert result.scores.shape == (40, 40)
    assert result.mean["precision_at_1"] == 1  # though no fold trains on its own labels


def test_test_file_that_is_read_like_the_training_file_is_scored_on_described_labels(tmp_path):
    train = fastmll.read_dataset(write_documents(tmp_path / "train.jsonl", TEXTS, TAGS))
    path = write_documents(
        tmp_path / "test.jsonl", ["espresso", "0k1"], [["X17"], ["tag0", "other"]]
    )
    with pytest.warns(UserWarning, match="ignored"):
        test = fastmll.read_dataset(path, like=train)
    descriptions = {"tag0": "zeroth", "X17": "espresso"}
    model = MultiLabelClassifier(label_descriptions=descriptions).fit(train, X_val=test)
    metrics = model.evaluate(test)
    assert (metrics["precision_at_1"], metrics["recall_at_1"]) == (1, 0.75)


def test_commands_show_descriptions_beside_ids(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_documents(tmp_path / "train.jsonl", TEXTS, TAGS)
    write_documents(tmp_path / "new.jsonl", ["espresso w1"], [["X17"]])
    (tmp_path / "names.tsv").write_text("tag0\t=zeroth\nX17\tespresso\n")

    def run_command(line):
        main(line.split())
        return capsys.readouterr().out

    run_command("train train.jsonl --label-descriptions names.tsv -o model")
    run_command("cv train.jsonl --label-descriptions names.tsv --folds 2 -o cv.csv --plot cv.svg")
    assert "'=zeroth" in set(pd.read_csv("cv.csv")["predicted_descriptions"])
    (tmp_path / "names.tsv").unlink()
    header, row = run_command("predict model new.jsonl --top 1").splitlines()
    assert header == "row,predicted,label_1,score_1,predicted_descriptions,description_1"
    assert row.startswith("1,X17,X17,0.")
    assert row.endswith(",espresso,espresso")
    record = json.loads(run_command("predict model new.jsonl --jsonl"))
    assert record["descriptions"] == {"X17": "espresso"}
    assert "X17 (espresso)" in run_command("evaluate model new.jsonl --per-label --plot labels.svg")
    assert "X17 (espresso)" in (tmp_path / "labels.svg").read_text()
    report = json.loads(run_command("evaluate model new.jsonl --per-label --json"))
    assert report["per_label"]["X17"]["description"] == "espresso"
    assert run_command("explain model new.jsonl").startswith("1: X17 (espresso) ")


@pytest.mark.parametrize("names", [["z", "new"], {"z", "new"}, {"z": "zebra", "new": "newt"}])
def test_a_zero_shot_label_may_be_added_in_any_collection(names):
    model = fastmll.MultiLabelClassifier(label_descriptions={"tag0": "x", "z": "zebra"})
    assert model.fit(TEXTS[:40], TAGS[:40]).add_labels(names).label_names_[-2:] == ["z", "new"]
