"""The ARFF and svmlight readers, and each command against a pandas and scikit-learn script."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import datasets
from sklearn.preprocessing import MultiLabelBinarizer

import fastmll
from fastmll.data.matrices import to_dense

from . import data
from .timing import run_python


def make_dataset_check(X, Y):
    """Of a dataset, or a pair of tables. Tags come in any order, and only if some row has them."""

    def columns(labels):
        return sorted(
            np.flatnonzero(column).tolist() for column in to_dense(labels).T if column.any()
        )

    def verify(result):
        table, labels = (result.X, result.Y) if isinstance(result, fastmll.Dataset) else result
        assert abs(table - X).max() < 1e-6
        assert columns(labels) == columns(Y)

    return verify


def write_arff(path, X, Y):
    lines = [
        f"@relation 'made: -C -{Y.shape[1]}'",
        *(f"@attribute x{j} numeric" for j in range(X.shape[1])),
    ]
    lines += [*(f"@attribute y{j} {{0,1}}" for j in range(Y.shape[1])), "@data"]
    if sparse.issparse(X):
        table = sparse.hstack([X, Y], "csr")
        lines += [
            "{" + ",".join(f"{j} 1" for j in row) + "}"
            for row in np.split(table.indices, table.indptr[1:-1])
        ]
    else:
        lines += [
            ",".join([*(f"{value:.6f}" for value in x), *map(str, y)])
            for x, y in zip(X.tolist(), Y.tolist(), strict=True)
        ]
    path.write_text("\n".join(lines))


@pytest.mark.parametrize("storage", ["dense", "sparse"])
@pytest.mark.parametrize("kind", ["ARFF", "svmlight"])
def test_read_rows(compare_timings, kind, storage, tmp_path):
    X, Y = (
        data.make_dense_data(10_000, 100, 14)
        if storage == "dense"
        else data.make_bag_of_words(20_000, 2000, 100)
    )
    path = tmp_path / f"data.{kind.lower()}"
    if kind == "ARFF":
        write_arff(path, X, Y)
    else:
        datasets.dump_svmlight_file(X, Y, str(path), multilabel=True)

    def theirs():
        if kind == "svmlight":
            table, tags = datasets.load_svmlight_file(path, multilabel=True)
            return table, MultiLabelBinarizer(sparse_output=True).fit_transform(tags)
        arff = pytest.importorskip("arff")
        with path.open() as file:
            records = arff.load(file, True, arff.DENSE if storage == "dense" else arff.COO)["data"]
        table = (
            np.array(records) if storage == "dense" else sparse.csr_array((records[0], records[1:]))
        )
        return table[:, : X.shape[1]], table[:, X.shape[1] :]

    title = f"{storage} {kind}, {X.shape[0]:,} × {X.shape[1] + Y.shape[1]:,}"
    peer_name = "liac-arff" if kind == "ARFF" else "scikit-learn"
    compare_timings(
        "reading ARFF and svmlight",
        title,
        peer_name,
        lambda: fastmll.read_dataset(path),
        theirs,
        make_dataset_check(X, Y),
    )


def as_frame(X, Y):
    return pd.DataFrame(X).add_prefix("x").join(pd.DataFrame(Y).add_prefix("y"))


NETWORK = (
    "hidden_layer_sizes=100 batch_size=200 max_iter=10 learning_rate_init=0.005 n_members=1 "
    "early_stopping=False dropout=0 average_weights=False scale=standard threshold=0.5"
)


@pytest.fixture(scope="module", params=["small", "large"])
def working_directory(request, tmp_path_factory):
    """A CSV file, each side's model of it, and a function that runs each side's commands."""
    directory = tmp_path_factory.mktemp("commands")
    X, Y = data.make_dense_data(*((1000, 30, 6) if request.param == "small" else (50_000, 100, 40)))
    as_frame(X, Y).to_csv(table := directory / "data.csv", index=False)
    network = [part for setting in NETWORK.split() for part in ("-p", setting)]
    lines = {
        "inspect": [table, "--labels", "y*"],
        "train": [table, "--labels", "y*", "-o", directory / "ours", *network],
        "cv": [table, "--labels", "y*", "--folds", 5, *network],
        "predict": [directory / "ours", table],
        "evaluate": [directory / "ours", table],
    }

    def ours(command):
        return run_python(
            "-m", "fastmll", command, *lines[command], *["--json"] * (command != "predict")
        )

    def theirs(command):
        return run_python(
            Path(__file__).parent / "peers" / "script.py", command, table, directory / "theirs"
        )

    ours("train"), theirs("train")
    return Y, X.shape[1], ours, theirs


@pytest.mark.parametrize("command", ["inspect", "train", "predict", "evaluate", "cv"])
def test_command(compare_timings, command, working_directory, request):
    Y, features, ours, theirs = working_directory
    side = ours if request.node.callspec.params["compare_timings"] == "fastmll" else theirs

    def loss(output):
        return json.loads(output).get("mean", json.loads(output))["ranking_loss"]

    def verify(output):
        if command == "inspect":
            assert json.loads(output)["rows"] == len(Y)
        elif command == "predict":
            scores = pd.read_csv(io.StringIO(output)).iloc[:, -Y.shape[1] :]
            assert abs(fastmll.metrics.ranking_loss(Y, scores) - loss(side("evaluate"))) < 1e-5
        else:
            scoring = "evaluate" if command == "train" else command
            best = min(loss(each(scoring)) for each in (ours, theirs))
            assert loss(side(scoring) if command == "train" else output) < 1.5 * best + 0.001

    title = f"`fastmll {command}`, {len(Y):,} × {features + Y.shape[1]}"
    compare_timings(
        f"commands on {len(Y):,} rows",
        title,
        "baseline script",
        lambda: ours(command),
        lambda: theirs(command),
        verify,
    )
