"""Which columns are features, IDs and join keys."""

import numpy as np
import pytest

from fastmll import read_dataset
from fastmll.readers import DataError

from .helpers import format_csv, format_json_lines, list_tags

pytestmark = pytest.mark.filterwarnings("error", "ignore:.*Unused. (id|.blank.)$")
TICKETS = format_csv(
    ["HITId", "Text", "price", "shop", "ratio", "tags"],
    *([i + 5, f"message number {i}", i % 7, "ab"[i % 2], "inf", "uv"[i < 20]] for i in range(40)),
)


def test_beside_text_the_other_columns_are_listed_once(read):
    with pytest.warns(UserWarning, match=r"--features.*Unused: price, shop, ratio$") as caught:
        train = read("a.csv", TICKETS)
    assert (len(caught), train.feature_names, train.ids[0]) == (1, ["Text"], "5")
    assert train.unused_columns == ["price", "shop", "ratio"]
    assert read("a.csv", TICKETS, like=train).X.equals(train.X)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"features": "price"}, ["Text", "price"]),
        ({"features": ["SHOP", "p*"]}, ["Text", "price", "shop"]),
        ({"features": "*", "ignore": "ratio"}, ["Text", "price", "shop"]),
        ({"features": "HITId,price"}, ["HITId", "Text", "price"]),
        ({"features": "price", "ignore": "text"}, ["price"]),
        ({"categorical": "price", "ignore": "shop,ratio"}, ["Text", "price"]),
    ],
)
def test_features_are_selected_by_name(read, options, expected):
    assert read("a.csv", TICKETS, **options).schema.features == expected


def test_only_feature_columns_are_checked(read):
    with pytest.raises(DataError, match="line 2: 'inf' in the column 'ratio' is not a number"):
        read("a.csv", TICKETS, features="ratio")
    train = read("a.txt", "__label__bake rye bread\n__label__drink green tea\n")
    assert read("b.txt", "Infinity\n", like=train).X["text"].tolist() == ["Infinity"]
    assert read("b.jsonl", '{"id": "12e4567", "text": "tea"}\n', like=train).ids.tolist() == [
        "12e4567"
    ]
    assert read("b.csv", "size,ratio,tags\n1.5,inf,a\n2.5,3,b\n", ignore="ratio").X.tolist() == [
        [1.5],
        [2.5],
    ]


def test_a_column_of_word_counts_may_be_named_text_or_id(read):
    data = read("a.csv", "text,id,index,y\n0,0,0,1\n2,0,0,0\n0,0,0,0\n1,3,1,1\n", "y")
    assert (data.feature_names, data.ids) == (["text", "id", "index"], None)


@pytest.mark.parametrize(
    ("name", "start", "step"),
    [("row", 0, 1), ("No.", 1, 1), ("HITId", 900, 1), ("user_id", 900, -7), ("id", 0.25, 0.5)],
)
def test_counters_and_ids_are_not_features(read, name, start, step):
    data = read(
        "a.csv",
        format_csv(["x", name, "y"], *([i % 3, start + step * i, i % 2] for i in range(25))),
        "y",
    )
    assert (data.feature_names, data.ids[1]) == (["x"], str(start + step))
    assert (
        len(
            read(
                "a.csv",
                format_csv(
                    ["x", name, "y"], *([i % 3, start + step * i, i % 2] for i in range(25))
                ),
                "y",
                numeric=name,
            ).feature_names
        )
        == 2
    )


def test_decimal_ids_keep_their_spelling(read):
    records = [
        {"id": f"0801.{i:04}", "text": f"a bound on graph {i}", "tags": ["math.CO"][: i % 2]}
        for i in range(10, 40)
    ]
    data = read("a.jsonl", format_json_lines(*records))
    assert (data.feature_names, data.ids.tolist()) == (
        ["text"],
        [record["id"] for record in records],
    )


TAG_BY_KEY = {31452104: "bread", 28711923: "tea", 30049270: "eggs", 25613900: "rice"}


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
@pytest.mark.parametrize("index", [{}, {"id": True}, {"": True}])
def test_files_are_joined_on_a_shared_column_of_unique_values(read, tmp_path, suffix, index):
    def format_records(records):
        records = [dict.fromkeys(index, number) | record for number, record in enumerate(records)]
        return (
            format_json_lines(*records)
            if suffix == "jsonl"
            else format_csv(records[0], *map(dict.values, records))
        )

    (path := tmp_path / f"labels.{suffix}").write_text(
        format_records({"PMID": key, "tags": tag} for key, tag in sorted(TAG_BY_KEY.items()))
    )
    content = format_records(
        {"pmid": key, "text": f"a study of {tag}"} for key, tag in TAG_BY_KEY.items()
    )
    train = read(f"a.{suffix}", content, path)
    for data in train, read(f"a.{suffix}", content, path, like=train):
        assert (data.feature_names, data.ids.tolist()) == (["text"], list(map(str, TAG_BY_KEY)))
        assert list_tags(data) == [[tag] for tag in TAG_BY_KEY.values()]


