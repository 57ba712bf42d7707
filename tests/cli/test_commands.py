import csv
import io
import os
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import sparse

import fastmll
from fastmll import metrics
from fastmll.cli import main
from fastmll.experiments import make_random_folds

from ..helpers import (
    make_bag_of_words,
    make_multilabel_data,
    make_single_network,
    run_python,
)

LABEL_NAMES = ["=1+1", "[bold]b", "$c_$"]


@pytest.fixture
def run_cli(run_cli):
    """With data.csv in the working directory."""
    X, Y = make_multilabel_data(80, 4, 3)
    frame = pd.DataFrame(X, columns=list("wxyz")).assign(tags=[LABEL_NAMES[y.argmax()] for y in Y])
    frame.set_axis([f"@row{i}" for i in range(80)]).rename_axis("id").to_csv("data.csv")
    return run_cli


@pytest.mark.parametrize("model_name", ["multilabel", "bpmll", "softmax", "rbf"])
def test_train_predict_evaluate_cv(run_cli, model_name):
    summary = run_cli(
        f"train data.csv --labels tags -m {model_name} -p max_iter=30 -o model --plot curves.png --json"
    )
    assert (summary["rows"], summary["labels"]) == (80, 3)
    model = fastmll.load_model("model")
    data = fastmll.read_dataset("data.csv", like=model)
    scores = getattr(model, "predict_proba", model.decision_function)(data)
    records = run_cli("predict model data.csv --json")
    assert [record["id"] for record in records] == data.ids.tolist()
    assert_allclose(
        [[record["scores"][name] for name in data.label_names] for record in records],
        scores,
        rtol=1e-6,
    )
    metric_values = run_cli("evaluate model data.csv --json --per-label --plot labels.svg")
    assert (
        metric_values["per_label"]["=1+1"]["support"]
        == data.Y[:, data.label_names.index("=1+1")].sum()
    )
    metric = "log_loss" if model_name == "softmax" else "ranking_loss"
    assert metric_values[metric] == pytest.approx(getattr(metrics, metric)(data.Y, scores))
    result = run_cli(
        f"cv data.csv --labels tags -m {model_name} --folds 3 --json --plot cv.png -o out.csv --top 2"
    )
    assert result["mean"][metric] == pytest.approx(np.mean(result["folds"][metric]))
    assert list(pd.read_csv("out.csv")) == [
        "id",
        "fold",
        "predicted",
        "label_1",
        "score_1",
        "label_2",
        "score_2",
    ]
    assert Path("curves.png").read_bytes().startswith(b"\x89PNG")


def test_names_are_not_interpreted_as_formulas_or_markup(run_cli):
    run_cli("train data.csv --labels tags -m bpmll -o model")
    for options in "", "--top 3":
        cells = [
            cell
            for row in csv.reader(io.StringIO(run_cli(f"predict model data.csv {options}")))
            for cell in row
        ]
        assert {"'=1+1", "'@row0"} <= set(cells)
        assert not any(cell.startswith(("=", "@")) for cell in cells)
    assert "[bold]b" in run_cli("evaluate model data.csv --per-label")


def test_a_model_trained_in_python_predicts_a_file_without_labels(run_cli):
    frame = pd.read_csv("data.csv")
    model = fastmll.SoftmaxClassifier(random_state=0).fit(frame[list("wxyz")], frame["tags"])
    model.save("model")
    frame[["z", "y", "x", "w"]].to_csv("new.csv", index=False)
    predicted = [record["predicted"][0] for record in run_cli("predict model new.csv --json")]
    assert predicted == model.predict(frame[list("wxyz")]).tolist()
    assert "has no labels" in run_cli("evaluate model new.csv", 1)


def test_evaluate_counts_an_unseen_class_as_an_error(run_cli):
    run_cli("train data.csv --labels tags -m softmax -o model")
    frame = pd.read_csv("data.csv")
    pd.concat([frame, frame.assign(tags="new")]).to_csv("more.csv", index=False)
    accuracy, accuracy_with_unseen = (
        run_cli(f"evaluate model {name}.csv --json")["accuracy"] for name in ("data", "more")
    )
    assert accuracy_with_unseen == accuracy / 2 > 0


