"""ONNX export of models of tables."""

import json

import numpy as np
import onnx
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastmll
from fastmll.data.matrices import to_dense
from fastmll.io.onnx import Graph

from ..helpers import make_table
from .helpers import FRAME, Y, fit_model


def make_feed(frame):
    wall_clock = frame["created"].dt.tz_localize(None)
    return {
        "shop": frame["shop"].fillna("").to_numpy(object),
        "amount": frame["amount"].to_numpy(),
        "created": ((wall_clock - pd.Timestamp(0)) / pd.Timedelta(milliseconds=1)).to_numpy(),
        "store": frame["store"].astype("Int64").astype("str").fillna("").to_numpy(object),
        "wait": frame["wait"].dt.total_seconds().to_numpy(),
    }


@pytest.mark.parametrize("shop_count", [3, 300])
def test_onnx_takes_one_input_for_each_column(onnxruntime, shop_count):
    frame, y = make_table(1200)
    frame["shop"] += (np.arange(1200) % (shop_count // 3)).astype(str)
    model = fastmll.MultiLabelClassifier(max_iter=5, random_state=0).fit(frame, y)
    model.export_onnx("model.onnx")
    onnx.checker.check_model("model.onnx", full_check=True)
    session = onnxruntime.InferenceSession("model.onnx")
    assert [(node.name, node.shape) for node in session.get_inputs()] == [
        (name, ["rows"]) for name in frame
    ]
    zones = session.get_modelmeta().custom_metadata_map["time_zones"]
    assert json.loads(zones) == {"created": "Europe/Paris"}
    frame.loc[:1, "shop"] = "moon", "?"
    (scores,) = session.run(["scores"], make_feed(frame))
    assert_allclose(scores, model.predict_proba(frame), atol=1e-4)
    assert session.run(["scores"], make_feed(frame[:0]))[0].shape == (0, 2)


def test_onnx_features_match_and_unused_nodes_are_pruned(onnxruntime, model):
    frame = FRAME.copy()
    frame.loc[0, "shop"] = "moon"
    X = to_dense(model.model_.signature.encode_features(frame).X)
    collapsed = np.c_[X[:, :3] @ [1, 2, 3], X[:, 3:9], X[:, 9:12] @ [1, 2, 3], X[:, 12]]
    features = model.model_.signature.encoder.to_onnx(graph := Graph(), np.float64)
    for tensor, expected in (features, X), (features.collapsed, collapsed):
        content = graph.serialize_model({"out": (tensor, expected.shape[1:])}, {})
        (result,) = onnxruntime.InferenceSession(content).run(None, make_feed(frame))
        assert_array_equal(result, expected)
    assert "Gather" not in {node.op_type for node in onnx.load_from_string(content).graph.node}


def test_onnx_rejects_a_column_named_like_an_output():
    with pytest.raises(ValueError, match="cannot be named 'scores'"):
        fit_model(FRAME.rename(columns={"shop": "scores"}), Y).export_onnx("model.onnx")
