"""`StratifiedLabelFolds`."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse

from .helpers import assign_row_folds


def test_folds_with_a_rare_label_and_small_groups():
    Y = np.zeros((10, 1))
    groups = np.repeat(list("abcde"), 2)
    Y[[0, 9]] = 1
    row_folds = assign_row_folds(Y, 5, groups)
    assert_array_equal(row_folds[::2], row_folds[1::2])
    assert_array_equal(np.bincount(row_folds), 2)
    assert_array_equal(row_folds, assign_row_folds(Y, 5, groups))


@given(st.integers(0, 2**32 - 1), st.integers(2, 10), st.integers(10, 300))
def test_folds_are_balanced_and_never_split_groups(seed, fold_count, row_count):
    random = np.random.default_rng(seed)
    Y = random.random((row_count, 6)) < 0.2
    row_folds = assign_row_folds(Y, fold_count, seed=seed)
    assert np.ptp(np.bincount(row_folds, minlength=fold_count)) <= 1
    groups = np.r_[np.arange(fold_count), random.zipf(1.3, row_count - fold_count) % 60]
    row_folds = assign_row_folds(sparse.csr_array(Y), fold_count, groups, seed)
    assert len(set(zip(groups, row_folds, strict=True))) == len(set(groups))
    sizes = np.bincount(row_folds, minlength=fold_count)
    assert sizes.min() > 0
    assert sizes.max() <= row_count / fold_count + np.bincount(groups).max()


def test_stratification_balances_labels_better_than_unstratified_folds(yeast):
    def compute_imbalance(row_folds):
        label_counts = [yeast.Y[row_folds == fold].sum(axis=0) for fold in range(10)]
        return np.std(label_counts, axis=0).mean()

    row_folds = assign_row_folds(yeast.Y, 10)
    assert compute_imbalance(row_folds) < compute_imbalance(np.arange(2417) % 10) / 3
    assert (row_folds != assign_row_folds(yeast.Y, 10, seed=1)).mean() > 0.5


def test_fewer_groups_than_folds_raises():
    with pytest.raises(ValueError, match="3 folds from 2 groups"):
        assign_row_folds(np.eye(4), 3, [0, 0, 1, 1])


def test_every_label_is_stratified_with_very_many_labels():
    rows = np.arange(100_000)
    Y = sparse.csr_array((np.ones(100_000), (rows, rows // 2)))
    row_folds = assign_row_folds(Y, 2)
    assert (row_folds[::2] != row_folds[1::2]).all()
