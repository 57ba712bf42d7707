"""Readers that load data files into a `Dataset`, in three steps that `reading` composes.

1. `formats` parses the bytes of `sources` into a `FileTable` of Arrow record batches. Formats
   without column names give their matrices directly.
2. `roles` decides which columns are features, labels, IDs and groups, and builds X.
3. `labels` decodes the label columns, of the same file or a joined one, and builds Y.

A stream takes the same steps for each batch that a whole file takes once.
"""

from ..data.dataset import Dataset, Schema
from .base import DataError
from .reading import read_dataset

__all__ = ["DataError", "Dataset", "Schema", "read_dataset"]
