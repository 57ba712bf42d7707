import numpy as np
import pytest
from numba import config, njit
from numpy.testing import assert_allclose, assert_array_equal

from fastmll_kernels import simd
from fastmll_kernels.linear import multiply_dense
from fastmll_kernels.simd import LANES, load, store, transposed, uniform, view, window
from fastmll_kernels.workspace import DEPTH_BLOCK

from ..helpers import WIDTHS


def make_elementwise_kernel(function):
    @njit
    def apply_function(values):
        out = np.empty_like(values)
        for j in range(0, len(values), LANES):
            store(view(out), j, function(load(view(values), j)))
        return out

    return apply_function


@pytest.mark.parametrize(
    ("name", "low", "high"),
    [("exp", -87, 87), ("tanh", -20, 20), ("tanh", -1e-4, 1e-4), ("log1p", 0, 1)],
)
def test_vector_functions_are_accurate_and_propagate_nan(name, low, high):
    x = np.linspace(low, high, 1 << 18).astype(np.float32)
    x[5] = np.nan
    assert_allclose(
        make_elementwise_kernel(getattr(simd, name))(x),
        getattr(np, name)(x.astype(float)),
        rtol=6e-7,
    )


def test_tanh_is_bounded_by_one():
    x = np.r_[np.linspace(-12, 12, 65534), -np.inf, np.inf].astype(np.float32)
    assert np.abs(make_elementwise_kernel(simd.tanh)(x)).max() == 1


def test_random_streams_are_uniform_and_uncorrelated():
    @njit
    def draw_uniforms(key):
        out = np.empty(1 << 16, np.float32)
        for j in range(0, len(out), LANES):
            store(view(out), j, uniform(key, j))
        return out

    first_stream = draw_uniforms(1)
    second_stream = draw_uniforms(123_456_789)
    assert_allclose(np.histogram(first_stream, 10, (0, 1))[0] / len(first_stream), 0.1, atol=0.005)
    assert abs(np.corrcoef(first_stream, second_stream)[0, 1]) < 0.02
    assert abs(np.corrcoef(first_stream[1:], first_stream[:-1])[0, 1]) < 0.02


@njit
def multiply_matrices(a, b, c, transpose, accumulate):
    left = transposed(view(a)) if transpose else view(a)
    multiply_dense(left, view(b), window(view(c), 0, left.rows, 0, b.shape[1]), accumulate)


@pytest.mark.parametrize("row_count", [*WIDTHS, 4, 5, 6, 11, 12, 13, 255, 256, 257])
def test_product_matches_numpy_at_tile_boundaries(row_count):
    rng = np.random.default_rng(row_count)
    split_depth = 3 * DEPTH_BLOCK // 2
    depths = [
        1,
        2,
        7,
        DEPTH_BLOCK - 1,
        DEPTH_BLOCK,
        *range(split_depth - 1, split_depth + 2),
        401,
        33,
    ]
    for vector_count, inner_size in enumerate(depths, 1):
        a = rng.standard_normal((row_count, inner_size), np.float32)
        b = rng.standard_normal((inner_size, vector_count * LANES), np.float32)
        for transpose, accumulate in (False, False), (True, True):
            c = np.ones((row_count + 1, b.shape[1] + LANES), np.float32)
            multiply_matrices(a.T.copy() if transpose else a, b, c, transpose, accumulate)
            assert_allclose(c[:row_count, :-LANES], a.astype(float) @ b + accumulate, atol=2e-4)
            assert_array_equal(c[row_count], 1)
            assert_array_equal(c[:, -LANES:], 1)


@pytest.mark.skipif(not config.BOUNDSCHECK, reason="needs NUMBA_BOUNDSCHECK=1")
def test_bounds_checks_cover_vector_access():
    with pytest.raises(IndexError):
        make_elementwise_kernel(simd.exp)(np.zeros(LANES + 1, np.float32))
