"""CSV, TSV, Parquet and NumPy files."""

import gzip
import json
import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.utils.multiclass import unique_labels

import fastmll
from fastmll import read_dataset
from fastmll.data.matrices import to_dense
from fastmll.readers import DataError
from fastmll.readers.base import sources

CLEAN = "gene,size,tissue,go_a,go_b\n007,1.5,leaf,1,0\ng2,,root,0,1\ng3,-0.25,leaf,1,?\n"
TRUTHS = (
    "gene,size,tissue,go_a,go_b\n007,1.5,leaf,{1},{0}\ng2,NA,root,{0},{1}\ng3,-0.25,leaf,{1},\n"
)
MESSY = {
    "clean": CLEAN,
    "BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": CLEAN.replace("1.5", '"1,5"').replace("-0.25", '"-0,25"'),
    "tabs": CLEAN.replace(",", "\t"),
    "padded": CLEAN.replace(",", " ,  "),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,,,\n  \n"),
    "title": "Genes, 2024\n\n" + CLEAN,
    "title from a spreadsheet": "Genes,,,,\n,,,,\n" + CLEAN,
    "title with commas": "Table S1, genes, tissues, 2024\n" + CLEAN,
    "dashes under the header": CLEAN.replace("\n", "\n-,---,-,-,-\n", 1),
    "padded quotes": CLEAN.replace("leaf", ' "leaf"'),
    "empty last column": CLEAN.replace("\n", ",\n"),
    "TRUE": TRUTHS.format("FALSE", "TRUE"),
    "yes": TRUTHS.format("No", "yes"),
    "1.0": TRUTHS.format("0.0", "1.0"),
    "plus and minus one": TRUTHS.format("-1", "+1"),
}


def assert_clean(data):
    assert_array_equal(data.X, [[1.5, 1, 0], [np.nan, 0, 1], [-0.25, 1, 0]])
    assert_array_equal(data.Y, [[1, 0], [0, 1], [1, np.nan]])
    assert data.ids.tolist() == ["007", "g2", "g3"]
    assert (data.feature_names, data.label_names) == (
        ["size", "tissue=leaf", "tissue=root"],
        ["go_a", "go_b"],
    )


@pytest.mark.parametrize("name", MESSY)
def test_csv_dialect_variants(read, name):
    assert_clean(read("a.csv", MESSY[name], "go_*"))
    assert_clean(read("b.csv", MESSY[name], like=read("a.csv", CLEAN, "go_*")))


@pytest.mark.parametrize("labels", ["go_a,go_b", ["GO_A", "go_b"], "GO_*", re.compile("^go"), -2])
def test_label_column_selectors(read, labels):
    assert_clean(read("a.csv.gz", gzip.compress(CLEAN.encode()), labels))


def test_non_utf8_encoding(read):
    content = CLEAN.replace("gene", "gène").encode("cp1252")
    with pytest.raises(DataError, match="--encoding"):
        read("a.csv", content, -2)
    assert_clean(read("a.csv", content, -2, encoding="cp1252"))


@pytest.mark.parametrize(
    "cells",
    [
        ["ab;c", "c"],
        ["ab | c", "c|"],
        ["ab, c", "c"],
        ["['ab','c']", "['c']"],
        ['["c", "ab"]', '["c"]'],
        ["['ab' 'c']", "[c]"],
    ],
)
def test_tag_column(read, cells):
    data = read(
        "a.csv", pd.DataFrame({"x": [1, 2, 3, 4], "tags": [*cells, "", "?"]}).to_csv(), "tags"
    )
    assert (data.label_names, data.feature_names) == (
        ["ab", "c"],
        ["x"],
    )  # pandas' index is no feature
    assert_array_equal(data.Y, [[1, 1], [0, 1], [0, 0], [np.nan, np.nan]])