def test_files_are_joined_on_their_text(read, tmp_path):
    (tmp_path / "labels.csv").write_text("text,tags\ngreen tea,drink\nrye bread,bake\n")
    data = read("a.csv", "text\nrye bread\ngreen tea\n", tmp_path / "labels.csv")
    assert (data.feature_names, data.ids, list_tags(data)) == (
        ["text"],
        None,
        [["bake"], ["drink"]],
    )


@pytest.mark.parametrize(
    "labels", ["pubmed,tags\n5,a\n7,b\n9,b\n", "5,a\n7,b\n9,b\n", "key,tags\n5,a\n8,b\n9,b\n"]
)
def test_an_unmatched_key_is_never_paired_by_position(read, tmp_path, labels):
    (tmp_path / "labels.csv").write_text(labels)
    content = (
        "key,x\n7,0.5\n5,1.5\n9,2.5\n" if "8" not in labels else "key,x\n7,0.5\n7,1.5\n9,2.5\n"
    )
    with pytest.raises(DataError, match=r"ids=\.\.\. \(--ids\)"):
        read("a.csv", content, tmp_path / "labels.csv")
    if "8" not in labels:
        assert list_tags(read("a.csv", content, tmp_path / "labels.csv", ids="key")) == [
            ["b"],
            ["a"],
            ["b"],
        ]


def test_a_headerless_label_file_keeps_rows_that_resemble_feature_names(read, tmp_path):
    (path := tmp_path / "labels.tsv").write_text("g1\t\ng2\tb\ng3\tx\n")
    train = read("a.csv", content := "id,x\ng1,1\ng2,2\ng3,3\n", path)
    assert (
        list_tags(train)
        == list_tags(read("a.csv", content, path, like=train))
        == [[], ["b"], ["x"]]
    )


def write_keyed_files(tmp_path, index_name, feature_keys, label_keys):
    """Both files number their rows, and the label file has the keys in reverse order."""
    labels = format_csv(
        [index_name, "key", "tags"],
        *([i, key, f"t{29 - i}"] for i, key in enumerate(reversed(label_keys))),
    )
    (tmp_path / "labels.csv").write_text(labels)
    return format_csv(
        [index_name, "key", "x"], *([i, key, i % 4 / 2] for i, key in enumerate(feature_keys))
    )


KEYS = [100 + 3 * i for i in range(30)]


@pytest.mark.parametrize("index_name", ["", "id"])
@pytest.mark.parametrize(
    ("feature_keys", "label_keys"),
    [([103, *KEYS[1:]], KEYS), (KEYS, list(map(float, KEYS))), (KEYS, [100, *range(1, 30)])],
)
def test_row_numbers_do_not_hide_a_key_that_fails_to_match(
    read, tmp_path, index_name, feature_keys, label_keys
):
    content = write_keyed_files(tmp_path, index_name, feature_keys, label_keys)
    with pytest.raises(DataError, match=r"'key' differs .*--ids"):
        read("a.csv", content, tmp_path / "labels.csv")


def test_a_label_column_in_both_files_is_not_a_feature(read, tmp_path):
    (path := tmp_path / "labels.csv").write_text("id,topic\nb,v\na,u\nc,u\n")
    content = "id,x,topic,label\na,1,u,4\nb,2,v,0\nc,2,u,4\n"
    assert read("a.csv", content, path, tags="topic").feature_names == ["x"]
    assert read("a.csv", content, path, tags="topic", numeric="label").feature_names == [
        "x",
        "label",
    ]


def test_a_wide_label_file_may_have_numbered_labels(read, tmp_path):
    (path := tmp_path / "labels.csv").write_text("id,0,1\nb,0,1\na,1,0\n")
    assert list_tags(read("a.csv", "id,x\na,1\nb,2\n", path)) == [["0"], ["1"]]


def test_integral_floats_are_spelled_the_same_beside_fractions(read):
    for last in 2, 2.5:
        data = read(
            "a.jsonl",
            format_json_lines(*({"id": float(i), "x": 1, "tags": "a"} for i in (1e15, last))),
        )
        assert data.ids.tolist() == ["1000000000000000", str(last)]


def test_the_texts_in_a_label_file_are_not_ids(tmp_path):
    np.save(tmp_path / "X.npy", np.eye(2))
    (tmp_path / "a.jsonl").write_text(
        format_json_lines({"text": "rye", "tags": ["a"]}, {"text": "tea", "tags": ["b"]})
    )
    data = read_dataset(tmp_path / "X.npy", tmp_path / "a.jsonl")
    assert (data.ids, list_tags(data)) == (None, [["a"], ["b"]])


def test_an_empty_column_named_text_is_text(read):
    assert read("a.csv", "text,tags\n,a\n,b\n").schema.text == ["text"]
