"""Files and data frames give one model."""

import json
from pathlib import Path

import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from fastmll import read_dataset
from fastmll.cli import main
from fastmll.readers import DataError

from ..helpers import run_python
from .helpers import FRAME, NAN, Y, fit_model, write_csv


@pytest.mark.parametrize("has_text", [False, True])
def test_a_model_trained_on_a_csv_accepts_its_frames(has_text):
    notes = {"note": [f"word{row % 9} and more" for row in range(200)]} if has_text else {}
    options = write_csv(FRAME.assign(**notes))
    dataset = read_dataset("a.csv", **options, text=list(notes), features="*")
    model = fit_model(dataset)
    names = ["shop", "amount", "created", "store", *notes, "paid"]
    assert (model.feature_names_in_.tolist(), model.n_features_in_) == (names, len(names))
    assert dataset.X.shape[1] == len(dataset.feature_names) == (6 if has_text else 13)
    expected = model.predict_proba(dataset)
    for X in (
        dataset.X,
        read_dataset("a.csv", like=model),
        pd.read_csv("a.csv").iloc[:, ::-1],
        pd.read_csv("a.csv", dtype=str, keep_default_na=False),
        pd.read_csv("a.csv", dtype_backend="pyarrow", engine="pyarrow"),
        pl.read_csv("a.csv"),
        pl.read_csv("a.csv", try_parse_dates=True),
        pd.DataFrame(dataset.X, columns=dataset.feature_names),
    ):
        assert_allclose(model.predict_proba(X), expected, atol=1e-6)


def test_a_category_that_pandas_read_as_nan_gives_a_warning():
    Path("a.csv").write_text("country,y,z\nNA,1,0\nUS,0,1\nNA,1,0\n")
    model = fit_model(dataset := read_dataset("a.csv", "y,z"))
    with pytest.warns(UserWarning, match="category 'NA'.*keep_default_na=False"):
        model.predict(pd.read_csv("a.csv"))
    scores = model.predict_proba(pd.read_csv("a.csv", keep_default_na=False))
    assert_array_equal(scores, model.predict_proba(dataset))


def test_a_numeric_model_accepts_truth_words_and_missing_markers():
    Path("a.csv").write_text("x,paid,y,z\n1,yes,1,0\n?,no,0,1\n3,no,1,0\n")
    model = fit_model(dataset := read_dataset("a.csv", "y,z"))
    assert model.model_.signature.encoder is None
    for frame in pd.read_csv("a.csv"), pl.read_csv("a.csv"):
        assert_array_equal(model.predict_proba(frame), model.predict_proba(dataset))


def test_parquet_gives_the_same_model_as_its_frame(model):
    FRAME.join(Y).to_parquet("a.parquet")
    file_model = fit_model(read_dataset("a.parquet", list(Y)))
    assert file_model.schema_.dates == {"created": "Europe/Paris"}
    for frame in pd.read_parquet("a.parquet"), pl.read_parquet("a.parquet"):
        assert_allclose(file_model.predict_proba(frame), model.predict_proba(FRAME), atol=1e-6)


def test_list_columns_of_the_training_file_are_expanded_in_frames():
    FRAME.assign(e=[[row / 9, 1.0] for row in range(200)]).join(Y).to_parquet("a.parquet")
    model = fit_model(dataset := read_dataset("a.parquet", list(Y)))
    for frame in pl.read_parquet("a.parquet"), pd.read_parquet("a.parquet"):
        assert_allclose(model.predict_proba(frame), model.predict_proba(dataset), atol=1e-6)
    with pytest.raises(ValueError, match="'e' must contain lists of 2 numbers"):
        model.predict(frame.assign(e=[[1.0, 2.0, 3.0]] * 200))


@pytest.mark.parametrize("path", ["a.csv", "a.jsonl", "a.parquet"])
def test_predict_command_reads_files_for_a_model_fitted_on_a_frame(model, path):
    model.save("model")
    FRAME.to_csv("a.csv", index=False)
    FRAME.to_json("a.jsonl", orient="records", lines=True, date_format="iso")
    FRAME.to_parquet("a.parquet")
    main(["predict", "model", path, "-o", "scores.csv"])
    assert_allclose(pd.read_csv("scores.csv")[list(Y)], model.predict_proba(FRAME), atol=1e-5)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (
            ["01/02/2024", "01/03/2024"],
            "line 2: '01/02/2024' .* not a date.*ISO 8601.*--categorical",
        ),
        (["2024-01-01", "2024-01-02", "soon"], "line 4: 'soon' in the column 'day' is not a date"),
    ],
)
def test_invalid_dates_in_a_file_are_rejected(cells, message):
    Path("a.csv").write_text("day,x,y\n" + "".join(f"{cell},1,1\n" for cell in cells))
    with pytest.raises(DataError, match=message):
        read_dataset("a.csv", "y")
    assert read_dataset("a.csv", "y", categorical="day").X.shape[1] == len(cells) + 1


def test_a_dataset_with_another_zone_is_rejected():
    for name, offset in ("a.csv", "+01:00"), ("b.csv", "+09:00"):
        Path(name).write_text(f"t,y,z\n2024-01-01T10:00{offset},1,0\n2024-01-02,0,1\n")
    with pytest.raises(ValueError, match="like=model"):
        fit_model(read_dataset("a.csv", "y,z")).predict(read_dataset("b.csv", "y,z"))


def test_a_file_may_have_many_codes_but_not_many_phrases():
    words = [
        "".join(chr(97 + index // 26**power % 26) for power in range(3)) for index in range(2000)
    ]
    Path("a.csv").write_text("c,d,y\n" + "".join(f"P-{w},red {w},1\n" for w in words * 3))
    X = read_dataset("a.csv", "y", ignore="d").X
    assert (X.shape, X.nnz) == ((6000, 2000), 6000)
    with pytest.raises(DataError, match="'d' has 2,000 distinct values"):
        read_dataset("a.csv", "y")


def test_sparse_arff_with_categories_and_dates_needs_neither_pyarrow_nor_pandas():
    attributes = "y {0,1}", "z {0,1}", "c {u,v}", "x real", "t date yyyy-MM-dd"
    header = "@relation 'r: -C 2'\n" + "".join(f"@attribute {text}\n" for text in attributes)
    Path("a.arff").write_text(header + "@data\n{0 1,2 v,3 2.5,4 1970-01-03}\n{1 1,2 ?}\n")
    dataset = read_dataset("a.arff")
    assert sparse.issparse(dataset.X)
    expected = [[0, 1, 2.5, 2 * 86_400_000, 1, 3, 5, 0], [NAN, NAN, 0, 0, 1, 1, 3, 0]]
    assert_array_equal(dataset.X.toarray(), expected)
    assert read_dataset("a.arff", numeric="t").X.toarray()[:, -1].tolist() == [2 * 86_400_000, 0]
    fit_model(dataset).save("model")
    code = """
        import sys; from fastmll.cli import main
        main(["predict", "model", "a.arff"])
        assert not {"pyarrow", "pandas", "narwhals"} & set(sys.modules)
    """
    run_python(code)


def test_inspect_counts_original_columns(capsys):
    write_csv(FRAME)
    main(["inspect", "a.csv", "--labels", "web,weekend", "--categorical", "store", "--json"])
    summary = json.loads(capsys.readouterr().out)
    assert (summary["features"], summary["date_columns"]) == (6, ["created"])
    assert summary["features_with_gaps"] == ["shop", "amount", "created", "store"]
    assert summary["missing_values"] == FRAME.drop(columns="wait").isna().sum().sum()
