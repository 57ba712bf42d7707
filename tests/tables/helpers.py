"""Helpers for the tests of tables."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

from fastmll.data.encoding.fitting import fit_encoder
from fastmll.data.encoding.frame import FrameTable
from fastmll.data.matrices import to_dense

from ..helpers import make_single_network, make_table

LIBRARIES = {"pandas": lambda frame: frame, "polars": pl.from_pandas, "arrow": pa.table}
ZONES = ["UTC", "Europe/Paris", "America/St_Johns", "Australia/Lord_Howe", "Asia/Kathmandu"]
NAN = np.nan
FRAME, Y = make_table()


def encode_column(train, test=None):
    """Return the dense features of the column `test`, under the encoder of the column `train`."""
    _, encoder, features = fit_encoder(pd.DataFrame({"c": train, "x": 1.0}))
    if test is not None:
        features = encoder.transform(FrameTable(pd.DataFrame({"c": test, "x": 1.0})))
    return to_dense(features.X)[:, :-1]


def infer_schema(column):
    return fit_encoder(pd.DataFrame({"c": column, "x": 1.0}))[0]


def fit_model(X, y=None):
    return make_single_network(max_iter=3, scale="standard").fit(X, y)


def compute_expected_date_features(series):
    wall_clock = series.dt.tz_localize(None)
    trend = (wall_clock - pd.Timestamp(0, unit="s")) / pd.Timedelta(milliseconds=1)
    hour = (wall_clock - wall_clock.dt.normalize()) / pd.Timedelta(hours=1)
    return np.column_stack([trend, series.dt.month, series.dt.day, series.dt.day_of_week, hour])


def write_csv(frame, path="a.csv"):
    ids = [f"r{row}" for row in range(len(frame))]
    paid = np.where(np.arange(len(frame)) % 3, "yes", "no")
    frame.drop(columns="wait").assign(id=ids, paid=paid, skip=1).join(Y).to_csv(path, index=False)
    return {"labels": list(Y), "categorical": "store", "ignore": "skip"}
