"""Categorical columns."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import fastmll
from fastmll import read_dataset
from fastmll.data.encoding.fitting import fit_encoder
from fastmll.data.encoding.frame import FrameTable

from ..helpers import assert_peak_memory
from .helpers import FRAME, LIBRARIES, NAN, Y, encode_column, fit_model, infer_schema


def test_integer_categories_are_as_accurate_as_strings():
    rng = np.random.default_rng(0)
    stores = rng.integers(60, size=1500)
    y = np.c_[stores % 2 == 0, stores % 3 == 0]
    X = pd.DataFrame({"noise": rng.normal(size=1500), "store": pd.Categorical(stores)})
    model = fastmll.MultiLabelClassifier(random_state=0).fit(X[:1000], y[:1000])
    assert model.evaluate(X[1000:], y[1000:])["roc_auc"] > 0.99


@given(
    st.lists(st.none() | st.integers(0, 150), min_size=1, max_size=30), st.sampled_from([5, 120])
)
@pytest.mark.filterwarnings("ignore:No value in the column")
def test_one_hot_blocks_match_pandas(values, category_count):
    categories = sorted(range(category_count), key=str)
    test = pd.Series(values, dtype="Int64")
    expected = np.array([[value == category for category in categories] for value in values], float)
    expected[test.isna()] = NAN if category_count <= 100 else 0
    for column in test, test.astype(float), test.astype("str"), test.astype("category"):
        assert_array_equal(encode_column(pd.Categorical(categories), column), expected)


@pytest.mark.parametrize(
    ("categories", "test", "expected"),
    [
        (["007", "1.50", "x"], [1.5, 7.0, 8.0], [1, 0, None]),
        (["007", "1.10", "x"], ["7", "1.1", " X"], [None, None, 2]),
        ([7, 8], ["007", "8.0", "x"], [0, 1, None]),
        ([0.1, 0.2], np.float32([0.2, 0.1]), [1, 0]),
        ([2**60, 2**60 + 1], [2**60 + 1, 2**60 + 2], [1, None]),
        (["no", "yes"], [True, False], [1, 0]),
        ([False, True], ["yes", "FALSE"], [1, 0]),
        (["F", "M"], [0, 1], [None, None]),
        (["NA", "US"], ["NA"], [0]),
    ],
)
def test_categories_match_across_types(categories, test, expected):
    features = encode_column(pd.Categorical(categories), test)
    assert [row.argmax() if row.any() else None for row in features] == expected


def test_a_number_that_matches_two_categories_is_rejected():
    with pytest.raises(ValueError, match=r"row 1.*\['01', '1'\].*as strings"):
        encode_column(pd.Categorical(["01", "1", "2"]), [2, 1])


@pytest.mark.parametrize(
    ("template", "repeats", "expected"),
    [
        ("SKU-{}", 3, "categorical"),
        ("AB{} 2CD", 3, "categorical"),
        ("{:05}", 3, "categorical"),
        ("{}", 3, "numeric"),
        ("SKU-{}", 1, "text"),
        ("the item number {}", 3, "text"),
    ],
)
def test_type_of_a_string_column_with_many_values(template, repeats, expected):
    schema = infer_schema([template.format(index) for index in range(3000)] * repeats)
    assert (
        "categorical" if schema.categories else "text" if schema.text else "numeric"
    ) == expected


@pytest.mark.parametrize("library", LIBRARIES)
def test_100_000_categories_take_little_memory_for_one_row(library):
    levels = [f"c{index}" for index in range(100_000)]
    frame = LIBRARIES[library](pd.DataFrame({"c": pd.Categorical(levels), "x": 1.0}))
    frame = frame.cast({"c": pl.Enum(levels)}) if library == "polars" else frame
    _, encoder, features = fit_encoder(frame)
    assert (features.X.shape, features.X.nnz) == ((100_000, 100_001), 200_000)
    row = frame[5:6]
    assert encoder.transform(FrameTable(row)).X.indices[0] == sorted(levels).index("c5")
    with assert_peak_memory(len(levels)):  # so no level but the row's became a Python string
        encoder.transform(FrameTable(row))


def test_unused_levels_are_not_categories_and_the_limit_is_enforced(monkeypatch):
    monkeypatch.setattr("fastmll.data.encoding.categorical.MAX_CATEGORIES", 3)
    assert infer_schema(pd.Categorical([5, 7], range(1000))).categories == {"c": ["5", "7"]}
    with pytest.raises(ValueError, match=r"\('c'\) is not within the limit of 3 categories"):
        infer_schema(pd.Categorical(range(5)))


def test_numbers_of_any_dtype_may_accompany_categories():
    columns = {
        "sparse": pd.arrays.SparseArray([1.5, NAN]),
        "nullable": pd.array([True, None]),
        "objects": pd.Series([Decimal("2.5"), None]),
        "strings": ["1e3", "?"],
        "kind": pd.Categorical(["a", "a"]),
    }
    X = fit_encoder(pd.DataFrame(columns))[2].X
    assert_array_equal(X, [[1.5, 1, 2.5, 1000, 1], [NAN] * 4 + [1]])


def test_signature_describes_the_features():
    frame = FRAME.drop(columns="wait")
    frame.join(Y).to_parquet("a.parquet")
    for signature in (
        fit_model(frame, Y).model_.signature,
        fit_model(read_dataset("a.parquet", list(Y))).model_.signature,
    ):
        assert signature.layout.category_ranges.tolist() == [[0, 3], [9, 12]]
        assert signature.feature_columns.tolist() == [0] * 3 + [1] + [2] * 5 + [3] * 3
        assert signature.layout.category_ranges.dtype == signature.feature_columns.dtype == np.int64
    signature = fit_model(frame[["amount"]], Y).model_.signature
    assert (signature.encoder, signature.layout.category_ranges.shape) == (None, (0, 2))


def test_errors_name_the_original_column(model):
    with pytest.raises(ValueError, match=r"row 0, column 1 \('amount'\) is not finite"):
        model.predict(FRAME.assign(amount=np.inf))
    with pytest.raises(ValueError, match="the 5 training columns, or a matrix of 13 features"):
        model.predict(FRAME.to_numpy())
    with pytest.raises(ValueError, match=r"Unexpected: \['other'\]"):
        model.predict(FRAME.assign(other=1))
