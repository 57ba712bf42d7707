"""Duplicate documents, which must stay in one fold.

A document ID is an integer that the rows of one document share. A row without text has -1.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from fastmll_kernels.layout import Int64Array

from ..lazy import pc
from .dataset import Dataset
from .frames import needs_encoding
from .matrices import make_slices
from .training_data import TrainingData


def identify_documents(X: Any) -> Int64Array | None:
    """Return the document IDs of texts, a data frame or a dataset. None if X has no text."""
    if not (columns := _extract_text_columns(X)):
        return None
    id_by_document = {"\n" * (len(columns) - 1): -1}
    documents = map("\n".join, zip(*map(_normalize_texts, columns), strict=True))
    ids = (id_by_document.setdefault(document, row) for row, document in enumerate(documents))
    return np.fromiter(ids, np.int64)


def _normalize_texts(texts: Any) -> Iterator[str]:
    """Ignore what a model's features ignore: letter case, spacing and punctuation."""
    texts = pc.replace_substring_regex(pc.utf8_normalize(texts, "NFKC"), r"[^\PP?!]+", " ")
    return (" ".join(text.casefold().split()) if text else "" for text in texts.to_pylist())


def _extract_text_columns(X: Any) -> list[Any]:
    schema, cells = (X.schema, X.X) if isinstance(X, Dataset) else (None, X)
    if not needs_encoding(cells):
        return []
    from .encoding.frame import FrameTable  # pyarrow is slow to import
    from .encoding.inference import infer_string_type

    table = FrameTable(cells)
    if not (names := table.column_names):
        return [table.get_texts(0)]
    if schema:
        return [table.get_texts(names.index(name)) for name in schema.text]
    # Unlike `infer_schema`, this accepts the column types that only a pipeline can encode.
    arrays = (a for a in map(table.get_string_array, range(len(names))) if a is not None)
    return [a for a in arrays if infer_string_type(a, len(names) == 1) == "text"]


def identify_encoded_documents(data: TrainingData) -> Int64Array | None:
    """Return the document IDs of `data.rows` from their text features. None if they have none."""
    encoder, X = data.signature.encoder, data.X
    if not (encoder and encoder.text_columns):
        return None
    # Only equal rows have equal projections on a random vector.
    start = encoder.layout.n_features
    vector = 1 + np.random.default_rng(0).random(X.shape[1] - start)
    blocks = make_slices(X.shape[0], X.size // X.shape[0] + 1)
    projections = np.concatenate([X[rows, start:] @ vector for rows in blocks])[data.rows]
    return np.where(projections == 0, -1, np.unique_inverse(projections).inverse_indices)


def merge_duplicates(
    documents: Int64Array | None, groups: Int64Array | None, fold_count: int
) -> Int64Array | None:
    """Merge the groups, or the single rows, that share a document.

    No merged group has most of the rows, and there are at least `fold_count` of them. A merge
    that would violate either condition is omitted.
    """
    if documents is None or np.bincount(documents + 1)[1:].max(initial=0) < 2:
        return groups
    from scipy.sparse.csgraph import connected_components  # slow to import

    row_count = len(documents)
    nodes = np.arange(row_count) if groups is None else np.unique_inverse(groups).inverse_indices
    has_text = documents >= 0
    edges = nodes[has_text], row_count + documents[has_text]
    node_count = row_count + documents.max() + 1
    graph = sparse.coo_array((np.ones(len(edges[0]), bool), edges), (node_count, node_count))
    merged = connected_components(graph, directed=False)[1][nodes].astype(np.int64)
    merged = np.where(np.bincount(merged)[merged] > row_count / 2, node_count + nodes, merged)
    return merged if len(np.unique(merged)) >= fold_count else groups
