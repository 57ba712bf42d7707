"""The thresholds in ONNX."""

import numpy as np

from ...io.onnx import Tensor
from ...scorers.network.onnx import build_forward_pass
from ..hierarchy import Hierarchy
from .stage import Thresholds

SCORE_TOLERANCE = 1e-5  # by which another runtime's score may differ from ours


def build_selection(
    stage: Thresholds, hierarchy: Hierarchy | None, scores: Tensor, hidden_units: list[Tensor]
) -> Tensor:
    margins, thresholds = scores, stage.values_float32
    if stage.adaptive:
        features = scores.apply("Concat", *hidden_units, axis=1)
        margins = build_forward_pass(stage.adaptive, features)[-1]
    elif stage.slopes is not None:
        margins = scores.astype(np.float64)
        margins -= margins @ stage.slopes[:, None]
    else:  # a user's threshold may equal a score, which must not exceed it
        is_manual = np.full(len(thresholds), not stage.positive_count)
        is_manual |= False if stage.is_manual is None else stage.is_manual
        thresholds = thresholds + SCORE_TOLERANCE * (is_manual & (thresholds != 0))
    mask = (margins > thresholds).astype(np.float32)
    if hierarchy:
        mask = hierarchy.build_onnx_maximum(mask, lambda children: children)
    if min_labels := min(stage.min_labels, int(stage.is_predictable.sum())):
        keys = scores.replace_where(mask > 0, 3e38) + np.where(stage.is_predictable, 0, -np.inf)
        mask = mask.maximum(_mask_top_k(keys, min_labels))
    if stage.max_labels is not None and stage.max_labels < len(thresholds):
        mask *= _mask_top_k(scores.replace_where(mask < 1, -np.inf), stage.max_labels)
    return mask


def _mask_top_k(keys: Tensor, k: int) -> Tensor:
    columns = keys.find_top_k(k)
    ones = columns.broadcast_constant(1, np.float32)
    return keys.broadcast_constant(0).apply("ScatterElements", columns, ones, axis=1)
