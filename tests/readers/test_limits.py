"""Input past a limit is rejected within bounded memory, and input below it needs no more than its size."""

import gzip
import io
import json
import subprocess
import sys
import zipfile

import numpy as np
import openpyxl
import pyarrow as pa
import pytest
from scipy import sparse

import fastmll
from fastmll.data.statistics import ColumnStatistics

from .helpers import format_json_lines

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc/self/status")
MAX_MEGABYTES = 500
SCRIPT = """
import re, sys
from pathlib import Path
from fastmll.readers import Schema
from fastmll.readers.base import Options
from fastmll.readers.reading import read_file, read_stream
try:
    if sys.argv[2] == "stream":
        print(list(read_stream(Path(sys.argv[1]), Options(like=Schema(1, ["text"], text=["text"])))))
    else:
        print(read_file(Path(sys.argv[1]), Options()))
except ValueError as error:
    print(error)
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def read_in_process(path, mode="whole", content=None):
    """Return the dataset's description or the error, after checking the peak memory."""
    result = subprocess.run(
        [sys.executable, "-c", SCRIPT, path, mode], input=content, capture_output=True, check=True
    )
    message, kilobytes = result.stdout.decode().splitlines()
    assert int(kilobytes) < MAX_MEGABYTES * 1024
    return message


@pytest.mark.parametrize(
    ("name", "start", "unit", "mode"),
    [
        ("a.csv", b"id,text\n" + b"d0,rye bread\n" * 100, b"a", "stream"),
        ("a.csv", b'text,tags\na,b\n"', b"a\n", "whole"),
        ("a.csv", b"", b",", "whole"),
        ("a.json", b'[{"text": "', b"a", "whole"),
        ("a.fasta", b">a\n", b"MKV\n", "stream"),
        ("a.arff", b"@relation ", b"a", "whole"),
        ("a.txt", b"", b"a", "stream"),
    ],
    ids=range(7),
)
def test_a_compressed_record_past_the_limit(tmp_path, name, start, unit, mode):
    (path := tmp_path / f"{name}.gz").write_bytes(
        gzip.compress(start) + gzip.compress(unit * (1 << 22), 1) * 256
    )
    assert "the record exceeds the limit of 67,108,864 bytes" in read_in_process(path, mode)


@pytest.mark.parametrize("mode", ["whole", "stream"])
def test_a_piped_record_past_the_limit(mode):
    assert "standard input, line 3: the record exceeds" in read_in_process(
        "-", mode, b"text,tags\na,b\n" + b"a" * (70 << 20)
    )


@pytest.mark.parametrize("line", [0, 1, 5000])
def test_too_many_columns(tmp_path, line):
    lines = [b"text,tags\n", *[b"rye bread and green tea,b\n"] * 5000]
    lines[line] = b"a," * (30 << 20) + b"\n"
    (path := tmp_path / "a.csv.gz").write_bytes(gzip.compress(b"".join(lines), 1))
    assert "cells" in read_in_process(path)


def test_a_compressed_array_with_too_many_columns(tmp_path):
    np.lib.format.write_array_header_1_0(
        header := io.BytesIO(), {"descr": "<f8", "fortran_order": False, "shape": (1, 1 << 27)}
    )
    with zipfile.ZipFile(path := tmp_path / "a.npz", "w") as archive:
        archive.writestr("X.npy", header.getvalue())
    assert "the limit is 67,108,864 columns" in read_in_process(path)


def test_a_sheet_with_too_many_cells(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active["A1"] = workbook.active["XFD1048576"] = "text"
    workbook.save(path := tmp_path / "a.xlsx")
    assert "100000000" in read_in_process(path)


def test_too_many_unknown_labels(tmp_path):
    (path := tmp_path / "a.jsonl").write_text(
        format_json_lines(*({"text": f"text {i}", "cats": {f"t{i}": i % 2}} for i in range(9000)))
    )
    assert "--missing-labels" in read_in_process(path)


def test_rare_json_fields_take_no_memory(tmp_path):
    records = (
        {"text": f"rye bread {i}", "tags": [f"tag{i % 7}"], f"field{i // 4}": 1}
        for i in range(40_000)
    )
    (path := tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, records)))
    assert read_in_process(path) == "Dataset(40000 rows, 1 features, 7 labels)"


def test_too_many_categories(tmp_path):
    rows = "".join(f"k{i - (i % 10 == 1)},a\n" for i in range(1_200_000))
    (path := tmp_path / "a.csv.gz").write_bytes(gzip.compress(f"city,tags\n{rows}".encode(), 1))
    assert "exceeds the limit of 1,000,000 categories" in read_in_process(path)


def test_too_many_weights_are_rejected_before_the_features_are_profiled(monkeypatch):
    monkeypatch.setattr(ColumnStatistics, "from_matrix", None)
    X = sparse.csr_array(([1.0, 1.0], [0, (1 << 26) - 1], [0, 1, 2]), (2, 1 << 26))
    with pytest.raises(ValueError, match="the limit is 2,147,483,648"):
        fastmll.MultiLabelClassifier(hidden_layer_sizes=100).fit(X, np.eye(2))


def test_too_many_absent_features(tmp_path):
    (path := tmp_path / "a.jsonl").write_text(
        format_json_lines(*({f"x{i}": 0.5, "tags": "a"} for i in range(8000)))
    )
    assert "exceeds the limit of 33,554,432 values" in read_in_process(path)


def test_sparse_arff_rows_after_a_dense_one_are_not_expanded(tmp_path):
    header = "@relation 'r: -C 2'\n" + "".join(f"@attribute a{j} numeric\n" for j in range(10_000))
    (path := tmp_path / "a.arff").write_text(
        f"{header}@data\n{'1,' * 9999}7\n" + "{0 1,5 3}\n" * 50_000
    )
    assert read_in_process(path) == "Dataset(50001 rows, 9998 features, 2 labels)"
    X = fastmll.read_dataset(path).X
    assert (X[0, -1], X[0].sum(), X[1:].sum(axis=0)[3], X.nnz) == (7, 10_004, 150_000, 59_998)


def test_text_over_two_gigabytes():
    model = fastmll.MultiLabelClassifier(n_members=1, random_state=0)
    model.fit(["rye bread", "green tea"] * 20, [["bake"], ["drink"]] * 20)
    texts = pa.chunked_array(
        [pa.array(["tea " + "-" * 120_000] * 100)] * 180
    )  # which share one buffer
    assert model.predict(texts).sum(axis=0).tolist() == [0, 18_000]
