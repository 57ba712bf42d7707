"""Attributing a score: each scorer's contributions, taken through the stages."""

from collections.abc import Iterator
from operator import sub
from typing import Any

import numpy as np

from fastmll_kernels.layout import Int64Array

from ..blas import limit_blas_threads
from ..data.matrices import stack_rows, to_csr, to_dense
from ..model import Batch, Model
from ..scorers.base import Attribution
from ..stages.base import Scores
from .explanation import Explanation


def explain_model(
    model: Model, X: Any, label: Any, n_jobs: int | None, owner: str = "the model"
) -> Explanation:
    """Without a `label`, explain each row's top label."""
    signature, task = model.signature, model.signature.task
    column = None if label is None else task.find_column(label)
    X = list(X) if isinstance(X, Iterator) else X  # texts are read twice
    features = signature.encode_features(X, "X", owner)
    is_dense = isinstance(features.X, np.ndarray) and not signature.encoder

    def explain_batch(batch: Batch) -> tuple[Any, ...]:
        labels = batch.find_top_k(1)[0][:, 0] if column is None else np.full(batch.n_rows, column)
        for stage in reversed(model.stages.values()):
            labels = stage.trace_labels(batch, labels)
        result = _attribute_batch(batch, labels)
        if task.exclusive and model.n_labels == 2:  # the score is the difference of the two
            other = _attribute_batch(batch, 1 - labels)
            result = Attribution(*map(sub, result, other, strict=True))
        return (to_dense if is_dense else to_csr)(result.contributions), *result[1:], labels

    with limit_blas_threads():  # the batches use the cores
        batches = list(model.map_batches(explain_batch, features, n_jobs, top_k_only=True))
    parts, *vectors = zip(*batches, strict=True)
    baseline, scores, labels = map(np.concatenate, vectors)
    contributions, names = signature.group_attributions(
        X, np.vstack(parts) if is_dense else stack_rows(parts)
    )
    if not isinstance(contributions, np.ndarray):
        contributions.eliminate_zeros()
    tags, described = task.tags, task.short_descriptions
    row_tags = [tags[label] for label in labels.tolist()]
    descriptions = {tag: described[str(tag)] for tag in row_tags if str(tag) in described}
    return Explanation(contributions, names, scores, baseline, row_tags, descriptions)


def _attribute_batch(batch: Batch, labels: Int64Array) -> Attribution:
    X = batch.features.X
    sources = {
        name: scorer.compute_attributions(X, batch.row_slice, batch.inputs[name], labels)
        for name, scorer in batch.model.scorers.items()
    }
    scores = Scores.from_sources(sources, labels, batch)
    for stage in batch.model.stages.values():
        scores = stage.transform_attributions(scores)
    return scores.values
