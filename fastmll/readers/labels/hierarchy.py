"""Mapping of labels onto an ontology."""

from dataclasses import replace

import numpy as np

from ...data.encoding import NameIndex
from ...data.hierarchy import OBSOLETE, Ontology, propagate_labels
from ...data.matrices import replace_values, to_csr
from ..base import DataError, warn_ignored
from .matrix import ParsedLabels

NO_DATA_SUFFIX = "\0ND"  # of a term that GAF annotates with the evidence code ND


def annotate_labels(labels: ParsedLabels, ontology: Ontology, is_training: bool) -> ParsedLabels:
    """Return the labels as the ontology's primary terms, with all their ancestors."""
    terms = [*range(len(ontology.terms)), *ontology.aliases.values()]
    index = NameIndex([*ontology.terms, *ontology.aliases])
    targets = {
        name: terms[position] for name in labels.names if (position := index.find(name)) >= 0
    }
    undefined = [name for name in labels.names if name not in targets]
    if undefined and not targets and (is_training or ontology.is_complete):
        raise DataError(
            labels.path,
            f"the hierarchy matches no label. The labels are like {undefined[:3]}, "
            f"and its terms like {ontology.terms[:3]}.",
        )
    warn_ignored(
        labels.path,
        [name for name, term in targets.items() if term == OBSOLETE],
        "obsolete terms without a unique replacement",
    )
    if ontology.is_complete:
        warn_ignored(labels.path, undefined, "tags not in the ontology")
        undefined = []
    targets |= {name: index for index, name in enumerate(undefined, len(ontology.terms))}
    mapped = labels.map_columns(
        [targets.get(name, -1) for name in labels.names], ontology.terms + undefined
    )
    # A row whose tags all lie elsewhere says nothing of these terms.
    is_unknown = labels.is_unknown | (
        (np.diff(mapped.Y.indptr) == 0) & (np.diff(labels.Y.indptr) > 0)
    )
    return replace(
        mapped, Y=propagate_labels(mapped.Y, ontology.edges), is_unknown=is_unknown, is_listed=True
    )


def split_no_data(labels: ParsedLabels) -> tuple[ParsedLabels, dict[str, np.ndarray]]:
    """Remove the ND annotations, and return the rows of each of their terms."""
    is_no_data = np.array([name.endswith(NO_DATA_SUFFIX) for name in labels.names], bool)
    if not is_no_data.any():
        return labels, {}
    masks = {
        labels.names[i].removesuffix(NO_DATA_SUFFIX): labels.Y[:, [i]].toarray()[:, 0]
        for i in np.flatnonzero(is_no_data)
    }
    Y, names = labels.Y[:, ~is_no_data], np.array(labels.names, object)[~is_no_data].tolist()
    return replace(labels, Y=Y, names=names, is_unknown=np.diff(Y.indptr) == 0), masks


def mark_no_data(
    labels: ParsedLabels, masks: dict[str, np.ndarray], edges: list[list[int]]
) -> ParsedLabels:
    """A term with no data is unknown, with its descendants, unless the row has one of them."""
    for term, mask in masks.items():
        if term in labels.names:
            root = to_csr(np.equal(labels.names, term)[None])
            is_unknown = mask & ~labels.is_unknown & ((labels.Y @ root.T).toarray()[:, 0] == 0)
            block = to_csr(is_unknown[:, None]) @ propagate_labels(
                root, np.reshape(edges, (-1, 2))[:, ::-1]
            )
            labels = replace(
                labels, Y=labels.Y + replace_values(block, np.full(block.nnz, np.nan, np.float32))
            )
    return labels
