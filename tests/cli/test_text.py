"""Text classification through the command line."""

import contextlib
import csv
import io
import json
import os
import subprocess
import sys
import threading

import pandas as pd
import pytest

import fastmll
from fastmll.cli import main
from fastmll.readers import DataError
from fastmll.readers.base import sources

from ..helpers import make_corpus

TEXTS, TAGS = make_corpus(300)
TEXTS[3] += ', "quoted"'
TAGS[5] = []
DOCUMENTS = list(zip(TEXTS, TAGS, strict=True))
LINES_BY_FILE_NAME = {
    "a.jsonl": [json.dumps({"text": text, "tags": tags}) for text, tags in DOCUMENTS],
    "a.txt": [" ".join([*(f"__label__{tag}" for tag in tags), text]) for text, tags in DOCUMENTS],
    "a.tsv": [text + "\t" + " ".join(f"<{tag}>" for tag in tags) for text, tags in DOCUMENTS],
}


def write_corpus(directory, name):
    """Write the corpus to `directory / name`, and return the CLI arguments that read it."""
    if name in LINES_BY_FILE_NAME:
        (directory / name).write_text(
            "\ufeff" + "\r\n".join(LINES_BY_FILE_NAME[name]) + "\n\n", encoding="utf-8"
        )
        return [str(directory / name)]
    frame = pd.DataFrame({"Body": TEXTS, "labels": TAGS})
    if name.endswith("csv"):
        frame = frame.assign(
            Body=frame.Body.str.replace(" w", "\nw", n=1), labels=frame.labels.str.join(";")
        )
    (frame.to_csv if name.endswith("csv") else frame.to_parquet)(directory / name, index=False)
    return [str(directory / name), "--text", "body", "--labels", "labels"]


@pytest.fixture(scope="module")
def saved_model(tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "model"
    fastmll.MultiLabelClassifier(random_state=0).fit(TEXTS, TAGS).save(path)
    return str(path)


@pytest.mark.parametrize("name", [*LINES_BY_FILE_NAME, "a.csv", "a.parquet"])
def test_every_format_trains_the_same_model_as_lists(
    name, saved_model, tmp_path, capsys, monkeypatch
):
    data_args = write_corpus(tmp_path, name)
    model_path = str(tmp_path / "model")
    main(["train", *data_args, "-o", model_path])
    main(["inspect", *data_args])
    main(["cv", *data_args, "--folds", "2"])
    assert (
        fastmll.load_model(model_path).predict_proba(TEXTS)
        == fastmll.load_model(saved_model).predict_proba(TEXTS)
    ).all()
    monkeypatch.setattr(sources, "BLOCK_BYTES", 500)
    monkeypatch.setattr("fastmll.readers.formats.parquet.MAX_BATCH_ROWS", 70)
    for model, options in (model_path, data_args[:1]), (saved_model, data_args[:3]):
        capsys.readouterr()
        main(["predict", model, *options, "--jsonl", "--top", "2"])
        records = list(map(json.loads, capsys.readouterr().out.splitlines()))
        assert [record["predicted"] for record in records] == fastmll.load_model(
            saved_model
        ).predict_tags(TEXTS)
        assert [record["id"] for record in records] == list(range(1, 301))


def test_predict_streams_a_pipe_line_by_line(saved_model):
    command = [sys.executable, "-m", "fastmll", "predict", saved_model, "--top", "1"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        reader = csv.DictReader(process.stdout)
        for number, (line, tags) in enumerate([("1k0, w3", "tag1"), ("", ""), ("2k1", "tag2")], 1):
            print(line, file=process.stdin, flush=True)
            record = next(reader)
            assert (record["row"], record["predicted"]) == (str(number), tags)
        process.stdin.close()
    assert process.returncode == 0


def test_an_error_in_a_later_batch_reports_the_absolute_line(saved_model, capsys, monkeypatch):
    monkeypatch.setattr(sources, "BLOCK_BYTES", 500)
    lines = "\n".join(
        [*LINES_BY_FILE_NAME["a.jsonl"][:99], '{"text": oops', *LINES_BY_FILE_NAME["a.jsonl"]]
    )
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(lines.encode())))
    with pytest.raises(SystemExit):
        main(["predict", saved_model, "-"])
    assert "standard input, line 100: invalid JSON" in capsys.readouterr().err


