"""Annotations that propagate through an ontology or a parent-child table."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.metrics import roc_auc_score

import fastmll
from fastmll import metrics, read_dataset
from fastmll.cli import main
from fastmll.data.hierarchy import propagate_labels
from fastmll.readers import DataError

from .helpers import FEATURES, format_gaf, list_tag_sets

OBO = """format-version: 1.2
default-namespace: molecular_function

[Term]
id: GO:1
[Term]
id: GO:2
def: "With no list of references."
alt_id: GO:20
is_a: GO:1 ! the root

[Term]
id: GO:3
relationship: part_of GO:2
relationship: has_part GO:4
relationship: regulates GO:4

[Term]
id: GO:4
is_a: GO:1 {source="x"}

[Term]
id: GO:5
is_obsolete: true
replaced_by: GO:4

[Term]
id: GO:6
is_obsolete: true

[Term]
id: GO:7
namespace: cellular_component

[Typedef]
id: part_of
"""


def test_annotations_propagate_through_is_a_and_part_of(write_file):
    lines = [("g1", "", "GO:3"), ("g2", "", "GO:20"), ("g2", "", "GO:5"), ("g3", "", "GO:7")]
    lines += [("g3", "", "GO:6"), ("g3", "", "GO:99")]
    files = write_file("x.csv", FEATURES), write_file("a.gaf", format_gaf(*lines))
    with pytest.warns(UserWarning, match="obsolete .*: GO:6|not in the ontology: GO:99"):
        full, by_namespace, by_count = (
            read_dataset(*files, hierarchy=write_file("go.obo", OBO), **options)
            for options in ({}, {"namespace": "MF"}, {"min_count": 2})
        )
    assert list_tag_sets(full) == [{"GO:1", "GO:2", "GO:3"}, {"GO:1", "GO:2", "GO:4"}, {"GO:7"}]
    assert (by_namespace.label_names, by_namespace.hierarchy) == (
        ["GO:1", "GO:2", "GO:3", "GO:4"],
        [[0, 1], [0, 3], [1, 2]],
    )
    assert np.isnan(by_namespace.Y[2]).all()
    assert (by_count.label_names, by_count.Y.tolist()) == (
        ["GO:1", "GO:2"],
        [[1, 1], [1, 1], [0, 0]],
    )
    with pytest.raises(DataError, match="unknown namespace 'BP'"):
        read_dataset(*files, hierarchy="go.obo", namespace="BP")


def test_a_saved_model_applies_its_ontology_to_test_files(write_file):
    train = write_file("a.csv", "x,go\n1,GO:2\n2,GO:20\n3,GO:3\n4,GO:4\n")
    data = read_dataset(train, "go", hierarchy=write_file("go.obo", OBO), min_count=2)
    fastmll.BPMLLClassifier(max_iter=1).fit(data).save("model")
    with pytest.warns(UserWarning, match="not among the labels: GO:3"):
        test = read_dataset(
            write_file("b.csv", "x,go\n1,GO:3\n2,GO:7\n"), like=fastmll.load_model("model")
        )
    assert test.Y.tolist() == [[1, 1], [0, 0]]


@pytest.mark.parametrize(
    "table",
    [
        "parent,child\nfood,baking\nbaking,bread\n",
        "Child\tParent\nbread\tbaking\nbaking\tfood\n",
        "food;baking\nbaking;bread\n",
    ],
)
def test_parent_child_table(write_file, table):
    data = read_dataset(
        write_file("a.csv", "x,bread,tea\n1,1,0\n2,0,1\n"), -2, hierarchy=write_file("h.csv", table)
    )
    for dataset in data, read_dataset("a.csv", like=data):
        assert list_tag_sets(dataset) == [{"food", "baking", "bread"}, {"tea"}]
    X, tags = np.eye(4), [["bread"], ["food"], ["tea"], ["bread"]]
    model = fastmll.BPMLLClassifier(hierarchy="h.csv", max_iter=1).fit(X, tags)
    assert model.model_.stages["hierarchy"].edges.tolist() == [[1, 0]]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("term,is_a\nb,a\nc,a\n", "cannot infer the parent column"),
        ("parent,child\na,b\nb,a\n", "cycle"),
    ],
)
def test_ambiguous_or_cyclic_hierarchies_are_rejected(write_file, table, message):
    with pytest.raises(DataError, match=message):
        read_dataset(
            write_file("a.csv", "x,t\n1,a\n2,b\n"), "t", hierarchy=write_file("h.csv", table)
        )


@given(st.integers(0, 2**32 - 1), st.integers(1, 12))
def test_propagation_takes_the_maximum_over_descendants(seed, count):
    random = np.random.default_rng(seed)
    edges = np.argwhere(np.triu(random.random((count, count)) < 0.3, 1))
    Y = random.choice(np.float32([0, 0, 0, 0.25, 0.5, 1, np.nan]), (5, count))
    expected = Y.copy()
    for parent, child in edges[np.argsort(-edges[:, 1])]:
        is_true = expected[:, child] > 0
        expected[is_true, parent] = np.fmax(expected[is_true, parent], expected[is_true, child])
    assert_array_equal(propagate_labels(sparse.csr_array(Y), edges).toarray(), expected)


def test_leaf_only_labels_are_propagated_in_training():
    X = np.random.default_rng(0).normal(size=(600, 5))
    Y = np.c_[np.zeros(600), X[:, 0] > 0.5, X[:, 1] > 0]
    model = fastmll.MultiLabelClassifier(hierarchy=[(0, 1)], n_members=2, random_state=0).fit(X, Y)
    assert roc_auc_score(Y[:, 1], model.predict_proba(X)[:, 1]) > 0.98
    assert model.predict(X)[Y[:, 1] == 1, :2].mean() > 0.9
    assert model.evaluate(X, Y)["hamming_loss"] < 0.05
    assert fastmll.cross_validate(model, X, Y, cv=2).mean["hamming_loss"] < 0.06


def compute_cafaeval_f_max(obo, directory, truth):
    from cafaeval.evaluation import cafa_eval

    return cafa_eval(str(obo), str(directory), str(truth), th_step=0.001)[1]["f"]["f"].max()


@pytest.mark.filterwarnings("ignore")
def test_f_max_matches_cafaeval(public_data, write_file, tmp_path, capsys):
    obo, truth = (
        public_data / "ontology" / n for n in ("IDPO_disorder_function.obo", "ground_truth.tsv")
    )
    predictions = pd.read_csv(public_data / "ontology" / "pred_1.tsv", sep="\t", header=None).pivot(
        index=0, columns=1, values=2
    )
    ids = sorted({line.split()[0] for line in truth.read_text().splitlines()})
    predictions.reindex(ids).fillna(0).rename_axis("id").to_csv("x.csv")
    (tmp_path / "predictions").mkdir()
    write_file("predictions/p.tsv", (public_data / "ontology" / "pred_1.tsv").read_bytes())
    data = read_dataset("x.csv", truth, hierarchy=obo)
    terms = data.schema.ontology.terms
    scores, Y = (
        pd.DataFrame(cells, columns=names).reindex(columns=terms, fill_value=0).to_numpy()
        for cells, names in [(data.X, data.feature_names), (data.Y, data.label_names)]
    )
    scores = propagate_labels(sparse.csr_array(scores), data.schema.ontology.edges).toarray()
    assert_allclose(
        metrics.f_max(Y, scores), compute_cafaeval_f_max(obo, "predictions", truth), atol=1e-6
    )

    (tmp_path / "ours").mkdir()
    main(["train", "x.csv", "--labels", str(truth), "--hierarchy", str(obo), "-o", "model"])
    main(["predict", "model", "x.csv", "--cafa", "-o", "ours/p.tsv"])
    capsys.readouterr()
    main(["evaluate", "model", "x.csv", "--labels", str(truth), "--json"])
    f_max = json.loads(capsys.readouterr().out)["f_max"]
    assert_allclose(f_max, compute_cafaeval_f_max(obo, "ours", truth), atol=0.002)


@pytest.mark.filterwarnings("ignore")
def test_public_annotations(public_data, write_file):
    directory = public_data / "ontology"
    lines = [
        line.split("\t") for line in (directory / "truncated-pombase.gaf").read_text().splitlines()
    ]
    pairs = {(line[1], line[4]) for line in lines if not line[0].startswith("!")}
    features = write_file("x.csv", "id,x\n" + "".join(f"{id},1\n" for id in sorted(dict(pairs))))
    data = read_dataset(features, directory / "truncated-pombase.gaf")
    assert {
        (id, t) for id, tags in zip(data.ids, list_tag_sets(data), strict=True) for t in tags
    } == pairs
    features = write_file("x.csv", "id,x\nAT1G06620,1\nAT5G08160,2\n")
    options = {"hierarchy": directory / "goslim_generic.obo", "namespace": "molecular_function"}
    data = read_dataset(features, directory / "slim_association.xz", **options)
    assert list_tag_sets(data)[0] == {"GO:0016491", "GO:0003674"}
