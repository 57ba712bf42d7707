"""OBO and GAF files as their specifications define them."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastmll.readers import DataError

from .helpers import list_tags

DATA = "id,size,tags\na,1.5,X:2\nb,2.5,X:3\n"
TERMS = (
    "format-version: 1.4\n\n[Term]\nid: X:1\nalt_id: X:10\n\n[Term]\nid: X:3\n\n[Term]\nid: X:2\n"
)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("clauses", "is_parent"),
    [
        ("is_a: X:1!parent", True),
        ('is_a: X:1 {comment="a {b} ! c"} ! parent', True),
        ("is_a: X:10", True),
        ("relationship: BFO:0000050 X:1", True),
        ("relationship: R:7 X:1\n\n[Typedef]\nid: R:7\nname: part of", True),
        ("relationship: R:7 X:1\n\n[Typedef]\nid: R:7\nxref: BFO:0000050", True),
        ("\n[Term]\nid: X:2\nis_a: X:1", True),
        ("relationship: BFO:0000051 X:1\n\n[Typedef]\nid: BFO:0000051\nname: has part", False),
        ('relationship: part_of X:1 {gci_relation="part_of", gci_filler="T:9"}', False),
        ("! is_a: X:1", False),
    ],
)
def test_obo_clauses(read, tmp_path, clauses, is_parent):
    (tmp_path / "terms.obo").write_text(f"{TERMS}{clauses}\n")
    data = read("a.csv", DATA, hierarchy=tmp_path / "terms.obo")
    assert list_tags(data) == [["X:1"] * is_parent + ["X:2"], ["X:3"]]
    assert data.hierarchy == [[0, 1]] * is_parent


def test_an_undefined_parent_is_a_term_in_the_namespace_of_its_child(read, tmp_path):
    (tmp_path / "terms.obo").write_text(f"{TERMS}namespace: n\nis_a: Y:9 ! imported\n")
    with pytest.warns(UserWarning, match="1 parents are not defined.*Y:9"):
        data = read("a.csv", DATA, hierarchy=tmp_path / "terms.obo", namespace="n")
    assert list_tags(data) == [["X:2", "Y:9"], None]


@pytest.mark.parametrize(
    ("name", "content"), [("h.csv", "parent,child\nX_1,X_2\n"), ("h.obo", "[Term]\nid: X_2\n")]
)
def test_a_hierarchy_that_matches_no_label_is_rejected(read, tmp_path, name, content):
    (tmp_path / name).write_text(content)
    with pytest.raises(DataError, match=r"matches no label.*'X:2'.*'X_[12]'"):
        read("a.csv", DATA, hierarchy=tmp_path / name)


def test_the_evidence_code_nd_makes_one_aspect_unknown(read, tmp_path):
    (obo := tmp_path / "go.obo").write_text(
        "[Term]\nid: F\n[Term]\nid: F1\nis_a: F\n[Term]\nid: P\n[Term]\nid: P1\nis_a: P\n"
    )
    lines = [
        (1, "F1", "IDA"),
        (2, "F", "ND"),
        (3, "F", "ND"),
        (3, "P1", "IEA"),
        (4, "P", "ND"),
        (4, "P1", "IMP"),
    ]
    (gaf := tmp_path / "a.gaf").write_text(
        "".join(
            f"DB\tG{gene}\tS\t\t{term}\tREF\t{code}" + "\t" * 10 + "\n"
            for gene, term, code in lines
        )
    )
    features = "id,x\nG1,1\nG2,2\nG3,3\nG4,4\n"
    train = read("a.csv", features, gaf, hierarchy=obo)
    for data in train, read("a.csv", features, gaf, like=train):
        assert data.label_names == ["F", "F1", "P", "P1"]
        assert_array_equal(
            data.Y, [[1, 1, 0, 0], [np.nan] * 4, [np.nan, np.nan, 1, 1], [0, 0, 1, 1]]
        )
    assert list_tags(read("a.csv", features, gaf)) == [["F1"], None, ["P1"], ["P1"]]
