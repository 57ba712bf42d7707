"""`fastmll update`."""

import json

import numpy as np
import pytest

import fastmll
from fastmll.cli import main
from fastmll.io import archive

from ..estimators.test_updates import make_shop_table
from ..helpers import make_corpus, make_multilabel_data, write_documents

TEXTS, TAGS = make_corpus(500)


def run_update(capsys, *arguments):
    capsys.readouterr()
    main(["update", *map(str, arguments), "--json"])
    output = capsys.readouterr()
    assert "warning" not in output.err
    return json.loads(output.out)


@pytest.fixture
def model_path(tmp_path):
    data = write_documents(tmp_path / "train.jsonl", TEXTS[:300], TAGS[:300])
    main(["train", data, "-o", path := str(tmp_path / "model")])
    return path


def test_update_equals_add_labels_and_partial_fit(model_path, tmp_path, capsys):
    texts = [*TEXTS[300:400], *(f"espresso {text}" for text in TEXTS[400:420])]
    tags = [*TAGS[300:400], *([*row, "coffee"] for row in TAGS[400:420])]
    expected = fastmll.load_model(model_path).add_labels(["coffee"]).partial_fit(texts, tags)
    summary = run_update(capsys, model_path, write_documents(tmp_path / "new.jsonl", texts, tags))
    assert (summary["rows"], summary["labels"], summary["new_labels"]) == (120, 13, ["coffee"])
    model = fastmll.load_model(model_path)
    assert np.array_equal(model.predict_proba(texts), expected.predict_proba(texts))
    assert "coffee" in model.predict_tags([f"espresso {TEXTS[450]}"])[0]


def test_a_new_class_takes_its_sorted_position(tmp_path, capsys):
    classes = [row[0] for row in TAGS]
    data = write_documents(tmp_path / "train.jsonl", TEXTS, classes)
    main(["train", data, "-o", path := str(tmp_path / "model"), "--model", "softmax"])
    texts = [f"espresso w{index}" for index in range(20)]
    data = write_documents(tmp_path / "new.jsonl", texts + TEXTS[:9], ["coffee"] * 20 + classes[:9])
    assert run_update(capsys, path, data)["new_labels"] == ["coffee"]
    model = fastmll.load_model(path)
    assert model.predict(["espresso w50", "3k0 3k1"]).tolist() == ["coffee", "tag3"]


def test_a_table_gains_categories_and_label_columns(tmp_path, capsys):
    for name, shops in ("train", range(4)), ("new", range(6)):
        frame, Y = make_shop_table(2000, shops, len(shops))
        frame = frame.assign(is_even=Y[:, 0], is_large=Y[:, 1])
        frame = frame.assign(is_small=1 - Y[:, 1]) if name == "new" else frame
        frame[frame.columns[::-1] if name == "new" else frame.columns].to_csv(
            tmp_path / f"{name}.csv", index=False
        )
    path = str(tmp_path / "model")
    main(["train", str(tmp_path / "train.csv"), "--labels", "is_*", "-o", path])
    summary = run_update(capsys, path, tmp_path / "new.csv", "--labels", "is_*")
    assert summary["new_labels"] == ["is_small"]
    frame, Y = make_shop_table(500, [4, 5], 9)
    accuracies = (fastmll.load_model(path).predict(frame) == np.c_[Y, 1 - Y[:, 1]]).mean(axis=0)
    assert accuracies.min() > 0.9


def test_a_model_of_arrays_is_updated_into_another_file(tmp_path, capsys):
    X, Y = make_multilabel_data(200)
    model = fastmll.MultiLabelClassifier(random_state=0).fit(X[:100], Y[:100])
    model.save(path := tmp_path / "model")
    content = path.read_bytes()
    np.savez(tmp_path / "new.npz", X=X[100:], Y=Y[100:])
    run_update(capsys, path, tmp_path / "new.npz", "-o", tmp_path / "updated")
    assert path.read_bytes() == content
    expected = model.partial_fit(X[100:], Y[100:]).predict_proba(X)
    assert np.array_equal(fastmll.load_model(tmp_path / "updated").predict_proba(X), expected)


def test_integer_classes_keep_their_type(tmp_path, capsys):
    classes = [int(row[0].removeprefix("tag")) for row in TAGS]
    fastmll.SoftmaxClassifier(random_state=0).fit(TEXTS, classes).save(path := tmp_path / "model")
    data = write_documents(tmp_path / "new.jsonl", ["espresso"] * 9, [50] * 9)
    run_update(capsys, path, data)
    assert fastmll.load_model(path).predict(["espresso"]).tolist() == [50]


def test_a_hierarchy_is_rejected(model_path, tmp_path, capsys):
    (edges := tmp_path / "edges.tsv").write_text("tag0\ttag1\n")
    with pytest.raises(SystemExit):
        main(["update", model_path, str(tmp_path / "train.jsonl"), "--hierarchy", str(edges)])
    assert "--hierarchy applies only to train" in capsys.readouterr().err


def test_a_failed_write_leaves_the_model_intact(model_path, tmp_path, monkeypatch):
    def raise_error(*_):
        raise OSError("no space left")

    data = write_documents(tmp_path / "new.jsonl", TEXTS[300:], TAGS[300:])
    contents = {path: path.read_bytes() for path in tmp_path.iterdir()}
    monkeypatch.setattr(archive, "_write_tensors", raise_error)
    with pytest.raises(SystemExit):
        main(["update", model_path, data])
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == contents


def test_a_serving_file_is_rejected(model_path, tmp_path, capsys):
    fastmll.load_model(model_path).save(model_path, serving=True)
    with pytest.raises(SystemExit):
        main(["update", model_path, str(tmp_path / "train.jsonl")])
    assert "serving" in capsys.readouterr().err