def test_evaluate_counts_an_unseen_tag_as_a_false_negative(saved_model, tmp_path, capsys):
    (tmp_path / "a.txt").write_text("__label__tag0 __label__new 0k1\n__label__tag0 0k2\n")
    main(
        [
            "evaluate",
            saved_model,
            str(tmp_path / "a.txt"),
            "--json",
            "--per-label",
            "--reliability",
            str(tmp_path / "a.svg"),
        ]
    )
    metric_values = json.loads(capsys.readouterr().out)
    assert (metric_values["recall_at_5"], metric_values["per_label"]["new"]["recall"]) == (0.75, 0)
    svg = (tmp_path / "a.svg").read_text(encoding="utf-8")
    assert "<!-- 0.01 -->" in svg
    assert "mathdefault" not in svg


@pytest.mark.parametrize(
    "texts", [TEXTS[:4], ["今日は雨です", "明日は晴れです", "東京は雪です", "大阪は曇りです"]]
)
def test_a_free_text_column_is_not_inferred_as_ids(texts, tmp_path):
    pd.DataFrame({"note": texts, "x": [1, 2, 3, 4], "y": [0, 1, 0, 1]}).to_csv(
        tmp_path / "a.csv", index=False
    )
    with pytest.raises(DataError, match=r"'note' contains free text\. Pass it as text="):
        fastmll.read_dataset(tmp_path / "a.csv", "y")
    data = fastmll.read_dataset(tmp_path / "a.csv", "y", text="note", features="x")
    assert (data.X["note"].tolist(), data.X["x"].tolist(), data.ids) == (texts, [1, 2, 3, 4], None)


@pytest.mark.parametrize(
    ("content", "text", "tags"),
    [
        ("no tags\n__label__a,__label__b both\n", "both", ["a", "b"]),
        ("no tags\t\nboth\t<a>\t<b>\t\n", "both", ["a", "b"]),
        (
            '{"text": "no tags", "tags": ""}\n{"text": "both", "tags": "a;b", "authors": ["z"]}\n',
            "both",
            ["a", "b"],
        ),
    ],
)
def test_document_format_variants(content, text, tags, tmp_path):
    (tmp_path / "a.txt").write_text(content)
    data = fastmll.read_dataset(tmp_path / "a.txt")
    assert (data.X["text"].tolist(), data.label_names, data.Y.tolist()) == (
        ["no tags", text],
        tags,
        [[0, 0], [1, 1]],
    )


@pytest.mark.parametrize(
    ("content", "options", "expected_ids"),
    [
        ("what is __label__x\n\n1k0\n", [], ["1", "2", "3"]),
        ('{"a": 1} fails\n1k0, w1\n', [], ["1", "2"]),
        ("id,text\nq,1k0\n", [], ["q"]),
        ("id,body\nq,1k0\n", ["--text", "body"], ["q"]),
        ("id,body\nq,1k0\n", [], None),
        ("Text, audio\n1k0, w1\n", [], None),
    ],
)
def test_plain_text_is_distinguished_from_csv(
    content, options, expected_ids, saved_model, tmp_path, capsys
):
    (tmp_path / "a.txt").write_text(content)
    with pytest.raises(SystemExit) if expected_ids is None else contextlib.nullcontext():
        main(["predict", saved_model, str(tmp_path / "a.txt"), *options])
    stdout, stderr = capsys.readouterr()
    assert [line.split(",")[0] for line in stdout.splitlines()[1:]] == (expected_ids or [])
    assert ("--format" in stderr) == (expected_ids is None)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
@pytest.mark.parametrize("command", ["predict", "inspect"])
def test_all_rows_of_a_named_pipe_are_read(command, saved_model, tmp_path, capsys):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(
        target=pipe.write_text, args=["__label__a w1 w2\n" * 30_000], daemon=True
    ).start()
    main([command, *[saved_model] * (command == "predict"), str(pipe), "--json"])
    record = json.loads(capsys.readouterr().out)
    assert (len(record) if command == "predict" else record["rows"]) == 30_000
