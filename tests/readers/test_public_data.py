import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.datasets import load_svmlight_file

from fastmll import read_dataset
from fastmll.data.matrices import to_dense
from fastmll.readers import DataError

SHAPES = {
    "yeast": (2417, 103, 14),
    "scene": (2407, 294, 6),
    "emotions": (593, 72, 6),
    "birds": (645, 260, 19),
    "genbase": (662, 1186 - 1, 27),  # less its ID
    "enron": (1702, 1001, 53),
    "medical": (978, 1449, 45),
    "bibtex": (7395, 1836, 159),
    "delicious": (16105, 500, 983),
    "tmc2007-500": (28596, 500, 22),
    "imdb": (120919, 1001, 28),
    "cellcycle_FUN": (3757, 77, 499),
    "cellcycle_GO": (3751, 77, 4125),
}


@pytest.mark.parametrize("name", SHAPES)
def test_shapes(public_data, name):
    files = sorted((public_data / name).glob("*[-.]*.arff")) or list(
        (public_data / name).glob("*.bz2")
    )
    first = read_dataset(files[0])
    parts = [first, *(read_dataset(path, like=first) for path in files[1:])]
    assert (
        sum(part.X.shape[0] for part in parts),
        len(first.schema.features),
        first.Y.shape[1],
    ) == SHAPES[name]
    assert (first.ids is not None) == (name == "genbase")
    for parent, child in first.hierarchy:
        assert (first.Y[:, parent] >= first.Y[:, child]).all()


def test_yeast_is_identical_in_all_four_formats(public_data, yeast):
    directory = public_data / "yeast"
    train = read_dataset(directory / "yeast_train.txt")
    test = read_dataset(directory / "yeast_test.txt", like=train)
    tables = [np.block([[test.X, test.Y], [train.X, train.Y]])]
    for data in (
        yeast,
        read_dataset(directory / "yeast.csv", "Class*"),
        *map(read_dataset, [directory / "yeast.arff", directory / "Yeast.arff.bz2"]),
    ):
        assert data.label_names == [f"Class{i + 1}" for i in range(14)]
        tables.append(np.c_[data.X, data.Y])
    for table in tables:
        assert_array_equal(np.unique(table, axis=0), np.unique(tables[0], axis=0))


@pytest.mark.parametrize(
    ("name", "labels", "outcome"),
    [
        ("arff/FilterTest.arff", "NominalAtt1", (21, 3)),
        ("arff/InstancesTest.arff", "NominalAtt1", (21, 2)),
        ("arff/airline.arff", None, "cannot infer the label columns"),
        ("arff/labor.arff", "class", (57, 2)),
        ("arff/missing.arff", None, "cannot infer the label columns"),
        ("arff/nodata.arff", "class", "line 9: no rows after '@data'"),
        ("arff/quoted_nominal.arff", "smoker", (6, 1)),
        ("arff/quoted_nominal_spaces.arff", "smoker", (6, 1)),
        ("arff/test3.arff", None, "line 3: .* 'crap'"),
        ("arff/test9.arff", None, "line 3: .* 'RELATIONAL'"),
        ("arff/weather.numeric.arff", "play", (14, 1)),
        ("meka/Music-test.arff", None, (101, 6)),
        ("meka/example.arff", -7, (65, 7)),
        ("meka/meka.arff", None, (14, 3)),
        ("meka/solar_flare.arff", None, "line 64: 2 in the column 'c-class' is not a label"),
        ("mulan/hierarchical-test.arff", None, (800, 364)),
        ("mulan/sparseDataSet-train.arff", None, (154, 6)),
        ("mulan/sparseDataSet-test.arff", None, (61, 6)),
        ("svmlight/heart_scale", None, (270, 2)),
        ("svmlight/svmlight_multilabel.txt", None, (4, 3)),
    ],
)
def test_sample_files_from_other_libraries(public_data, name, labels, outcome):
    path = public_data / "formats" / name
    if isinstance(outcome, str):
        with pytest.raises(DataError, match=outcome):
            read_dataset(path, labels)
        return
    data = read_dataset(path, labels)
    assert data.Y.shape == outcome
    if name.startswith("svmlight"):
        assert_array_equal(to_dense(data.X), load_svmlight_file(path, multilabel=True)[0].toarray())


def test_duplicate_attribute_names_are_made_unique(public_data):
    (path,) = (public_data / "gasch1_FUN").glob("*.arff*")
    data = read_dataset(path)
    assert len(set(data.feature_names)) == data.X.shape[1] == 173
