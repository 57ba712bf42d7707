"""What the stacker knows about a (row, label) pair, besides its incoming score."""

from .base import Candidates, Channel, Evidence
from .cooccurrence import Cooccurrence
from .embeddings import Embeddings
from .label_terms import LabelTerms

EVIDENCE: dict[str, type[Evidence]] = {c.name: c for c in (LabelTerms, Cooccurrence, Embeddings)}

__all__ = [
    "EVIDENCE",
    "Candidates",
    "Channel",
    "Cooccurrence",
    "Embeddings",
    "Evidence",
    "LabelTerms",
]
