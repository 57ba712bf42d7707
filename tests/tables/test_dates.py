"""Columns of dates, times and durations."""

import datetime
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastmll
from fastmll.data.encoding.dates import convert_to_timestamps
from fastmll.data.encoding.table import Strings

from .helpers import (
    FRAME,
    LIBRARIES,
    NAN,
    ZONES,
    Y,
    compute_expected_date_features,
    encode_column,
    fit_model,
    infer_schema,
)


@given(
    st.lists(st.none() | st.integers(-(2**33), 2**34), min_size=1, max_size=20),
    st.sampled_from([None, *ZONES]),
)
def test_date_features_match_pandas(seconds, zone):
    series = pd.Series(np.array([0, *seconds], "M8[s]"))
    series = series.dt.tz_localize("UTC").dt.tz_convert(zone) if zone else series
    assert_allclose(encode_column(series), compute_expected_date_features(series), rtol=1e-14)


def test_calendar_fields_match_pandas_on_every_day_of_eight_centuries():
    series = pd.Series(np.arange("1599-01-01", "2401-01-01", dtype="M8[D]"))
    assert_array_equal(encode_column(series), compute_expected_date_features(series))


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
@pytest.mark.parametrize("zone", [None, "UTC", "Asia/Kathmandu"])
def test_predictions_do_not_depend_on_library_unit_or_zone(model, library, unit, zone):
    created = FRAME["created"].dt.as_unit(unit)
    created = created.dt.tz_convert(zone) if zone else created.dt.tz_localize(None)
    frame = FRAME.assign(created=created, wait=FRAME["wait"].dt.as_unit(unit))
    scores = model.predict_proba(LIBRARIES[library](frame[frame.columns[::-1]]))
    assert_array_equal(scores, model.predict_proba(FRAME))


def test_polars_time_unit_does_not_change_accuracy():
    rng = np.random.default_rng(0)
    days = np.datetime64("2024-01-01") + rng.integers(700, size=600)
    X = pl.DataFrame({"amount": rng.normal(size=600), "created": days.astype("M8[us]")})
    y = np.c_[days > np.datetime64("2025-01-01"), X["amount"] > 0]
    model = fastmll.MultiLabelClassifier(random_state=0).fit(X, y)
    assert model.score(X, y) > 0.9
    for dtype in pl.Datetime("ms"), pl.Datetime("ns"), pl.Date, pl.String:
        assert_array_equal(model.predict_proba(X.cast({"created": dtype})), model.predict_proba(X))


def test_pandas_and_polars_datetime_columns_train_the_same_model():
    X = pd.DataFrame({"amount": np.arange(200) % 7, "day": pd.date_range("2024", periods=200)})
    scores = [fit_model(frame, Y).predict_proba(X) for frame in (X, pl.from_pandas(X))]
    assert_array_equal(*scores)


def test_objects_and_strings_may_mix_dates_naive_times_and_zones():
    tokyo = datetime.datetime(2024, 7, 1, 16, 30, tzinfo=ZoneInfo("Asia/Tokyo"))
    cells = [datetime.date(2024, 2, 29), datetime.datetime(2024, 7, 1, 9, 30), tokyo, pd.NaT, None]
    wall_clock = ["2024-02-29T00:00", "2024-07-01T09:30", "2024-07-01T09:30", None, None]
    expected = compute_expected_date_features(pd.Series(pd.to_datetime(wall_clock)))
    strings = ["2024-02-29", " 2024-07-01 09:30", "2024-07-01T07:30:00Z", "", "n/a"]
    for test in pd.Series(cells, dtype=object), strings:
        assert_array_equal(encode_column(FRAME["created"], test), expected)


@pytest.mark.parametrize(
    ("column", "zone"),
    [
        (["2024-01-01", "2024-02-01"], "UTC"),
        ([None, "2024-01-01T10:00-03:30", "2024-07-01T10:00+02:00"], "-03:30"),
        (FRAME["created"], "Europe/Paris"),
        (FRAME["created"].astype(object), "Europe/Paris"),
    ],
)
def test_schema_keeps_the_training_zone(column, zone):
    assert infer_schema(column).dates == {"c": zone}


@pytest.mark.parametrize("suffix", ["", ".5", ".123456789", "Z", "+05:30", "-0800"])
@pytest.mark.parametrize("odd_cell", ["NA", " 2020-02-29 ", "9999-12-31", "2020-01-01T01:00+01:00"])
def test_many_date_strings_parse_like_a_few(suffix, odd_cell):
    times = np.datetime64("1969-06-01T00:00:00") + np.arange(1500) * 987_654
    cells = ["", *(f"{time}{suffix}" for time in times), odd_cell]
    actual = convert_to_timestamps(Strings.from_cells(cells))
    few = convert_to_timestamps(Strings.from_cells(cells[:500] + cells[-1:]))
    assert actual.zone == few.zone
    for many_values, few_values in zip(actual[:2], few[:2], strict=True):
        assert_array_equal(many_values[np.r_[:500, -1]], few_values)


def test_categorical_dates_match_their_iso_strings():
    X = pd.DataFrame({"day": pd.Categorical(np.tile(pd.date_range("2024", periods=3), 10))})
    model = fastmll.MultiLabelClassifier(max_iter=1).fit(X, np.arange(30) % 3)
    assert model.schema_.categories == {"day": ["2024-01-01", "2024-01-02", "2024-01-03"]}


def test_sentinel_dates_do_not_overflow():
    features = encode_column(FRAME["created"], ["9999-12-31T12:00Z", "0001-01-01T12:00Z"])
    assert features[:, 1:3].tolist() == [[12, 31], [1, 1]]


@pytest.mark.parametrize(
    ("train", "test", "message"),
    [
        (["01/02/2024", "01/03/2024"] * 9, None, r"row 0, column 0 \('c'\).*ISO 8601.*categorical"),
        (["2024-01-01", "2024-01-02", "2024-02-30"], None, "row 2.*not a date: '2024-02-30'"),
        (FRAME["created"], [NAN, 1.7e12], "row 1.*not a date.*no known unit"),
        (FRAME["created"], ["20240101"], "not a date: '20240101'"),
        (FRAME["wait"], FRAME["created"], "not a duration"),
        (FRAME["wait"], ["1,5"], "not a duration"),
        (pd.period_range("2024", periods=3, freq="M"), None, "column 'c' of X has the unsupported"),
    ],
)
def test_invalid_temporal_values_are_rejected(train, test, message):
    with pytest.raises(ValueError, match=message):
        encode_column(train, test)


def test_durations_and_times_of_day_are_seconds():
    expected = [[45_000.5], [NAN]]
    for column in (
        pd.to_timedelta([45_000_500, None], "ms"),
        [datetime.time(12, 30, 0, 500_000), None],
        [datetime.timedelta(seconds=45_000.5), None],
    ):
        assert_array_equal(encode_column(column), expected)
    for test in ["12:30:00.5", ""], ["0 days 12:30:00.5", None], [45_000.5, NAN]:
        assert_array_equal(encode_column(FRAME["wait"], test), expected)