def test_inspect(run_cli):
    Path("a.csv").write_text("x,y,tags\n1,,a;b\n0,0,\n2,3,a\n")
    summary = run_cli("inspect a.csv --labels tags --json")
    assert (
        summary["labels_per_row"]
        == summary["missing_values"]
        == summary["rows_without_labels"]
        == summary["rows_without_features"]
        == 1
    )
    assert summary["rare_labels"] == ["a", "b"]
    assert "a (2), b (1)" in run_cli("inspect a.csv --labels tags")


@pytest.mark.parametrize(
    ("command_line", "exit_code", "message"),
    [
        ("train data.csv --labels topic -o model", 1, "Available columns"),
        ("train nothing.csv -o model", 2, "does not exist"),
        ("train data.csv --labels tags -o data.csv", 2, "would overwrite data"),
        ("train data.csv --labels tags -o missing/model", 2, "cannot write"),
        ("train data.csv --labels tags -o model -p size=3", 2, "hidden_layer_sizes"),
        ("train data.csv --labels tags -o model -p dropout=2", 2, "dropout must be"),
        ("cv data.csv --labels tags --folds 100", 1, "100 folds from 80 rows"),
        ("predict data.csv data.csv", 1, "not a fastmll model"),
    ],
)
def test_errors_are_one_line(run_cli, command_line, exit_code, message):
    *summary, error = run_cli(command_line, exit_code).splitlines()
    assert error.startswith("error: ")
    assert not summary or summary[0] == "data.csv: 80 rows"
    assert message in error
    assert not Path("model").exists()


def test_ctrl_c_exits_with_130_and_writes_no_model(run_cli, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("fastmll.scorers.network.training.trainer.check_cancelled", interrupt)
    assert "interrupted" in run_cli("train data.csv --labels tags -o model", 130)
    assert not Path("model").exists()


def test_help_and_predict_do_not_import_slow_libraries(run_cli):
    run_cli("train data.csv --labels tags -m bpmll -o model")
    code = "import sys; from fastmll.cli import main; main(sys.argv[2:]); assert sys.argv[1] not in sys.modules"
    assert "reproduce" in run_python(code, "numpy", "--help").stdout
    assert run_python(code, "sklearn", "predict", "model", "data.csv").stdout.startswith(
        "id,predicted"
    )


def test_reproduce(run_cli, monkeypatch):
    monkeypatch.setattr("fastmll.experiments.EPOCHS", 3)
    monkeypatch.setattr("fastmll.experiments.HIDDEN_PERCENTAGES", (20, 40))
    results = run_cli("reproduce --json --plot curves.png")
    assert results["BP-MLL, 20% hidden"]["ranking_loss"]["mean"] == pytest.approx(0.171, abs=0.005)
    assert Path("curves.png").stat().st_size > 10_000
    folds = make_random_folds(fastmll.datasets.load_yeast(), 0)[:2]
    small_folds = [(train[:300], test) for train, test in folds]
    monkeypatch.setattr("fastmll.experiments.make_random_folds", lambda *_: small_folds)
    lines = run_cli("reproduce --extensions").splitlines()
    assert "0.206 ± 0.011" in lines[3]
    assert len(lines) == 13


@pytest.fixture
def saved_figures(monkeypatch):
    figures = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: figures.append(figure))
    return figures


@pytest.mark.parametrize("restores_best", [False, True])
def test_learning_curve_marks_the_kept_epoch(run_cli, saved_figures, restores_best):
    run_cli(
        f"train data.csv --labels tags -p restore_best_weights={restores_best} -o m --plot a.png"
    )
    members = fastmll.load_model("m").members_
    assert any(member.best_epoch < len(member.losses) for member in members)
    for line, member in zip(saved_figures[0].axes[-1].lines, members, strict=True):
        expected = member.best_epoch if restores_best else len(member.losses)
        assert line.get_xdata()[line.get_markevery()].tolist() == [expected]


