"""Ambiguous files are parsed correctly, or rejected with the option that resolves them."""

import gzip

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from pyarrow import parquet

from fastmll import read_dataset
from fastmll.readers import DataError
from fastmll.readers.base import sources

from ..helpers import get_flat_weights, make_single_network

ARFF = "\n@attribute a {0,1}\n@attribute b {0,1}\n@attribute x numeric\n"


def format_tag_csv(*cells):
    return pd.DataFrame({"x": np.arange(len(cells)) / 2, "t": cells}).to_csv(index=False)


@pytest.mark.parametrize("joiner", ["/", "+", " ", " & ", " AND ", "-", " or else "])
def test_a_compound_tag_requires_a_separator(read, joiner):
    content = format_tag_csv("rest", "cell growth", f"rest{joiner}cell growth")
    with pytest.raises(DataError, match=r"one tag or several.*--separator"):
        read("a.csv", content, "t")
    assert len(read("a.csv", content, "t", separator=";").label_names) == 3
    if joiner != " ":
        assert read("a.csv", content, "t", separator=joiner).label_names == ["cell growth", "rest"]


@pytest.mark.parametrize(
    ("cells", "options", "names"),
    [
        (["<a> <b>", "<a>", "<b>"], {}, ["a", "b"]),
        (["<a> <b>", "<a>", "<b>"], {"separator": " "}, ["a", "b"]),
        (["jazz|folk", "(not yet sorted)"], {}, ["(not yet sorted)", "folk", "jazz"]),
        (["[not yet sorted]", "[1 2]", "(1, 3)"], {}, ["1", "2", "3", "not yet sorted"]),
        (["US", "NA", "DE"], {"categorical": "t"}, ["DE", "NA", "US"]),
        (["kinase", "NA"], {}, ["kinase"]),
    ],
)
def test_tag_parsing(read, cells, options, names):
    assert read("a.csv", format_tag_csv(*cells), "t", **options).label_names == names


@pytest.mark.parametrize(
    ("content", "labels", "message"),
    [
        (format_tag_csv("100", "010", "110"), "t", "0/1 matrix"),
        (format_tag_csv("US", "NA", "DE"), "t", "'NA' could be a tag.*--categorical"),
        ("pct_id,t\n97,a\n85,b\n99,a\n", "t", "could be IDs or a feature.*--numeric"),
        ("item_id,x,t\n7,0.5,a\n7,0.5,b\n8,0.9,b\n", "t", "could be IDs or a feature"),
        ('e,t\n"[1e-05, 0.2, 3]",a\n"[2e-05, 0.7, 1]",b\n', "t", "line 2: .* lists of numbers"),
        (
            "age,t\n" + "".join(f"{20 + i % 15:03}Y,a\n" for i in range(30)),
            "t",
            "'020Y' .* not a number",
        ),
        ("size,t\n1.5 kg,a\n2 kg,b\n7 kg,a\n", "t", "'1.5 kg' .* not a number"),
        ("x,p,q\n" + "1,1,0\n" * 5 + "2,,1\n", "p,q", "line 7: the label 'p' has empty cells"),
        ("3,7,1\n4,9,0\n", -1, "line 1: .*--no-header"),
        ("g1,red,a\ng2,blue,b\n", -1, "line 1: .*--no-header"),
        ("3,1,1\n4,9,0\n", -1, "--no-header"),
    ],
    ids=lambda value: str(value)[:25],
)
def test_ambiguous_content_is_rejected(read, content, labels, message):
    with pytest.raises(DataError, match=message):
        read("a.csv", content, labels)


def test_options_resolve_ambiguous_content(read):
    assert read("a.csv", "pct_id,t\n97,a\n85,b\n", "t", numeric="pct_id").X.tolist() == [[97], [85]]
    bare = read("a.csv", "3,7,1\n4,9,0\n", -1, header=False)
    assert (bare.X.tolist(), read("b.csv", "5,6\n", like=bare).X.tolist()) == (
        [[3, 7], [4, 9]],
        [[5, 6]],
    )
    assert read("a.csv", "3,7,1\n4,9,0\n", -1, header=True).X.tolist() == [[4, 9]]