@pytest.mark.parametrize(
    ("cells", "names"),
    [
        (["GO:1 GO:2", "GO:2", "set()"], ["GO:1", "GO:2"]),
        (["<a><b c>", "<b c>", ""], ["a", "b c"]),
        (['c("a", "b")', "b", "character(0)"], ["a", "b"]),
        (["a\nb\xa0c", "b c", "[]"], ["a", "b c"]),
    ],
)
def test_tag_list_notations(read, cells, names):
    data = read("a.csv", pd.DataFrame({"x": [1, 2, 3], "t": cells}).to_csv(index=False), "t")
    assert (data.label_names, data.Y.tolist()) == (names, [[1, 1], [0, 1], [0, 0]])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.txt", "python pandas\npandas\npython\n", "one tag or several"),
        ("t.txt", "101\n001\n010\n", "0/1 matrix"),
        ("t.txt", "{'id': 1, 'tags': ['a']}\n" * 3, "line 1: .* not a list of tags or a mapping"),
        ("t.json", '[[],\n[["a"]], []]', "line 2: .* not a list of tags"),
    ],
)
def test_label_files_without_tag_lists_are_rejected(tmp_path, name, content, message):
    np.save(tmp_path / "X.npy", np.eye(3))
    (tmp_path / name).write_text(content)
    with pytest.raises(DataError, match=message):
        read_dataset(tmp_path / "X.npy", tmp_path / name)


def test_row_numbers_are_excluded_and_a_minus_can_be_a_category(read):
    data = read(
        "a.csv", ",doc_id,gene,pct_id,strand,y\n0,7,a,0.5,+,1\n1,8,b,0.7,-,0\n2,9,c,0.9,+,0\n", "y"
    )
    assert (data.ids.tolist(), data.feature_names) == (
        ["a", "b", "c"],
        ["pct_id", "strand=+", "strand=-"],
    )
    train = read("a.csv", "c,y\n1,1\n2,0\n", "y", categorical="c")
    assert read("b.csv", "c,y\n2.0,1\n", like=train).X.tolist() == [[0, 1]]


def test_numeric_tags_and_commas_inside_tags(read):
    assert read("a.csv", 'x,t\n0.5,"1,10"\n2,"2"\n', "t").label_names == ["1", "2", "10"]
    assert read("a.csv", 'x,t\n1,"0,1"\n2,"1"\n', "t").label_names == ["0", "1"]
    train = read("a.csv", 'x,t\n1,"kinase, putative;b"\n2,b\n', "t")
    assert read("b.csv", 'x,t\n1,"kinase, putative"\n', like=train).Y.tolist() == [[0, 1]]


def test_unseen_values_and_column_order_preserve_alignment(read):
    train = read("a.csv", "x,kind,tags\n1,u,a;b\n2,v,b\n3,u,c\n", "tags")
    with pytest.warns(UserWarning, match="not among the labels: new|of 'Kind': other"):
        test = read("b.csv", "TAGS,extra,Kind,x\nc;new,9,other,5\nb,9,V,6\n", like=train)
    assert (test.X.tolist(), test.Y.tolist(), test.unseen_tags) == (
        [[5, 0, 0], [6, 0, 1]],
        [[0, 0, 1], [0, 1, 0]],
        ["new"],
    )
    assert read("b.csv", "x,kind\n1,u\n", like=train).Y is None
    with pytest.raises(DataError, match=r"missing 1 .* \['x'\]"):
        read("b.csv", "y,kind\n1,u\n", like=train)
    model, text = fastmll.BPMLLClassifier().fit(train), "x,kind,tags\n1,u,a\n2,b,b\n3,v,c\n4,u,a\n"
    with pytest.warns(UserWarning, match="new categories"):
        expected = model.decision_function(read("b.csv", text, like=model))
    assert (model.decision_function(read("b.csv", text, "tags")) == expected).all()
    with pytest.raises(ValueError, match="like=model"):
        model.predict(read("b.csv", "kind,x,tags\nu,1,a\nv,2,b\nu,3,c\n", "tags"))


