"""Label hierarchies (DAGs), as (parent, child) column indices and as ontologies of terms."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np
from scipy import sparse

from fastmll_kernels.cython import sets
from fastmll_kernels.layout import EMPTY_CSR, Int64Array

from ..parallel import parallel_map
from .matrices import build_csr, make_slices

BLOCK_ROWS = 4096
NO_EDGES = np.zeros((0, 2), np.int64)
OTHER_NAMESPACE, OBSOLETE = -1, -2  # sentinel term indices


def check_edges(pairs: Any, n_labels: int, names: Sequence[str] | None = None) -> Int64Array:
    """Validate the (parent, child) pairs and return them in topological order."""
    edges = np.asarray([] if pairs is None else pairs)
    if not edges.size:
        return NO_EDGES
    if edges.dtype.kind not in "iu" or edges.ndim != 2 or edges.shape[1] != 2:
        raise ValueError(
            "hierarchy must contain (parent, child) pairs of integer label indices, "
            f"got shape {edges.shape} and dtype {edges.dtype}."
        )
    if edges.min() < 0 or edges.max() >= n_labels:
        raise ValueError(
            f"hierarchy must contain label indices in [0, {n_labels - 1}], "
            f"got {edges.min()} to {edges.max()}."
        )
    sorter: TopologicalSorter[int] = TopologicalSorter()
    for parent, child in edges.tolist():
        sorter.add(child, parent)
    try:
        order = list(sorter.static_order())
    except CycleError as error:
        cycle = [names[label] if names else label for label in error.args[1][:10]]
        raise ValueError(f"hierarchy has a cycle through the labels {cycle}.") from None
    rank = np.zeros(n_labels, np.int64)
    rank[order] = np.arange(len(order))
    return np.ascontiguousarray(edges[np.argsort(rank[edges[:, 1]], stable=True)], np.int64)


def index_edges(pairs: Iterable[Sequence[str]], names: Sequence[str]) -> list[list[int]]:
    """Return the (parent, child) pairs that are among `names`, as indices."""
    indices = {name: index for index, name in enumerate(names)} if pairs else {}
    return [[indices[a], indices[b]] for a, b in pairs if a in indices and b in indices]


def build_adjacency(edges: Any, node_count: int) -> sparse.csr_array:
    """Return the child-by-parent adjacency matrix. SciPy checks the index range."""
    parents, children = np.reshape(edges, (-1, 2)).astype(np.int64).T
    shape = node_count, node_count
    return sparse.csr_array((np.ones(len(parents), bool), (children, parents)), shape)


def propagate_labels(labels: sparse.csr_array, edges: Any) -> sparse.csr_array:
    """Raise each label's target to the maximum of its descendants' targets."""
    if not len(edges):
        return labels
    adjacency = build_adjacency(edges, labels.shape[1])
    graph = adjacency.indptr.astype(np.int64), adjacency.indices.astype("i")
    entries = np.ascontiguousarray(labels.indices, np.int32), np.ascontiguousarray(labels.data, "f")
    input_indptr = labels.indptr.astype(np.int64)
    indptr = np.zeros(labels.shape[0] + 1, np.int64)
    blocks = make_slices(labels.shape[0], 1, BLOCK_ROWS)

    def count_entries(rows: slice) -> None:
        input_offsets = input_indptr[rows.start : rows.stop + 1]
        offsets = np.zeros(len(input_offsets), np.int64)
        sets.propagate_to_ancestors(input_offsets, *entries, *graph, offsets, *EMPTY_CSR[1:])
        indptr[rows.start + 1 : rows.stop + 1] = np.diff(offsets)

    def fill_entries(rows: slice) -> None:
        input_offsets = input_indptr[rows.start : rows.stop + 1]
        offsets = indptr[rows.start : rows.stop + 1]
        output = indices[offsets[0] : offsets[-1]], values[offsets[0] : offsets[-1]]
        sets.propagate_to_ancestors(input_offsets, *entries, *graph, offsets - offsets[0], *output)

    parallel_map(count_entries, blocks)
    indptr = indptr.cumsum()
    indices = np.empty(indptr[-1], np.int32)
    values = np.empty(indptr[-1], np.float32)
    parallel_map(fill_entries, blocks)
    return build_csr((indptr, indices, values), labels.shape[1])


@dataclass(frozen=True)
class Ontology:
    terms: list[str]
    edges: list[list[int]]  # (parent, child) indices into `terms`
    aliases: dict[str, int] = field(default_factory=dict)  # alternative ID -> term index
    is_complete: bool = False  # if true, a tag outside the ontology is not a label

    def find_edges(self, names: Sequence[str]) -> list[list[int]]:
        """Return the edges between each label in `names` and its nearest ancestors in `names`."""
        term_by_name = {name: term for term, name in enumerate(self.terms)} | self.aliases
        column_by_term = {
            term_by_name[name]: column for column, name in enumerate(names) if name in term_by_name
        }
        adjacency = build_adjacency(self.edges, len(self.terms))
        indptr, parents = adjacency.indptr.tolist(), adjacency.indices.tolist()
        edges = []
        for term, child in column_by_term.items():
            stack = [term] * (term >= 0)
            visited = set[int]()
            while stack:
                node = stack.pop()
                for parent in set(parents[indptr[node] : indptr[node + 1]]) - visited:
                    visited.add(parent)
                    if parent in column_by_term:
                        edges.append([column_by_term[parent], child])
                    else:
                        stack.append(parent)
        return sorted(edges)
