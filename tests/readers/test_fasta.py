"""FASTA files: parsing, format detection, label joins and streaming."""

import gzip
import io
import json
import subprocess
import sys
from pathlib import Path

import pytest

import fastmll
from fastmll.cli import main
from fastmll.readers import DataError, Schema
from fastmll.readers.base import Options, sources
from fastmll.readers.formats.detection import detect_format
from fastmll.readers.reading import read_stream

CONTENT = (
    "\ufeff\n; comment\n>sp|P12345|A_HUMAN Kinase, alpha OS=Homo sapiens\nMKVL\n\n;note\naag*\n"
    ">007\n>tr|Q1-2|B_MOUSE\tx\nNAN\n>gi|5|ref\nAC-GT \n"
)
IDS = ["P12345", "007", "Q1-2", "gi|5|ref"]
SEQUENCES = ["MKVLAAG", "", "NAN", "AC-GT"]
TRAINING_SEQUENCES = ["MKVLAAGMKVLAAG", "GGHHWWPGGHHWWP"] * 20
TRAINING_TAGS = [["GO:1"], ["GO:2"]] * 20
TRAINING_IDS = [f"P{index}" for index in range(40)]
TRAINING_CONTENT = "".join(
    f">sp|{record_id}|X\n{sequence[:7]}\n{sequence[7:]}\n"
    for record_id, sequence in zip(TRAINING_IDS, TRAINING_SEQUENCES, strict=True)
)


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    """A model whose text column is named `text`."""
    path = tmp_path_factory.mktemp("fasta") / "model.safetensors"
    fastmll.MultiLabelClassifier(random_state=0).fit(TRAINING_SEQUENCES, TRAINING_TAGS).save(path)
    return str(path)


def predict_records(capsys, *arguments):
    capsys.readouterr()
    main(["predict", *map(str, arguments), "--jsonl"])
    return list(map(json.loads, capsys.readouterr().out.splitlines()))


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("name", ["a.fasta", "a.FA", "a.faa.gz", "a.fna", "a.fas", "a.txt"])
def test_each_record_is_a_row(read, name, newline):
    content = CONTENT.replace("\n", newline).encode()
    data = read(name, gzip.compress(content) if name.endswith(".gz") else content)
    assert (data.ids.tolist(), data.X.to_dict("list")) == (IDS, {"sequence": SEQUENCES})
    assert data.Y is None


def test_values_that_resemble_numbers_remain_text(read):
    data = read("a.csv", "> 007 x\nI N\tF\n>1.10\nNAN\n>007\n", format="fasta")
    assert data.ids.tolist() == ["007", "1.10", "007"]
    assert data.X["sequence"].tolist() == ["INF", "NAN", ""]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("; comment\n\nMKV\n>a\nMKV\n", ", line 3: sequence data before the first FASTA header"),
        (">a\nMKV\n>\nMKV\n", ", line 3: the FASTA header has no ID"),
        (">a\nMKV>b\nMKV\n", ", line 2: '>' in sequence data"),
        ("; comment\n", ": the file has no rows"),
    ],
)
def test_invalid_content_is_rejected(read, content, message):
    with pytest.raises(DataError, match=r"a\.fa" + message):
        read("a.fa", content)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (">a\nacgt\n", "fasta"),
        ("> a\nMKVLAAGMKV LAAGMKVLAA GMK\n", "fasta"),
        (">quoted line\nthanks for the reply\n", "text"),
        ("> quoted line\nThanks\n", "text"),
        (">first\n>second\n", "text"),
        ("MKV\n>a\nMKV\n", "text"),
    ],
)
def test_format_detection(tmp_path, content, expected):
    (tmp_path / "input").write_text(content)
    with sources.open_source(tmp_path / "input", "utf-8") as source:
        assert detect_format(source, Options(like=Schema(1, ["text"], text=["text"]))) == expected


