"""`fastmll explain` and `fastmll export`."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastmll
from fastmll.cli import main
from fastmll.readers.base import sources

from ..helpers import make_corpus, make_multilabel_data

X, Y = make_multilabel_data(200, 4, 3)


@pytest.fixture
def model_and_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = (
        pd.DataFrame(X)
        .add_prefix("x")
        .assign(id=[f"g{i}" for i in range(200)], site=["a", "b"] * 100)
    )
    frame.join(pd.DataFrame(Y).add_prefix("y")).to_csv("data.csv", index=False)
    data = fastmll.read_dataset("data.csv", "y*")
    (model := fastmll.MultiLabelClassifier(max_iter=5, random_state=0).fit(data)).save("model")
    return model, data


def test_explain_streams_batches(model_and_data, capsys, monkeypatch):
    model, data = model_and_data
    monkeypatch.setattr(sources, "BLOCK_BYTES", 4000)
    main(["explain", "model", "data.csv", "--label", "y1", "--json", "--plot", "explanation.svg"])
    records = json.loads(capsys.readouterr().out)
    assert [record["id"] for record in records] == data.ids.tolist()
    sums = [record["baseline"] + sum(record["contributions"].values()) for record in records]
    assert_allclose(sums, model.decision_function(data)[:, 1], atol=1e-4)
    assert {*records[0]["contributions"]} == {"x0", "x1", "x2", "x3", "site"}
    assert "mean of 200 rows" in Path("explanation.svg").read_text()


def test_explain_text_with_integer_classes(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    texts, tags = make_corpus(300)
    fastmll.SoftmaxClassifier(random_state=0).fit(texts, [10 + int(t[0][3:]) for t in tags]).save(
        "m"
    )
    Path("new.txt").write_text("w1 0k1\n1k2 w7\n")
    main(["explain", "m", "new.txt", "--top", "1"])
    first_line, second_line = capsys.readouterr().out.splitlines()
    assert (first_line[:6], second_line[:6]) == ("1: 10 ", "2: 11 ")
    assert ", 0k1 +" in first_line
    main(["explain", "m", "new.txt", "--label", "11", "--jsonl"])
    assert [
        json.loads(command_line)["label"] for command_line in capsys.readouterr().out.splitlines()
    ] == [11, 11]


def test_export(model_and_data, onnxruntime):
    model, data = model_and_data
    main(["export", "model", "-o", "model.onnx", "--dtype", "float32"])
    main(["export", "model", "-o", "small.safetensors", "--serving"])
    feed = {f"x{index}": np.float32(column) for index, column in enumerate(X.T)}
    feed["site"] = np.array(["a", "b"] * 100, object)
    (scores,) = onnxruntime.InferenceSession("model.onnx").run(["scores"], feed)
    assert_allclose(scores, model.predict_proba(data), atol=1e-4)
    main(["predict", "small.safetensors", "data.csv", "-o", "small.csv"])
    assert_allclose(pd.read_csv("small.csv")[data.label_names], scores, atol=2e-3)


@pytest.mark.parametrize(
    ("command_line", "exit_code", "message"),
    [
        ("explain model data.csv --label z", 1, "'z' is not among the labels"),
        ("export model -o model", 2, "specified twice"),
        ("export model -o a.safetensors", 2, "requires --serving"),
        ("export model -o a.onnx --serving", 2, "for ONNX"),
        ("export data.csv -o a.onnx", 1, "not a fastmll model"),
    ],
)
@pytest.mark.usefixtures("model_and_data")
def test_error_messages_and_exit_codes(command_line, exit_code, message, capsys):
    with pytest.raises(SystemExit) as exit:
        main(command_line.split())
    assert exit.value.code == exit_code
    assert message in capsys.readouterr().err