def test_ids_groups_and_ignored_columns(read):
    content = "n,family,note,chromosome,x,y\n01,f,a,1,1,1\n02,,b,2,2,0\n03,f,c,X,3,1\n"
    data = read(
        "a.csv", content, "y", ids="n", groups="family", ignore="note", categorical="chromosome"
    )
    assert (data.ids.tolist(), data.groups.tolist()) == (["01", "02", "03"], ["f", None, "f"])
    assert data.feature_names == ["chromosome=1", "chromosome=2", "chromosome=X", "x"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("x,y,z\n1,0,1\n\n2,1\n3,0,0\n", "line 4: the row has 2 cells"),
        ("x,y,z\n1,0,1\n\n2O,1,0\n3,0,0\n", "line 4: '2O' in the column 'x' is not a number"),
        ("x,y,z\n5%,0,1\n7%,1,0\n", "line 2: '5%' in the column 'x' is not a number"),
        ('x,y,z\n"1,234",0,1\n"2,500",1,0\n', "line 2: .*decimal separator"),
        ("x;y;z\n1,5;0;1\n2.5;1;0\n", "line 2: .*decimal separator"),
        ("x,y,z\n1,0,1\n2,maybe,0\n", "line 3: 'maybe' in the column 'y' is not a label"),
        ("x,y,z\n1,0,1\n2,-1,0\n", "line 3: -1 in the column 'y' .*--missing-labels"),
        ('n,y,z\n"5 prime,0,1\nb,1,1\nthe "end",1,0\n', "line 2: unterminated quote"),
        ("0.5,1.5,1\n0.1,0.2,0\n", "line 1: .* expected column names"),
        ("x,y,z\n", "no rows"),
        ("", "the file has no rows"),
        (
            "x,y,z\n" + "".join(f"w{3 * i // 4},0,1\n" for i in range(4000)),
            "too many categories",
        ),
    ],
    ids=lambda value: value[:25],
)
def test_errors_report_their_location(read, content, message):
    with pytest.raises(DataError, match=message):
        read("a.csv", content, -2)


def test_decimal_resolves_an_ambiguous_separator(read):
    content = 'x,y,z\n"1,234",0,1\n7,1,0\n'
    assert [read("a.csv", content, -2, decimal=mark).X[0, 0] for mark in ".,"] == [1234, 1.234]


def test_unique_labels_does_not_overflow_on_a_wide_y(read):
    data = read("a.csv", "x,t\n" + "".join(f"{i / 2},{i}\n" for i in range(200)), "t")
    assert unique_labels(data.Y).tolist() == list(range(200))


def test_parquet(tmp_path):
    frame = pd.DataFrame(
        {
            "id": [2**60 + 1, 5],
            "e": [[0.5, 1.0], [2.0, 3.0]],
            "flag": [True, None],
            "tags": [["it's", "b;c"], []],
        }
    )
    frame.assign(kind=pd.Categorical(["u", "u"])).to_parquet(tmp_path / "a.parquet")
    data = read_dataset(tmp_path / "a.parquet", "tags")
    assert_array_equal(data.X, [[0.5, 1, 1, 1], [2, 3, np.nan, 1]])
    assert (data.ids[0], data.label_names, data.Y.tolist()) == (
        str(2**60 + 1),
        ["b;c", "it's"],
        [[1, 1], [0, 0]],
    )


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("tags.txt", "ab;c\n\nc\n"),
        ("tags.jsonl", '["ab", "c"]\n[]\n["c"]'),
        ("tags.json", json.dumps([["ab", "c"], [], ["c"]])),
        ("tags.csv", "id,tags\nr1,ab;c\nr2,\nr3,c\n"),
        ("tags.csv", 'tags\nab;c\n""\nc\n'),
        ("tags.csv", "ab,c\n1,1\n0,0\n0,1\n"),
    ],
)
@pytest.mark.parametrize("features", ["X.npy", "X.npz"])
def test_arrays_with_a_label_file(tmp_path, features, name, content):
    np.save(tmp_path / "X.npy", np.eye(3))
    sparse.save_npz(tmp_path / "X.npz", sparse.eye_array(3))
    (tmp_path / name).write_text(content)
    train = read_dataset(tmp_path / features, tmp_path / name)
    for data in train, read_dataset(tmp_path / features, tmp_path / name, like=train):
        assert_array_equal(to_dense(data.X), np.eye(3))
        assert (data.label_names, data.Y.tolist()) == (["ab", "c"], [[1, 1], [0, 0], [0, 1]])


