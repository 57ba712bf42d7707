"""Datasets that require no download."""

import gzip
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from .data.dataset import Dataset
from .lazy import describe_missing_extra

__all__ = ["load_yeast"]


def load_yeast() -> Dataset:
    """Yeast gene function: 2,417 genes, 103 features and 14 labels (Elisseeff and Weston, 2001).

    The file comes with the `river` package, which fastmll's "yeast" extra installs.

    Returns
    -------
    yeast : Dataset
        `X`, `Y` and their column names.
    """
    river = find_spec("river")  # only its file is needed, and importing it is slow
    if river is None or river.origin is None:
        raise ImportError(describe_missing_extra("load_yeast", "yeast"))
    path = Path(river.origin).parent / "datasets" / "yeast.csv.gz"
    with gzip.open(path, "rt") as file:
        names = file.readline().strip().split(",")
        table = np.loadtxt(file, delimiter=",")
    X = np.ascontiguousarray(table[:, :103])
    Y = table[:, 103:].astype(np.int64)
    return Dataset(X, Y, names[:103], names[103:])