def test_na_is_kept_as_a_category_and_as_a_group(read):
    data = read("a.csv", "c,g,y\nNA,NA,1\nUS,NA,0\nUS,,0\n", "y", groups="g")
    assert (data.X.tolist(), data.groups.tolist()) == ([[1, 0], [0, 1], [0, 1]], ["NA", "NA", None])


def test_irregular_numeric_cells_after_the_sampled_rows(read):
    rows = "id,x,y\n" + "".join(f"{i:03},{i}.5,1\n" for i in range(30))
    for last, value in ("099, 7 ,0\n", 7), ("099,n/a,0\n,,\n", np.nan), ("099,Null,no\n", np.nan):
        data = read("a.csv", rows + last, "y")
        assert_array_equal(data.X[-2:, 0], [29.5, value])
        assert data.ids[[0, -1]].tolist() == ["000", "099"]
    assert len(read("b.csv", "x\n1\nNA\n2\n", like=data).X) == 3


def test_a_test_file_with_only_unknown_labels_has_no_y(read):
    train = read("a.csv", "x,p,q\n1,1,0\n2,0,1\n", "p,q")
    assert read("b.csv", "x,p,q\n3,?,?\n4,?,?\n", like=train).Y is None


def test_a_model_trained_on_a_file_accepts_an_unencoded_frame(read, tmp_path):
    data = read("a.csv", "x,site,t\n1,n,a\n2,s,b\n3,s,b\n", "t")
    model = make_single_network(max_iter=1).fit(data)
    frame = pd.read_csv(tmp_path / "a.csv")[["x", "site"]]
    assert_array_equal(model.predict_proba(frame), model.predict_proba(data))


def test_missing_values_among_many_categories_are_not_stored(read):
    rows = "".join(f"{'' if i % 3 else f'c{i}'},{i % 2}\n" for i in range(6000))
    assert read("a.csv", "city,y\n" + rows, "y", categorical="city").X.nnz == 2000


def test_thousands_of_categorical_columns(read):
    rows = [[f"c{j}" for j in range(3000)], *(["uv"[i % 2]] * 3000 for i in range(6))]
    assert read("a.csv", "\n".join(map(",".join, rows)), "c0").X.shape == (6, 5998)


def test_csv_and_tsv_quoting_rules(read):
    content = 'addr,x,tags\n"1 Main St, Apt 2, Rear\nTown",1,a;b\nu,3,b\n'
    assert read("a.csv", content, "tags", ignore="addr").X.tolist() == [[1], [3]]
    data = read("a.tsv", 'n\tx\ttags\n"open\t3\ta\nq\t4\tb\nr"\t5\ta\n', "tags")
    assert data.ids.tolist() == ['"open', "q", 'r"']


@pytest.mark.parametrize(
    ("name", "start"),
    [("a.csv.gz", b"a,y\n" + b"1,0\n" * 99), ("t.txt.gz", b"a\n" * 100)],
    ids=["csv", "tags"],
)
def test_the_line_length_limit_applies_after_the_sampled_lines(tmp_path, name, start):
    np.save(tmp_path / "x.npy", np.eye(3))
    (path := tmp_path / name).write_bytes(
        gzip.compress(start + b"x" * (sources.MAX_RECORD_BYTES + (1 << 22)), 1)
    )
    with pytest.raises(DataError, match="line 101: the record exceeds the limit"):
        read_dataset(*((path, "y") if "csv" in name else (tmp_path / "x.npy", path)))


