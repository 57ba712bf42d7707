"""Label file joins."""

import gzip
import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import fastmll
from fastmll import read_dataset
from fastmll.readers import DataError

from .helpers import FEATURES, format_gaf

PAIRS = [("g3", "b"), ("g1", "a"), ("g2", "b"), ("g1", "b"), ("g1", "a")]
LABELS = {
    "wide.csv": "gene,a,b\ng3,0,1\ng1,1,1\ng2,0,1\n",
    "wide with the ID last.csv": "a;b;name\n0;1;g3\n1;1;g1\n0;1;g2\n",
    "tags.tsv": "protein\ttags\ng3\tb\ng1\ta;b\ng2\tb\n",
    "long.csv": "A title\n\nGENE,term\n" + "".join(f"{i},{t}\n" for i, t in PAIRS),
    "long with no header.tsv": "".join(f"{i}\t{t}\n" for i, t in PAIRS),
    "association": "g3\tb\ng1\ta;b\ng2\tb\n",
    "ragged.txt": "g3,b\ng1,a,b\ng2,b\n",
    "records.jsonl": "".join(json.dumps({"id": i, "tags": [t]}) + "\n" for i, t in PAIRS),
    "a.gaf": format_gaf(
        *((i, "enables", t) for i, t in PAIRS), ("g2", "NOT|enables", "a"), ("g3", "not", "c")
    ),
}


def write_features(write_file, kind):
    if kind == "npz":
        np.savez("x.npz", X=[[1], [2], [3]], ids=["g1", "g2", "g3"])
    elif kind == "parquet":
        pd.DataFrame({"x": [1, 2, 3]}, pd.Index(["g1", "g2", "g3"], name="gene")).to_parquet(
            "x.parquet"
        )
    else:
        arff = "@relation r\n@attribute gene string\n@attribute x real\n@data\n"
        write_file(f"x.{kind}", FEATURES if kind == "csv" else arff + FEATURES.partition("\n")[2])
    return f"x.{kind}"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", ["csv", "arff", "npz", "parquet"])
@pytest.mark.parametrize("name", LABELS)
def test_every_label_format_joins_every_feature_format(write_file, kind, name):
    files = write_features(write_file, kind), write_file(name, LABELS[name])
    train = read_dataset(*files)
    for data in train, read_dataset(*files, like=train):
        assert (data.ids.tolist(), data.X.tolist()) == (["g1", "g2", "g3"], [[1], [2], [3]])
        assert (data.label_names, data.Y.tolist()) == (["a", "b"], [[1, 1], [0, 1], [0, 1]])


def test_unmatched_ids_are_reported(write_file):
    files = write_file("x.csv", FEATURES + "g1,4\n"), write_file("y.tsv", "g9\ta\ng1\ta\ng2\tb\n")
    with pytest.warns(UserWarning, match=r"y.tsv: 1 .*: g[139]$") as caught:
        data = read_dataset(*files, ids="gene")
    assert len(caught) == 3
    assert data.unmatched == {
        "without_labels": ["g3"],
        "without_features": ["g9"],
        "repeated": ["g1"],
    }
    assert_array_equal(data.Y, [[1, 0], [0, 1], [np.nan, np.nan], [1, 0]])


@pytest.mark.parametrize(
    ("features", "labels", "message"),
    [
        (FEATURES, "gene,a,b\ng1,1,0\ng1,0,1\ng2,0,1\n", "multiple label rows: g1"),
        (FEATURES, "gene,tags\nG1,a\nG2,a\nG3,b\n", r"no label ID \(such as G1"),
        (FEATURES, "name,tags\nh1,a\nh2,a\nh3,b\n", "no label ID .* matches a feature ID"),
        (FEATURES, "gene,term,aspect\ng1,a,F\ng2,b,P\ng3,c,C\n", "tags=..."),
        (FEATURES, "tags\na\nb\n", "2 label rows and 3 feature rows"),
        ("gene,x\ng1,1\ng1,2\ng2,3\n", "gene,tags\ng2,a\ng1,b\ng3,b\n", "ids=..."),
        ("gene,x\n7,1\n5,2\n9,3\n", "locus,tags\n5,a\n7,b\n9,b\n", "ids=..."),
        ("pct_id,x\n70,1\n50,2\n90,3\n", "tags\na\nb\nb\n", "could be IDs or a feature"),
    ],
)
def test_ambiguous_joins_are_rejected(write_file, features, labels, message):
    with pytest.raises(DataError, match=message):
        read_dataset(write_file("x.csv", features), write_file("y.csv", labels))


def test_integer_ids_and_column_options_across_both_files(write_file):
    features = write_file("x.csv", "gene_id,note,x\n70,u,1\n5,u,2\n")
    labels = write_file("y.csv", "gene_id,family,source,a,b\n5,f,s,1,0\n70,h,s,0,1\n")
    data = read_dataset(features, labels, groups="family", ignore=["note", "source"])
    assert (data.X.tolist(), data.Y.tolist()) == ([[1], [2]], [[0, 1], [1, 0]])
    assert data.groups.tolist() == ["h", "f"]


def test_gaf_joins_by_symbol_and_reports_a_malformed_line(write_file):
    features = write_file("x.csv", FEATURES.replace("\ng", "\nsym_g"))
    labels = write_file("a.gaf.gz", gzip.compress(LABELS["a.gaf"].replace("\n", "\r\n").encode()))
    assert read_dataset(features, labels).Y.tolist() == [[1, 1], [0, 1], [0, 1]]
    with pytest.raises(DataError, match="line 2: a GAF line"):
        read_dataset(features, write_file("a.gaf", LABELS["a.gaf"].replace("\t", ",")))


def test_extreme_classification_feature_and_label_files(write_file):
    data = read_dataset(
        write_file("X.txt", "3 4\n0:1 3:2\n\n1:5\n"), write_file("Y.txt", "3 2\n0:1 1:1\n0:1\n\n")
    )
    assert data.X.toarray().tolist() == [[1, 0, 0, 2], [0] * 4, [0, 5, 0, 0]]
    assert data.Y.tolist() == [[1, 1], [1, 0], [0, 0]]


def test_unknown_rows_of_a_sparse_y_are_excluded(write_file, monkeypatch):
    rows = "".join(f"{i % 2},{'?' if i % 3 == 0 else 'ab'[i % 2]}\n" for i in range(90))
    monkeypatch.setattr("fastmll.readers.labels.matrix.MAX_DENSE_LABEL_ELEMENTS", 0)
    with pytest.warns(UserWarning, match="30 rows with unknown labels"):
        data = read_dataset(write_file("a.csv", "x,t\n" + rows), "t")
    model = fastmll.MultiLabelClassifier(
        (),
        n_members=1,
        learning_rate_init=0.1,
        weight_decay=0,
        early_stopping=False,
        random_state=0,
    )
    assert (data.Y.nnz, model.fit(data).predict_proba(data).max(axis=1).min() > 0.9) == (60, True)
    result = fastmll.cross_validate(model, data, cv=3)
    assert model.evaluate(data)["micro_f1"] == result.mean["micro_f1"] == 1
    assert result.predicted.sum() == 90
