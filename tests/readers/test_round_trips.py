"""Random tables from other libraries' writers give the same rows, whole and streamed."""

import csv
import io
import json
import math
import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from fastmll import read_dataset
from fastmll.readers.base import Options, sources
from fastmll.readers.formats import delimited, json_records
from fastmll.readers.reading import read_stream
from fastmll_kernels.cython.cells import Evidence, NumberParser

from .helpers import format_csv, list_tags

pytestmark = pytest.mark.filterwarnings("error")
SPECIAL = st.sampled_from(
    ['"', '""', ",", ";", "|", "\n", "\r", "\r\n", " ", "\\", "'", "[", "}", "-", "NA", "1", "text"]
)
TEXT = st.lists(
    SPECIAL | st.characters(exclude_categories=["Cs"], exclude_characters="\t"), max_size=8
).map("".join)
ROWS = st.lists(
    st.tuples(
        TEXT,
        TEXT,
        st.floats(allow_infinity=False),
        st.sets(st.sampled_from(["ab", "größe", "猫"]), min_size=1),
    ),
    min_size=1,
    max_size=12,
)


def write_with_csv_module(frame, path, **options):
    path.write_text(
        format_csv(frame.columns, *frame.itertuples(index=False), **options), "utf-8", newline=""
    )


WRITERS = {
    "pandas.csv": lambda frame, path: frame.to_csv(path, index=False),
    "pandas semicolons.csv": lambda frame, path: frame.to_csv(
        path, index=False, sep=";", lineterminator="\r\n"
    ),
    "pandas.tsv": lambda frame, path: frame.to_csv(path, index=False, sep="\t"),
    "polars.csv": lambda frame, path: pl.from_pandas(frame).write_csv(path),
    "polars bom.csv": lambda frame, path: pl.from_pandas(frame).write_csv(
        path, include_bom=True, quote_style="non_numeric"
    ),
    "module.csv": write_with_csv_module,
    "module quoted.csv": lambda frame, path: write_with_csv_module(
        frame, path, quoting=csv.QUOTE_ALL
    ),
    "polars.jsonl": lambda frame, path: pl.from_pandas(frame).write_ndjson(path),
    "polars.json": lambda frame, path: pl.from_pandas(frame).write_json(path),
    "indented.json": lambda frame, path: path.write_text(
        json.dumps(frame.to_dict("records"), indent=1)
    ),
    "pandas.parquet": lambda frame, path: frame.to_parquet(path),
}


@pytest.mark.parametrize("name", WRITERS)
@settings(max_examples=20, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(ROWS, st.permutations(range(5)), st.sampled_from([1, 13, 100, 1 << 20]))
def test_tables_round_trip(tmp_path, name, rows, order, block_bytes):
    titles, bodies, numbers, tags = map(list, zip(*rows, strict=True))
    ids = [f"{index:03}" for index in range(len(rows))]
    columns = {
        "id": ids,
        "title": titles,
        "body": bodies,
        "x": numbers,
        "tags": [";".join(row) for row in tags],
    }
    WRITERS[name](pd.DataFrame(columns).iloc[:, order], path := tmp_path / name)
    with (
        patch.object(sources, "BLOCK_BYTES", block_bytes),
        patch.object(json_records, "SAMPLE_BYTES", 1),
        patch.multiple(delimited, BLOCK_BYTES_PER_COLUMN=0, MIN_CHUNK_BYTES=1),
        patch("fastmll.readers.formats.parquet.MAX_BATCH_ROWS", 5),
        patch.object(sys, "stdin", io.TextIOWrapper(io.BytesIO(path.read_bytes()))),
    ):
        whole = read_dataset(path, text="title,body", features="x", long_format=False)
        streamed = list(read_stream(path, Options(like=whole.schema)))
        format = {"tsv": "csv"}.get(path.suffix[1:], path.suffix[1:])
        piped = list(read_stream(Path("-"), Options(like=whole.schema, format=format)))
    assert list_tags(whole) == list(map(sorted, tags))
    for batches in [whole], streamed, piped:
        X = pd.concat(batch.X for batch in batches)
        assert (X["title"].tolist(), X["body"].tolist()) == (titles, bodies)
        assert_array_equal(X["x"], numbers)
        assert [row_id for batch in batches for row_id in batch.ids] == ids


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(TEXT.filter(lambda text: not text.startswith("\ufeff")), min_size=1),
    st.sampled_from(["pandas.csv", "polars.csv", "module.csv"]),
)
def test_a_single_column_round_trips(read, tmp_path, texts, name):
    like = read("train.txt", "__label__a rye bread\n")
    WRITERS[name](pd.DataFrame({"text": texts}), tmp_path / name)
    assert read_dataset(tmp_path / name, like=like).X["text"].tolist() == texts


@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1),
    st.sampled_from(["{!r}", "{:.18e}", "{:.3f}", "{:+.7G}", "{:,.2f}"]),
    st.booleans(),
)
def test_numbers_are_parsed_as_python_does(numbers, template, is_european):
    cells = [
        cell
        for cell in map(template.format, numbers)
        if len(cell) < 100 and math.isfinite(float(cell.replace(",", "")))
    ]
    expected = [float(cell.replace(",", "")) for cell in cells]
    localized = (
        [f" {cell.translate(str.maketrans('.,', ',.'))}\xa0" for cell in cells]
        if is_european
        else cells
    )
    array, output = pa.chunked_array([["x", *localized]], pa.string())[1:], np.empty(len(cells))
    assert (
        NumberParser({}).parse(array, output, "," if is_european else ".", False)
        != Evidence.NOT_NUMERIC
    )
    assert output.tolist() == expected


@pytest.mark.parametrize(
    "cell", ["1e", "e1", "--1", "1.2.3", "1,23.5", "1,234", "1 2", "1e999", "0x1", ".", "1\0"]
)
def test_invalid_numbers_are_not_parsed(cell):
    assert (
        NumberParser({}).parse(pa.chunked_array([[cell]]), np.empty(1), ".", False)
        == Evidence.NOT_NUMERIC
    )