def test_npz_with_x_and_y_and_invalid_arrays(tmp_path, read):
    np.savez(tmp_path / "a.npz", X=np.eye(3), y=["b", "a", "b"])
    assert read_dataset(tmp_path / "a.npz").Y.tolist() == [[0, 1], [1, 0], [0, 1]]
    (tmp_path / "tags.txt").write_text("a\nb\n")
    with pytest.raises(DataError, match="2 label rows and 3 feature rows"):
        read_dataset(tmp_path / "a.npz", tmp_path / "tags.txt")
    np.save(tmp_path / "objects.npy", np.array([{}, {}]))
    with pytest.raises(DataError, match="Python objects"):
        read_dataset(tmp_path / "objects.npy")
    with pytest.raises(DataError, match="corrupt"):
        read("truncated.npz", (tmp_path / "a.npz").read_bytes()[:-30])


@pytest.mark.parametrize("row", ["Total,1.25,,2,1", "\nAVERAGE,0.625,,0.67,0.5"])
def test_a_totals_row_requires_footer(read, row):
    with pytest.raises(DataError, match=r"line [56]: .*footer=1"):
        read("a.csv", CLEAN + row, "go_*")
    assert_clean(read("a.csv", CLEAN + row, "go_*", footer=1))
    assert len(read("a.csv", CLEAN + row, "go_b", footer=0).X) == 4


def test_a_row_named_total_with_other_values_is_data(read):
    assert read("a.csv", CLEAN + "total,9,root,0,0\n", "go_*").ids[-1] == "total"
    train = read("a.csv", "x,size,y\n1,average,0\n3,small,0\n2,average,0\n", "y")
    test = read("b.csv", "x,size\n1,small\n3,small\n2,average\n", like=train)
    assert len(train.X) == len(test.X) == 3


def test_a_quoted_cell_may_contain_blank_lines(read):
    text = 'x,y,note\n1,0,n\n2,1,"Hello, you\n\nsee you, bye"\n'
    assert len(read("a.csv", text, "y", ignore="note").X) == 2


def test_a_model_stores_the_decimal_separator(read, tmp_path):
    train = read("a.csv", "count;y\n1.234;1\n56;0\n", "y", decimal=",")
    fastmll.BPMLLClassifier(loss="squared").fit(train).save(tmp_path / "model")
    model = fastmll.load_model(tmp_path / "model")
    for row in "2,500;1", "2.5;1", "2.500,1":
        assert read("b.csv", f"count{row[-2]}y\n{row}\n", like=model).X.tolist() == [[2.5]]
    with pytest.raises(DataError, match="set the decimal separator"):
        read("b.csv", "count;y\n2.500;1\n", like=model)


def test_names_that_differ_only_in_case_are_reported(read):
    with pytest.warns(UserWarning, match="letter case") as caught:
        data = read("a.csv", "tissue,tags\nleaf,News\nLeaf,news;art\nleaf,art\n", "tags")
    assert [str(warning.message).rsplit(": ", 1)[1] for warning in caught] == [
        "'Leaf' and 'leaf'",
        "'News' and 'news'",
    ]
    assert data.label_names == ["News", "art", "news"]


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_chunked_parsing_preserves_all_rows(read, monkeypatch, end):
    X = np.random.default_rng(0).random((3000, 3))
    rows = [f"{a!r},{b!r},{c!r},t{i % 7}" for i, (a, b, c) in enumerate(X.tolist())]
    rows[1000] = rows[1000].replace("t6", '"t5\nt6"')
    rows[2000] += end * 3 + ",,,"
    monkeypatch.setattr(sources, "BLOCK_BYTES", 1)
    data = read("a.csv", end.join(["A title", "a,b,c,tags", *rows]), "tags")
    assert_array_equal(data.X, X)
    assert_array_equal(data.Y[np.arange(3000), np.arange(3000) % 7], 1)
    assert data.Y.sum() == 3001


@pytest.mark.parametrize("rows", [5, 3000])
def test_an_unterminated_quote_is_rejected(read, monkeypatch, rows):
    monkeypatch.setattr(sources, "BLOCK_BYTES", 1)
    with pytest.raises(DataError, match="line 3: unterminated quote"):
        read("a.csv", 'a,y,b\n1,0,x\n2,1,"x\n\n' + "3,1,x\n" * rows, "y")


