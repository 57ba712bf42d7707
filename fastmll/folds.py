"""Stratified folds for multi-label data, as a scikit-learn splitter."""

from collections.abc import Iterator
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import BaseCrossValidator

from .data.duplicates import identify_documents, merge_duplicates
from .data.splitting import assign_folds, encode_groups
from .data.tags import as_tag_lists, encode_tags
from .data.targets import as_labels, encode_classes, get_classes, is_class_vector
from .seeds import draw_seeds


class StratifiedLabelFolds(BaseCrossValidator):
    """K-fold splitter that balances the fold sizes and stratifies every label, even rare ones.

    `split(X, y, groups)` takes a label matrix or a vector of classes. Groups are never split,
    and duplicate documents in X stay in one fold.

    Parameters
    ----------
    n_splits : int, default=10
        The number of folds.
    random_state : int, NumPy generator or None, default=None
        Controls tie-breaking between equivalent fold assignments.
    """

    __metadata_request__split: ClassVar = {"groups": True}

    def __init__(self, n_splits: int = 10, random_state: Any = None) -> None:
        if not isinstance(n_splits, Integral) or n_splits < 2:
            raise ValueError(
                f"The number of folds (n_splits) must be an integer >= 2, got {n_splits!r}."
            )
        self.n_splits: int = n_splits
        self.random_state: Any = random_state

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """Return the number of folds.

        Parameters
        ----------
        X, y, groups : optional
            Ignored.
        """
        return self.n_splits

    def _iter_test_masks(
        self, X: Any = None, y: Any = None, groups: Any = None
    ) -> Iterator[NDArray[np.bool_]]:
        if y is None:
            raise ValueError("y is required for stratification, got None. Call split(X, y).")
        if (tag_lists := as_tag_lists(y)) is not None:
            labels = encode_tags(tag_lists, [])[0]
        elif is_class_vector(y):
            labels = encode_classes(y, get_classes(y))
        else:
            labels = as_labels(y, allow_soft_targets=True)
        codes = encode_groups(groups, labels.shape[0])
        codes = merge_duplicates(identify_documents(X), codes, self.n_splits)
        row_folds = assign_folds(labels, codes, self.n_splits, *draw_seeds(self.random_state, 1))
        return (row_folds == fold for fold in range(self.n_splits))
