"""The training and test rows of each fold."""

import warnings
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.model_selection import check_cv

from fastmll_kernels.layout import Int64Array

from ..data.duplicates import identify_documents, merge_duplicates
from ..data.splitting import encode_groups
from ..folds import StratifiedLabelFolds
from ..training.splits import Split
from .experiment import Experiment


def make_splits(experiment: Experiment, cv: Any, seed: int) -> list[Split]:
    """`cv` is a number of folds, or else a splitter or a list of splits, which is used as given."""
    X, labels, groups = experiment.X, experiment.labels, experiment.groups
    column_types = experiment.column_types
    documents = identify_documents(replace(column_types, X=X) if column_types else X)
    rows = np.arange(labels.shape[0])
    if isinstance(cv, Integral):
        groups = merge_duplicates(documents, encode_groups(groups, len(rows)), int(cv))
        pairs = StratifiedLabelFolds(int(cv), seed).split(rows, labels, groups)
        advice = f"There are too few distinct documents or groups for {cv} folds."
    else:
        pairs = check_cv(cv).split(X, experiment.Y, groups)
        advice = "Pass a number of folds as cv, which keeps duplicates in one fold."
    splits = [Split(rows[np.asarray(train)], rows[np.asarray(test)]) for train, test in pairs]
    if not splits:
        raise ValueError("cv must give at least one split, got none.")
    if documents is not None and (count := _count_leaked_rows(documents, splits)):
        message = f"{count:,} test rows have a duplicate text in training, which inflates scores."
        warnings.warn(f"{message} {advice}", stacklevel=3)
    return splits


def _count_leaked_rows(documents: Int64Array, splits: list[Split]) -> int:
    is_leaked = np.zeros(len(documents), bool)
    for train, test in splits:
        is_leaked[test] |= np.isin(documents[test], documents[train])
    return int(np.count_nonzero(is_leaked & (documents >= 0)))
