"""A whole model as an ONNX graph. Needs the "onnx" extra."""

import json
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..io.atomic import open_atomic
from ..io.onnx import Graph, Tensor
from ..stages.base import Scores
from .model import Model


def export_onnx(model: Model, path: str | PathLike[str], dtype: Any = "float64") -> None:
    signature, task = model.signature, model.signature.task
    if dtype not in ("float32", "float64", np.float32, np.float64):
        raise ValueError(f'dtype must be "float32" or "float64", got {dtype!r}.')
    if text_columns := signature.schema.text:
        raise ValueError(
            "ONNX export does not support text, but this model reads text from "
            f"{text_columns[:5]}. Save it with serving=True instead, or train on a numeric matrix, "
            "as from scikit-learn's TfidfVectorizer."
        )
    graph = Graph()
    if signature.encoder:
        X = signature.encoder.to_onnx(graph, dtype)
    else:
        matrix = graph.add_input("X", dtype, signature.n_features)
        X = matrix.with_collapsed(matrix)
    scorer_outputs = {name: scorer.to_onnx(X) for name, scorer in model.scorers.items()}
    state = Scores.from_sources({name: scores for name, (scores, _) in scorer_outputs.items()})
    for stage in model.stages.values():
        state = stage.to_onnx(state)
    scores, row_shape = state.values, (model.n_labels,)

    outputs: dict[str, tuple[Tensor, tuple[int, ...]]] = {"scores": (scores, row_shape)}
    if model.link.has_probabilities:
        outputs["scores"] = _build_probabilities(model, scores), row_shape
    elif task.exclusive and model.n_labels == 2:
        outputs["scores"] = scores.take(1) - scores.take(0), ()
    if model.thresholds:
        hidden_units = [units for _, units in scorer_outputs.values() if units]
        mask = model.thresholds.select_onnx_labels(model, scores, hidden_units)
        outputs["predicted"] = (mask * 2 - 1 if task.signed else mask).astype(np.int64), row_shape
    else:
        top_class = graph.add_node("ArgMax", [scores], np.int64, axis=1, keepdims=0)
        outputs["predicted"] = (
            graph.add_constant(_convert_classes(task.classes)).take(top_class, axis=0),
            (),
        )
    names = {
        "feature_names": signature.feature_names,
        "label_names": task.names,
        "time_zones": signature.schema.dates,
    }
    properties = {key: json.dumps(value) for key, value in names.items() if value}
    with open_atomic(path) as file:
        file.write(graph.serialize_model(outputs, properties))


def _build_probabilities(model: Model, scores: Tensor) -> Tensor:
    if model.link.exclusive:
        return scores.apply("Softmax", axis=1)
    odds = scores.minimum(80).apply("Exp")  # Sigmoid would lose the order of small probabilities
    result = odds / (odds + 1)
    return result if model.thresholds else result / result.sum_rows().maximum(1e-37)


def _convert_classes(classes: NDArray[Any]) -> NDArray[Any]:
    values = classes.tolist()
    if all(isinstance(value, str) for value in values):
        return np.array(values, object)
    numeric = np.array(values) if classes.dtype == object else classes
    if numeric.dtype.kind not in "biuf":
        raise ValueError("Only classes that are strings, numbers or booleans can be exported.")
    return numeric
