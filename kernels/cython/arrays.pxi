# Pointers to NumPy arrays' data. Acquiring a typed memoryview takes longer than one row's work.

cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t

cnp.import_array()


cdef inline void* get_data(cnp.ndarray array, int type_number) except NULL:
    if not (
        cnp.PyArray_EquivTypenums(cnp.PyArray_TYPE(array), type_number)
        and cnp.PyArray_IS_C_CONTIGUOUS(array)
        and cnp.PyArray_ISNOTSWAPPED(array)
    ):
        raise TypeError(
            f"expected a C-contiguous array of dtype {cnp.PyArray_DescrFromType(type_number)}, "
            f"got dtype {array.dtype} and strides {(<object>array).strides}"
        )
    return cnp.PyArray_DATA(array)


cdef inline int32_t* get_int32_data(array) except NULL:
    return <int32_t*>get_data(<cnp.ndarray?>array, cnp.NPY_INT32)


cdef inline int64_t* get_int64_data(array) except NULL:
    return <int64_t*>get_data(<cnp.ndarray?>array, cnp.NPY_INT64)


cdef inline float* get_float32_data(array) except NULL:
    return <float*>get_data(<cnp.ndarray?>array, cnp.NPY_FLOAT32)


cdef inline double* get_float64_data(array) except NULL:
    return <double*>get_data(<cnp.ndarray?>array, cnp.NPY_FLOAT64)


cdef inline object allocate_vector(cnp.npy_intp size, int type_number):
    """Its elements are uninitialized."""
    return cnp.PyArray_EMPTY(1, &size, type_number, False)
