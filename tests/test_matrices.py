"""Dense-to-CSR conversion, compared with SciPy."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse

from fastmll.data.matrices import mask_to_csr, replace_values, scatter_columns, to_csr


@given(
    st.integers(0, 9),
    st.integers(0, 130),
    st.sampled_from([0, 0.01, 0.5, 1]),
    st.sampled_from(["?", "u1", "i1", "i4", ">i4", "i8", "u8", "f2", "f4", "f8"]),
    st.sampled_from("CF"),
)
def test_to_csr_matches_scipy(row_count, width, density, dtype, order):
    random = np.random.default_rng(0)
    table = random.integers(1, 100, (row_count, width)) * (
        random.random((row_count, width)) < density
    )
    table = table.astype(dtype, order)
    if table.dtype.kind == "f":
        table[table == 7] = np.nan
    actual = to_csr(table)
    expected = sparse.csr_array(table.astype(float))
    for attribute in "indptr", "indices", "data":
        assert_array_equal(getattr(actual, attribute), getattr(expected, attribute))


def test_to_csr_converts_any_nonzero_boolean_byte_to_one():
    assert to_csr(np.array([[0, 255]], np.uint8).view(bool)).data.tolist() == [1]


def test_replace_values_does_not_modify_its_input():
    table = sparse.csr_array([[1.0, 0, 2], [0, 3, 0]])
    assert replace_values(table, np.array([5.0, 0, 6])).indices.tolist() == [0, 1]
    assert_array_equal(table.toarray(), [[1, 0, 2], [0, 3, 0]])


@given(st.integers(0, 9), st.integers(1, 40), st.sampled_from([0, 0.2, 1]))
def test_direct_constructors_give_valid_scipy_matrices(row_count, width, density):
    random = np.random.default_rng(0)
    mask = random.random((row_count, width)) < density
    columns = random.permuted(np.tile(np.arange(width), (row_count, 1)), axis=1)
    scattered = scatter_columns(np.take_along_axis(mask, columns, 1), columns, width)
    for actual in mask_to_csr(mask), scattered:
        actual.check_format()
        assert actual.has_canonical_format
        assert vars(actual).keys() >= vars(sparse.csr_array(mask)).keys()
        assert_array_equal(actual.toarray(), mask)