def test_the_last_cell_may_contain_line_breaks(read):
    assert read("a.csv", 'a,y\n1,u\n2,"v\nw\n"\n', "y").label_names == ["u", "v", "w"]


def test_very_wide_rows(read):
    header, row = ",".join(f"x{j}" for j in range(20_000)), "0.123456," * 20_000
    assert read("a.csv", f"{header},y\n{row}1\n{row}0\n", "y").X.shape == (2, 20_000)


@pytest.mark.parametrize(
    ("cell", "tags"),
    [
        ("1 /// 3", ["1", "3"]),
        ("c(1, 3)", ["1", "3"]),
        ('c("1", NA)', ["1"]),
        ("integer(0)", []),
        ("frozenset({'1', '3'})", ["1", "3"]),
        ("[np.str_('1'), np.str_('3')]", ["1", "3"]),
        ("[np.int64(3)]", ["3"]),
        ("['3', nan]", ["3"]),
        ("[nan]", []),
    ],
)
def test_python_numpy_and_r_list_literals(read, cell, tags):
    data = read(
        "a.csv", pd.DataFrame({"x": [1, 2], "tags": [cell, "7"]}).to_csv(index=False), "tags"
    )
    assert data.label_names == [*tags, "7"]
    assert data.Y[0].tolist() == [1] * len(tags) + [0]


@pytest.mark.parametrize(
    ("name", "ids"),
    [
        ("id", [5, 6, 6, 8]),
        ("id", [5, "NA", 7, 8]),
        ("gene_id", ["g5", "g6", "g6", "g8"]),
        ("gene_id", [5, 6, 7, 8]),
        ("X", [1, 2, 3, 4]),
        ("...1", [1, 2, 3, 4]),
    ],
)
def test_id_columns_are_inferred_despite_duplicates_or_missing_values(read, name, ids):
    data = read("a.csv", f"{name},x,y\n" + "".join(f"{i},0.5,1\n" for i in ids), "y")
    assert (list(data.feature_names), data.ids.tolist()) == (["x"], list(map(str, ids)))


def test_numbers_among_many_markers_are_not_categories(read):
    cells = ["ND"] * 20 + [f"{i}.5" for i in range(9)]
    with pytest.raises(DataError, match="'ND' in the column 'x' is not a number"):
        read("a.csv", "x,y\n" + "".join(f"{cell},1\n" for cell in cells), "y")


def test_a_spreadsheet_error_value_is_rejected_as_a_tag(read):
    with pytest.raises(DataError, match=r"line 3.*spreadsheet"):
        read("a.csv", "x,tags\n1,a\n2,#NAME?\n", "tags")


def test_numeric_column_names(read):
    data = read("a.csv", "gene,0,0.5,1,1.5,tags\ng1,4,3,2,1,a\ng2,1,1,1,1,b\n", "tags")
    assert list(data.feature_names) == ["0", "0.5", "1", "1.5"]
    with pytest.raises(DataError, match="expected column names"):
        read("a.csv", "1.5,2.5,10.1,250,a\n1.7,2.1,11.3,260,b\n", -1)


def test_parquet_boolean_lists_and_missing_embeddings(tmp_path):
    columns = {"e": [None, [0.5, 2.0]], "y": [[True, False], [False, True]]}
    pd.DataFrame(columns).to_parquet(tmp_path / "a.parquet")
    data = read_dataset(tmp_path / "a.parquet", "y")
    assert_array_equal(data.X, [[np.nan, np.nan], [0.5, 2]])
    assert_array_equal(data.Y, np.eye(2))


def test_quoted_tag_lines(tmp_path):
    np.save(tmp_path / "X.npy", np.eye(3))
    pd.Series(["a,b", "", "b"]).to_csv(tmp_path / "tags.txt", index=False, header=False)
    data = read_dataset(tmp_path / "X.npy", tmp_path / "tags.txt")
    assert (data.label_names, data.Y.tolist()) == (["a", "b"], [[1, 1], [0, 0], [0, 1]])
