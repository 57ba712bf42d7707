"""One table in every container: CSV layouts, JSON, workbooks and collections of files."""

import json
import sys
from compression import zstd
from datetime import datetime

import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from fastmll import read_dataset
from fastmll.readers import DataError

from .helpers import format_csv, format_json_lines, list_tags

pytestmark = pytest.mark.filterwarnings("error")
HEADER = ["id", "text", "tags"]
ROWS = [["7", "Hello,\nmy parcel", "a"], ["8", 'a 9" pan; x | y', "a;b"], ["9", "thanks", "b"]]
RECORDS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
CSV = format_csv(HEADER, *ROWS)


def assert_rows(data):
    assert (data.ids.tolist(), data.X.iloc[:, 0].tolist()) == tuple(
        [row[i] for row in ROWS] for i in (0, 1)
    )
    assert list_tags(data) == [["a"], ["a", "b"], ["b"]]


FILES = {
    "plain.csv": CSV,
    "semicolons.csv": format_csv(HEADER, *ROWS, delimiter=";"),
    "bars.csv": format_csv(HEADER, *ROWS, delimiter="|"),
    "tabs.tsv": format_csv(HEADER, *ROWS, delimiter="\t"),
    "upper case.csv": format_csv(map(str.upper, HEADER), *ROWS),
    "empty rows.csv": format_csv([], HEADER, [], ROWS[0], ["", "", ""], *ROWS[1:], []),
    "title.csv": format_csv(["Tickets"], ["Exported", "2024-01-31", "by us"], [], HEADER, *ROWS),
    "separator line.csv": "sep=;\n" + format_csv(HEADER, *ROWS, delimiter=";"),
    "concatenated.csv": format_csv(HEADER, ROWS[0]) + "\ufeff" + format_csv(HEADER, *ROWS[1:]),
    "unnamed index.csv": format_csv(["", *HEADER[1:]], *ROWS),
    "mechanical turk.csv": format_csv([*HEADER, "Approve", "Reject"], *ROWS),
    "literal quote.csv": CSV.replace('"a 9"" pan; x | y"', ROWS[1][1]),
    "lines.json": format_json_lines(*RECORDS),
    "array.json": json.dumps(RECORDS),
    "indented.json": json.dumps(RECORDS, indent=2),
    "array.jsonl": json.dumps(RECORDS, indent=2),
    "array without a suffix": json.dumps(RECORDS, indent=2),
    "mixed types.jsonl": format_json_lines(
        RECORDS[0] | {"id": 7}, RECORDS[1] | {"tags": ["a", "b"]}, RECORDS[2]
    ).replace("\n", "\r\n\n"),
    "array.json.zst": zstd.compress(json.dumps(RECORDS).encode()),
    "table.csv.zstd": zstd.compress(CSV.encode()),
}


@pytest.mark.parametrize("name", FILES)
def test_each_variant_gives_the_same_rows(read, name):
    assert_rows(read(name, FILES[name]))
    assert_rows(read(name, FILES[name], like=read("train.csv", CSV)))


def test_a_valid_cell_may_be_long_or_resemble_rows(read):
    texts = ["x" * 300_000 + "\n" * 500, "5 prime,a\n8,b,a\n9,end", "y\n" * (3 << 20)]
    data = read("a.csv", format_csv(HEADER, *([i, text, "a"] for i, text in enumerate(texts))))
    assert data.X["text"].tolist() == texts


def test_a_late_literal_quote_in_a_tsv_file(read):
    texts = ["plain words"] * 20_000 + ['"open', "plain", 'closed"', '"Hi" she said', '"']
    data = read("a.tsv", "text\ttags\n" + "".join(f"{text}\ta\n" for text in texts))
    assert data.X["text"].tolist() == texts


def test_delimiter_overrides_the_detection(read):
    train = read("a.csv", content := "x:y\n1,5:1\n2:0\n", "y", delimiter=":")
    assert train.X.tolist() == read("a.csv", content, like=train).X.tolist() == [[1.5], [2]]
    with pytest.raises(ValueError, match="delimiter must be one ASCII character"):
        read("a.csv", CSV, delimiter="::")


def test_a_carriage_return_inside_a_line_does_not_end_it(read):
    train = read("a.txt", "__label__bake rye\rbread\n__label__drink green tea\n")
    assert train.Y.tolist() == [[1, 0], [0, 1]]
    assert read("b.txt", "rye\rbread\r\ngreen tea\n", like=train).X["text"].tolist() == [
        "rye\rbread",
        "green tea",
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (json.dumps(RECORDS, indent=1)[:-2], "line 11: unterminated quote or bracket"),
        (json.dumps(RECORDS, indent=1).replace('"thanks"', "thanks"), "line 12: invalid JSON"),
        (json.dumps(RECORDS) + "x", "unterminated"),
        ("[]", "no rows"),
        ('["a", "b"]', "expected an object for each row"),
        (pd.DataFrame(RECORDS).to_json(), "orient='records'"),
        (
            format_json_lines(*RECORDS * 200) + '{"text": "a"} {"text": "b"}\n',
            "line 601: invalid JSON",
        ),
        ('{"text": ' + "[" * 100_000 + "]" * 100_000 + "}", "invalid JSON"),
    ],
    ids=range(8),
)
def test_invalid_json_is_rejected(read, content, message):
    with pytest.raises(DataError, match=message):
        read("a.json", content)


