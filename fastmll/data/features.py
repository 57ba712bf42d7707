"""Encoded rows."""

from typing import NamedTuple

from .matrices import Matrix
from .text.documents import Documents


class Features(NamedTuple):
    X: Matrix
    documents: Documents | None = None  # the rows' free text, if they have any
