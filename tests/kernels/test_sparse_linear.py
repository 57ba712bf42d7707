"""The sparse linear model's kernels, compared with dense reference formulas."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from fastmll.data.matrices import get_csr_arrays
from fastmll.scorers.sparse_linear import SparseLinearModel
from fastmll_kernels.cython.sparsity import update_sparsity_pattern
from fastmll_kernels.entry_points import train_sparse_linear
from fastmll_kernels.layout import CSRArrays
from fastmll_kernels.text_layout import Hinge, HingeScratch

SEEDS = st.integers(0, 2**32 - 1)


def make_random_matrix(rng, shape, density):
    return (rng.standard_normal(shape) * (rng.random(shape) < density)).astype(np.float32)


def to_csr_arrays(matrix):
    return get_csr_arrays(sparse.csr_array(matrix))


@pytest.mark.parametrize("label_count", [1, 7, 3000])
def test_adagrad_on_squared_hinge_matches_dense_formula(label_count):
    rng = np.random.default_rng(0)
    X = make_random_matrix(rng, (60, 12), 0.3)
    W = make_random_matrix(rng, (12, label_count), min(0.7, 9 / label_count))
    Y = rng.choice([0, 1, 0.3, np.nan], (60, label_count), p=[0.7, 0.1, 0.1, 0.1]).astype(
        np.float32
    )
    sample_weight, positive_class_weight = (
        rng.uniform(0.5, 2, n).astype(np.float32) for n in (60, label_count)
    )
    coef = to_csr_arrays(W)
    order = rng.permutation(60)
    losses = np.zeros(label_count)
    scratch = HingeScratch(
        np.zeros(label_count, "f"), np.full(label_count, np.inf, "f"), np.zeros(W.size + 1, int)
    )
    sum_squared_gradients = np.ones(len(coef.values), "f")
    hinge = Hinge(0.3, 0.1, positive_class_weight)
    train_sparse_linear(
        to_csr_arrays(X),
        to_csr_arrays(Y),
        sample_weight,
        order,
        coef,
        sum_squared_gradients,
        hinge,
        scratch,
        losses,
    )

    sparsity_pattern = W != 0
    W = W.astype(float)
    dense_squared_gradients = np.ones(W.shape)
    expected_losses = np.zeros(label_count)
    for x, y, weight in zip(X[order], Y[order], sample_weight[order], strict=True):
        positive_violation = np.maximum(2 - x @ W, 0)
        negative_violation = np.maximum(x @ W - 0.1, 0)
        gradient = (
            weight
            * np.outer(
                x,
                np.nan_to_num(
                    (1 - y) * negative_violation - y * positive_class_weight * positive_violation
                ),
            )
            * sparsity_pattern
        )
        dense_squared_gradients += gradient**2
        W -= 0.3 * gradient / np.sqrt(dense_squared_gradients)
        expected_losses += (
            weight * np.nan_to_num(y) * positive_class_weight * positive_violation**2 / 2
        )
    assert_allclose(coef.values, W[sparsity_pattern], atol=1e-4)
    assert_allclose(losses, expected_losses, rtol=1e-3, atol=1e-4)


@given(SEEDS, st.integers(1, 40))
def test_top_k_matches_sorted_dense_scores(seed, k):
    rng = np.random.default_rng(seed)
    X = make_random_matrix(rng, (9, 6), 0.4).round()
    W = make_random_matrix(rng, (6, 40), 0.2).round()
    bias = rng.integers(3, size=40).astype("f") / 4
    requested_labels = rng.integers(40, size=(9, 2))
    linear_model = SparseLinearModel(np.ones(5, "f"), to_csr_arrays(W), bias)
    expected = X @ W + bias
    assert_array_equal(linear_model.predict_scores(to_csr_arrays(X)), expected)
    labels, scores = linear_model.predict_top_k(to_csr_arrays(X), k, requested_labels)
    assert_array_equal(labels, np.c_[np.argsort(-expected, stable=True)[:, :k], requested_labels])
    assert_array_equal(scores, np.take_along_axis(expected, labels, axis=1))


@given(SEEDS, st.integers(1, 9))
def test_sparsity_pattern_selects_most_cooccurring_labels(seed, max_nonzeros):
    rng = np.random.default_rng(seed)
    X, Y = make_random_matrix(rng, (30, 8), 0.2), abs(make_random_matrix(rng, (30, 20), 0.1))
    label_weights = rng.random(20, "f")
    empty_coef = CSRArrays(np.zeros(9, int), np.zeros(0, "i4"), np.zeros(0, "f"))
    counts, labels, _ = update_sparsity_pattern(
        to_csr_arrays(X.T), to_csr_arrays(Y), label_weights, empty_coef, max_nonzeros, 0, 0, 8
    )
    for cooccurrence, selected_labels in zip(
        abs(X).T @ Y * label_weights, np.split(labels, counts.cumsum()), strict=False
    ):
        assert set(selected_labels) == {
            j for j in np.argsort(-cooccurrence)[:max_nonzeros] if cooccurrence[j]
        }


def test_new_coefficients_replace_smallest_in_magnitude():
    previous_coef = to_csr_arrays(np.float32([[0.5, -0.1, -2, 0, 0]]))
    Y = np.float32([[0, 0, 1, 1, 0.5]])
    _, labels, source_indices = update_sparsity_pattern(
        to_csr_arrays(Y[:, [2]]), to_csr_arrays(Y), np.ones(5, "f"), previous_coef, 3, 1, 0, 1
    )
    assert dict(zip(labels, source_indices, strict=True)) == {0: 0, 2: 2, 3: -1}