def write_workbook(path, **sheets):
    workbook = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    workbook.save(path)
    return path


def test_a_sheet_is_read_like_a_csv_file(tmp_path):
    rows = [[None, int(row_id), *cells] for row_id, *cells in ROWS]
    path = write_workbook(
        tmp_path / "a.xlsx",
        data=[
            ["Tickets"],
            [],
            [None, *HEADER],
            rows[0],
            [],
            [None, *HEADER],
            *rows[1:],
            [None, "End"],
        ],
        notes=[["a"]],
    )
    assert_rows(read_dataset(path, sheet="data", footer=1))
    with pytest.warns(UserWarning, match="1 later sheets.*notes"):
        assert_rows(read_dataset(path, footer=1))
    with pytest.raises(DataError, match=r"Available sheets: \['Sheet', 'data', 'notes'\]"):
        read_dataset(path, sheet="other")


def test_workbook_cells_keep_their_types(tmp_path):
    rows = [
        ["x", "day", "y"],
        [0.1, datetime(2024, 1, 31, 9, 30), True],
        [],
        [1e-7, datetime(2024, 2, 1), False],
        ["#N/A", None, True],
    ]
    data = read_dataset(write_workbook(tmp_path / "a.xlsx", data=rows), "y")
    assert data.X[:2, [0, 2, 5]].tolist() == [[0.1, 1, 9.5], [1e-7, 2, 0]]
    assert data.Y.tolist() == [[1], [0], [1]]
    with pytest.raises(DataError, match=r"row 5: '#DIV/0!' in the column 'x'"):
        read_dataset(
            write_workbook(tmp_path / "a.xlsx", data=[*rows[:4], ["#DIV/0!", None, True]]), "y"
        )


def test_a_corrupt_workbook_or_a_missing_reader_is_reported(read, monkeypatch):
    with pytest.raises(DataError, match="invalid or unsupported workbook"):
        read("a.xlsx", CSV)
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    with pytest.raises(ImportError, match=r"fastmll\[excel\]"):
        read("a.xlsx", CSV)


@pytest.mark.parametrize("pattern", ["", "**/part*"])
def test_a_directory_or_a_glob_pattern_is_one_table(tmp_path, pattern):
    (tmp_path / "z").mkdir()
    (tmp_path / "part0.csv").write_text(format_csv(HEADER, ROWS[0]), newline="")
    (tmp_path / "part1.csv").write_text(format_csv(HEADER))
    pd.DataFrame(RECORDS[1:])[HEADER[::-1]].to_parquet(tmp_path / "z" / "part2.parquet")
    (tmp_path / "_SUCCESS").touch()
    (tmp_path / "README.md").write_text("# Tickets\n")
    (tmp_path / ".part0.csv.crc").write_text("x")
    assert_rows(read_dataset(tmp_path / pattern))
    (tmp_path / "part1.csv").write_text("id,text,tags\n1,a,b\n2,a,#REF!\n")
    with pytest.raises(DataError, match=r"part1\.csv, line 3"):
        read_dataset(tmp_path / pattern)
    (tmp_path / "part1.csv").write_text("id,body,tags\n1,a,b\n")
    with pytest.raises(DataError, match=r"part1\.csv: the columns differ .*: body, text"):
        read_dataset(tmp_path / pattern)
    with pytest.raises(DataError, match="no files found"):
        read_dataset(tmp_path / "*.tsv")


def test_files_with_different_class_names_are_rejected(tmp_path):
    for names in ["neg", "pos"], ["pos", "neg"]:
        metadata = {"huggingface": json.dumps({"info": {"features": {"label": {"names": names}}}})}
        parquet.write_table(
            pa.table({"text": ["a"], "label": [0]}, metadata=metadata),
            tmp_path / f"{names[0]}.parquet",
        )
    with pytest.raises(DataError, match=r"pos\.parquet: the columns differ"):
        read_dataset(tmp_path)


def test_a_cell_that_is_merged_down_a_column_applies_to_each_row(tmp_path):
    index = pd.MultiIndex.from_tuples(
        [("a", "rye bread", 1), ("b", "green tea", 2), ("b", "green tea", 3)],
        names=["id", "text", "n"],
    )
    pd.DataFrame({"tags": ["bake", "drink", "hot"]}, index).to_excel(
        tmp_path / "a.xlsx", startcol=1, engine="openpyxl"
    )
    data = read_dataset(tmp_path / "a.xlsx", ignore="n", long_format=True)
    assert (data.ids.tolist(), list_tags(data)) == (["a", "b"], [["bake"], ["drink", "hot"]])


def test_a_later_row_with_a_column_name_is_not_the_header(read):
    texts = ["foo", "text; more", "baz; x", "q; y", "r; z"]
    data = read("a.csv", "\n".join(["text", *texts]), like=read("train.txt", "__label__a b\n"))
    assert data.X["text"].tolist() == texts


def test_a_directory_omits_marker_directories(tmp_path):
    (tmp_path / "_data" / "_temporary").mkdir(parents=True)
    for name in "part.csv", "_temporary/part.csv":
        (tmp_path / "_data" / name).write_text("x,tags\n1,a\n2,b\n")
    assert read_dataset(tmp_path / "_data").X.shape == (2, 1)