@pytest.mark.parametrize("text", ["g1\ta,b\ng2\ta\ng3\tb\n", "g1,a,b\ng2,a\ng3,b\n"])
def test_tag_lines_with_unmatched_ids_are_rejected(tmp_path, text):
    np.save(tmp_path / "e.npy", np.eye(3))
    (tmp_path / "t.txt").write_text(text)
    with pytest.raises(DataError, match="starts with a unique token"):
        read_dataset(tmp_path / "e.npy", tmp_path / "t.txt")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.txt", "__label__a __label__b red sky\n__label__a wet road\n"),
        ("t.csv", "a,b,mol_id\n1,1,g1\n1,0,g2\n"),
        ("t.txt", "2 2\n0:1 1:1\n0:1\n"),
    ],
)
def test_label_file_formats_for_numpy_features(tmp_path, name, text):
    np.save(tmp_path / "e.npy", np.eye(2))
    (tmp_path / name).write_text(text)
    data = read_dataset(tmp_path / "e.npy", tmp_path / name)
    assert data.Y.tolist() == [[1, 1], [1, 0]]
    assert (data.ids is not None) == ("mol_id" in text)


def test_parquet_index_binary_and_extension_types(tmp_path):
    base, path = {"x": [1.5, 2], "y": [[1, 0, 1], [0, 1, 0]]}, tmp_path / "a.parquet"
    for index in pd.Index([7, 7]), pd.Index([101, 5], name="gene"), pd.RangeIndex(7, 9, name="n"):
        pd.DataFrame(base, index).to_parquet(path)
        data = read_dataset(path, "y")
        assert (data.feature_names, data.ids.tolist()) == (["x"], list(map(str, index)))
        assert data.Y.tolist() == base["y"]
    tensor = pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((2, 2), "f4"))
    parquet.write_table(pa.table(base | {"id": [b"\xff", b"a"], "e": tensor}), path)
    data = read_dataset(path, "y")
    assert (data.feature_names, data.ids.tolist()) == (["x", "e[0]", "e[1]"], ["\\xff", "a"])


def test_arff_parsing_matches_weka_and_meka(read):
    rows = "@data\n0 1 2\n1 0\t3 % a, b\n"
    data = read("a.arff", "@relation 'run -C 1: -C 2'" + ARFF + rows)
    assert (data.label_names, data.X.tolist()) == (["a", "b"], [[2], [3]])
    with pytest.raises(DataError, match="cannot infer the label columns"):
        read("a.arff", "@relation r % was -C 1" + ARFF + rows)
    dates = "@attribute x date 'MMM yyyy'\n@data\n0,1,2,'Feb 1970'\n1,0,3,?\n"
    data = read("a.arff", "@relation 'r: -C 2'" + ARFF + dates)
    assert data.schema.features == ["x", "x (2)"]
    assert_array_equal(data.X[:, 1:], [[31 * 86_400_000, 2, 1, 6, 0], [np.nan] * 5])


def test_row_weights_are_sample_weights(read):
    data = read("a.arff", "@relation 'r: -C 2'" + ARFF + "@data\n0,1,2,{2}\n1,0,3\n{0 1}, {0.5}\n")
    assert data.sample_weight.tolist() == [2, 1, 0.5]
    model = make_single_network(max_iter=2)
    assert_array_equal(
        get_flat_weights(model.fit(data)), get_flat_weights(model.fit(data.X, data.Y, [2, 1, 0.5]))
    )


def test_svmlight_one_based_labels_and_qid_groups(read):
    data = read("a.svm", "1,2 qid:1 1:2\n3 qid:7 2:3\n")
    assert (data.label_names, data.groups.tolist()) == (["1", "2", "3"], ["1", "7"])


def test_a_deep_hierarchy(read):
    edges = ",".join(f"n{i}/n{i + 1}" for i in range(3000))
    header = (
        f"@relation h\n@attribute x numeric\n@attribute c hierarchical root/n0,{edges}\n@data\n"
    )
    assert read("a.arff", header + "1,n2999\n2,n5\n").Y.sum(axis=1).tolist() == [3000, 6]