def test_reliability_title_states_that_it_covers_only_the_top_labels(run_cli, saved_figures):
    for name, matrix in zip("XY", make_bag_of_words(200, 9000), strict=True):
        sparse.save_npz(f"{name}.npz", matrix)
    run_cli("train X.npz --labels Y.npz -o model")
    run_cli("evaluate model X.npz --labels Y.npz --reliability a.png")
    run_cli("cv X.npz --labels Y.npz --folds 2 --reliability a.png")
    for figure, k in zip(saved_figures, (10, 20), strict=True):
        assert f"each row's top {k} labels" in figure.get_suptitle()


def test_cafa_output_has_each_targets_top_1500_terms_in_order(run_cli):
    X, Y = make_multilabel_data(20, 4, 1600)
    model = make_single_network(max_iter=1).fit(X, Y)
    model.save("model")
    np.save("X.npy", X[:2])
    lines = pd.read_csv(io.StringIO(run_cli("predict model X.npy --cafa")), sep="\t", header=None)
    expected = np.argsort(-model.predict_proba(X[:2]), stable=True)[:, :1500]
    assert lines[1].tolist() == expected.ravel().tolist()


def test_softmax_trains_on_two_classes_from_a_pipe(run_cli):
    reader, writer = os.pipe()
    os.write(writer, "".join(["x,y\n", *(f"{i},{i % 2}\n" for i in range(20))]).encode())
    os.close(writer)
    run_cli(f"train /dev/fd/{reader} --labels y -m softmax -p max_iter=1 -o model")
    os.close(reader)
    assert fastmll.load_model("model").classes_.tolist() == ["0", "1"]


def test_audit_lists_wrong_and_missing_tags(run_cli):
    names = ["bread", "tea", "rice"]
    texts = [f"{names[row % 3]} {row}" for row in range(300)]
    tags = [[names[row % 3]] for row in range(300)]
    tags[7], tags[9] = [], ["bread", "rice"]
    frame = pd.DataFrame({"id": [f"={row}" for row in range(300)], "text": texts, "tags": tags})
    frame.to_json("a.jsonl", orient="records", lines=True)
    records = run_cli("audit a.jsonl --folds 3 --top 2 --json")
    assert sorted((r["id"], r["label"], r["issue"], r["text"]) for r in records) == [
        ("=7", "tea", "missing", texts[7]),
        ("=9", "rice", "wrong", texts[9]),
    ]
    run_cli("audit a.jsonl --folds 3 -o issues.csv")
    assert set(pd.read_csv("issues.csv")["id"][:2]) == {"'=7", "'=9"}
    assert "possible issues" in run_cli("audit data.csv --labels tags --folds 2 -p max_iter=3")
    assert "probabilistic" in run_cli("audit a.jsonl -m bpmll", 2)


@pytest.mark.parametrize(
    ("command", "exit_code", "message"),
    [
        ("train data.csv data.csv -o model", 2, "quote their pattern"),
        ("train data.csv -o model -p topk=2", 2, "no parameter 'topk'"),
        ("train data.csv -o model -p max_iter", 2, "expects NAME=VALUE"),
        ("cv data.csv --folds 81", 1, "from 80 rows. Request fewer with cv=... (--folds)"),
        ("train texts.csv -o model --text-encoder ./potion", 1, "No such file or directory"),
    ],
)
def test_a_mistake_is_explained(run_cli, command, exit_code, message):
    Path("texts.csv").write_text("text,tags\n" + "rye bread,bake\ngreen tea,drink\n" * 20)
    assert message in run_cli(command, exit_code)


def test_a_warning_of_every_fold_is_printed_once(run_cli, capsys):
    with warnings.catch_warnings(action="always"):
        main(["cv", "data.csv", "-m", "bpmll", "-p", "top_k=2", "--folds", "3"])
    assert capsys.readouterr().err.count("top_k has no effect") == 1
