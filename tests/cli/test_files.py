"""How the commands read files, and what they print about them."""

import csv
import json
import os
import subprocess
import sys
import xml.dom.minidom

import pandas as pd
import pytest

import fastmll
from fastmll.cli import main

from ..helpers import run_python


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("files") / "model.safetensors"
    model = fastmll.MultiLabelClassifier(random_state=0)
    model.fit(["rye bread", "green tea"] * 20, [["bake"], ["drink"]] * 20).save(path)
    return str(path)


def predict_rows(capsys, *arguments):
    main(["predict", *map(str, arguments)])
    return [tuple(row[:2]) for row in csv.reader(capsys.readouterr().out.splitlines()[1:])]


@pytest.mark.parametrize(
    "command", ["train a.csv -o model", "cv a.csv --folds 2", "update model a.csv"]
)
def test_commands_first_print_how_they_read_the_file(tmp_path, monkeypatch, capsys, command):
    monkeypatch.chdir(tmp_path)
    rows = (
        f"d{i},{['rye bread', 'green tea'][i % 2]} {i},{i % 3},{['bake', 'drink|h\x1bot'][i % 2]}\n"
        for i in range(21)
    )
    (tmp_path / "a.csv").write_text("id,text,stars,tags\n" + "".join(rows))
    main(["train", "a.csv", "-o", "model"])
    capsys.readouterr()
    main([*command.split(), "--json"])
    output = capsys.readouterr()
    assert json.loads(output.out)
    assert output.err.splitlines() == [
        "a.csv: 21 rows",
        "  text     text",
        "  IDs      id",
        "  tags     tags, separated by '|'",
        "  labels   3: bake (11), drink (10), h?ot (10)",
        "  unused   stars",
    ]


def test_help_shows_the_main_options_first(capsys):
    main(["train", "--help"])
    _, main_options, *sections = capsys.readouterr().out.split("ptions:\n")
    assert "--labels" in main_options
    assert "--text " in main_options
    assert main_options.count("\n  -") < 10
    assert sections[-2].endswith("Parsing o")
    assert all(
        f"  --{name} " in sections[-1] for name in ["encoding", "separator", "decimal", "footer"]
    )


def test_predict_keeps_an_empty_cell_as_a_row(model_path, tmp_path, capsys):
    (tmp_path / "a.csv").write_text('text\nrye bread\n""\ngreen tea\n')
    assert predict_rows(capsys, model_path, tmp_path / "a.csv") == [
        ("1", "bake"),
        ("2", ""),
        ("3", "drink"),
    ]


def test_predict_keeps_a_named_range_index_in_every_batch(model_path, tmp_path, capsys):
    index = pd.RangeIndex(5000, 5000 + 3 * 16_385, 3, name="document")
    pd.DataFrame({"text": "green tea"}, index).to_parquet(tmp_path / "a.parquet")
    assert predict_rows(capsys, model_path, tmp_path / "a.parquet") == [
        (str(i), "drink") for i in index
    ]


def test_a_literal_quote_does_not_shift_the_batches(model_path, tmp_path, capsys):
    cell = "green tea for everyone\n" * 250
    (tmp_path / "a.csv").write_text(
        'id,text\nd0,a 9" tea\n' + "".join(f'd{i},"{cell}"\n' for i in range(1, 1000))
    )
    assert predict_rows(capsys, model_path, tmp_path / "a.csv") == [
        (f"d{i}", "drink") for i in range(1000)
    ]


def test_a_literal_quote_does_not_stall_a_pipe(model_path):
    command = [sys.executable, "-m", "fastmll", "predict", model_path]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        reader = csv.DictReader(process.stdout)
        for lines, expected in ("id,text\nd0,rye bread", "d0"), ('d1,a 9" pan', "d1"):
            print(lines, file=process.stdin, flush=True)
            assert next(reader)["id"] == expected
        process.stdin.close()


def test_a_glob_pattern_is_predicted_and_never_overwritten(model_path, tmp_path, capsys):
    (tmp_path / "a1.txt").write_text("rye bread\n")
    (tmp_path / "a2.txt").write_text("green tea\n")
    assert predict_rows(capsys, model_path, tmp_path / "a*.txt") == [("1", "bake"), ("2", "drink")]
    for data in tmp_path / "a*.txt", tmp_path:
        with pytest.raises(SystemExit):
            main(["predict", model_path, str(data), "-o", str(tmp_path / "a2.txt")])
        assert "would overwrite data" in capsys.readouterr().err


@pytest.mark.skipif(not hasattr(os, "openpty"), reason="needs a pseudo-terminal")
@pytest.mark.parametrize("command", ["predict", "predict --cafa", "predict --jsonl", "explain"])
def test_control_characters_never_reach_a_terminal(model_path, tmp_path, monkeypatch, command):
    (tmp_path / "a.jsonl").write_text(
        json.dumps({"id": "\x1b[2J\x9b\x7f\rd1", "text": "rye bread"})
    )
    reader, writer = os.openpty()
    with open(writer, "w", encoding="utf-8") as terminal, open(reader, "rb", 0) as screen:
        monkeypatch.setattr(sys, "stdout", terminal)
        main([*command.split(), model_path, str(tmp_path / "a.jsonl")])
        print("end", flush=True)
        output = b""
        while b"end" not in output:
            output += screen.read(4096)
    assert b"d1" in output
    assert output.decode().replace("\r\n", "").replace("\t", "").isprintable()


@pytest.fixture
def training_ids(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ids = ["a\r=2+2", *(f"g{i}" for i in range(9))]
    rows = "".join(
        f'"{name}",{i % 3},t{i % 3};u\x07\N{GREEK SMALL LETTER BETA}\n'
        for i, name in enumerate(ids)
    )
    (tmp_path / "a.csv").write_bytes(f"id,x,tags\n{rows}".encode())
    main(["train", "a.csv", "--labels", "tags", "-o", "m", "-p", "max_iter=1"])
    return ids


@pytest.mark.filterwarnings("ignore:Glyph")
def test_control_and_non_ascii_characters_in_output(training_ids, tmp_path):
    main(["predict", "m", "a.csv", "-o", "p.tsv"])
    with open("p.tsv", newline="", encoding="utf-8") as file:
        assert [row[0] for row in csv.reader(file, delimiter="\t")][1:] == training_ids
    main(["evaluate", "m", "a.csv", "--plot", "e.svg"])
    assert xml.dom.minidom.parse("e.svg").documentElement.tagName == "svg"
    code = "from fastmll.cli import main; main()"
    printed = run_python(code, "predict", "m", "a.csv", PYTHONIOENCODING="cp1252").stdout
    assert "\N{GREEK SMALL LETTER BETA}" in printed


@pytest.mark.parametrize(
    ("name", "message"),
    [("p.parquet", "plain text"), ("p.csv.gz", "plain text"), ("/dev/full", "/dev/full: No space")],
)
def test_unsupported_or_unwritable_output_is_an_error(training_ids, capsys, name, message):
    if name.startswith("/") and not os.path.exists(name):
        pytest.skip("no such device")
    with pytest.raises(SystemExit):
        main(["predict", "m", "a.csv", "-o", name])
    assert message in capsys.readouterr().err