@pytest.mark.parametrize(
    ("name", "header", "template", "options"),
    [
        ("terms.tsv", "", "{}\t{}\n", {}),
        ("terms.tsv", "EntryID\tterm\taspect\n", "{}\t{}\tMFO\n", {"tags": "term"}),
        ("terms.gaf", "!gaf-version: 2.2\n", "DB\t{}\tsymbol\t\t{}" + "\t" * 12 + "\n", {}),
        ("terms.gaf", "!gaf-version: 2.2\n", "DB\tS1\t{}\t\t{}" + "\t" * 12 + "\n", {}),
    ],
)
def test_labels_are_joined_by_accession(read, tmp_path, name, header, template, options):
    (tmp_path / name).write_text(header + (template * 2).format("P2", "GO:1", "P1", "GO:2"))
    (tmp_path / "go.obo").write_text("[Term]\nid: GO:1\n[Term]\nid: GO:2\nis_a: GO:1\n")
    content = ">sp|P1|A\nMKV\n>tr|P2|B\nGGH\n"
    data = read("a.fasta", content, tmp_path / name, hierarchy=tmp_path / "go.obo", **options)
    assert (data.label_names, data.Y.tolist()) == (["GO:1", "GO:2"], [[1, 1], [1, 0]])
    assert read("b.fasta", content, tmp_path / name, like=data).Y.tolist() == [[1, 1], [1, 0]]


def test_fasta_is_rejected_as_a_label_file(read, tmp_path):
    with pytest.raises(DataError, match=r"unsupported label file type \.fa"):
        read("a.fa", CONTENT, tmp_path / "a.fa")


def test_table_with_other_column_names_is_a_valid_schema(read):
    train = read("a.csv", "protein,seq,tags\np,MKV,a\nq,GGH,b\n", "tags", text="seq")
    data = read("a.fa", CONTENT, like=train)
    assert (data.ids.tolist(), data.X.to_dict("list")) == (IDS, {"seq": SEQUENCES})


def test_train_and_predict_commands(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.fasta").write_text(TRAINING_CONTENT)
    rows = zip(TRAINING_IDS, TRAINING_TAGS, strict=True)
    (tmp_path / "terms.tsv").write_text("".join(f"{name}\t{tags[0]}\n" for name, tags in rows))
    main(["train", "a.fasta", "--labels", "terms.tsv", "-o", "m.safetensors"])
    records = predict_records(capsys, "m.safetensors", "a.fasta", "--format", "fasta")
    assert [record["id"] for record in records] == TRAINING_IDS
    main(["predict", "m.safetensors", "a.fasta", "--cafa", "--top", "1"])
    lines = capsys.readouterr().out.splitlines()
    assert [line.split("\t")[0] for line in lines] == TRAINING_IDS


@pytest.mark.parametrize("batch_bytes", [1, 7, 30, 100])
@pytest.mark.parametrize("is_stdin", [False, True])
def test_batches_contain_whole_records(read, tmp_path, monkeypatch, batch_bytes, is_stdin):
    content = (CONTENT.replace("\ufeff\n", "\ufeff") + TRAINING_CONTENT).replace("\n", "\r\n")
    schema = read("a.fa", content).schema
    monkeypatch.setattr(sources, "BLOCK_BYTES", batch_bytes)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content.encode())))
    path = Path("-") if is_stdin else tmp_path / "a.fa"
    batches = list(read_stream(path, Options(like=schema)))
    assert len(batches) > 10
    assert [name for batch in batches for name in batch.ids] == IDS + TRAINING_IDS
    sequences = [sequence for batch in batches for sequence in batch.X["sequence"]]
    assert sequences == SEQUENCES + TRAINING_SEQUENCES


def test_error_in_a_later_batch_reports_the_absolute_line(
    model_path, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(sources, "BLOCK_BYTES", 100)
    (tmp_path / "a.fa").write_text(TRAINING_CONTENT + ">\nMKV\n")
    with pytest.raises(SystemExit):
        main(["predict", model_path, str(tmp_path / "a.fa")])
    assert "line 121: the FASTA header has no ID" in capsys.readouterr().err


def test_predict_writes_a_piped_record_after_the_next_header(model_path):
    command = [sys.executable, "-m", "fastmll", "predict", model_path, "--jsonl"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        print(">a\nMKVLAAG\n>b\nGGH", file=process.stdin, flush=True)
        assert json.loads(process.stdout.readline())["id"] == "a"
        remaining_output, _ = process.communicate("HWWP\n", timeout=60)
    assert [json.loads(line)["id"] for line in remaining_output.splitlines()] == ["b"]
    assert process.returncode == 0
