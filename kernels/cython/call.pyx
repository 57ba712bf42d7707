"""Calling a compiled kernel: its arguments are checked against its signature, and packed.

compiler/objects.py has the calling convention, and compiler/signatures.py the signature's code.
"""

cimport numpy as cnp
from libc.stdint cimport int64_t, uint8_t

cnp.import_array()

cdef enum:
    MAX_WORDS = 512

cdef union Word:
    int64_t integer
    double real
    void* address
    uint8_t flag

ctypedef int (*Function)(Word* result, Word* words) noexcept nogil

cdef struct Cursor:
    const uint8_t* code
    Word* word


cdef int pack_array(object value, Cursor* cursor) except -1:
    cdef int kind = cursor.code[0], item_size = cursor.code[1], ndim = cursor.code[2], axis
    cdef cnp.ndarray array = <cnp.ndarray?>value
    if not (
        cnp.PyArray_NDIM(array) == ndim
        and cnp.PyArray_ITEMSIZE(array) == item_size
        and array.descr.kind == kind
        and cnp.PyArray_ISNOTSWAPPED(array)
        and cnp.PyArray_IS_C_CONTIGUOUS(array)
    ):
        raise TypeError(
            f"expected a C-contiguous array of dtype {chr(kind)}{item_size} and ndim {ndim}, got "
            f"dtype {value.dtype}, shape {value.shape} and strides {value.strides}"
        )
    cursor.word.address = cnp.PyArray_DATA(array)
    for axis in range(ndim):
        cursor.word[1 + axis].integer = cnp.PyArray_DIM(array, axis)
    cursor.code += 3
    cursor.word += 1 + ndim
    return 0


cdef int pack_value(object value, Cursor* cursor) except -1:
    cdef uint8_t code = cursor.code[0]
    cursor.code += 1
    if code == b"A":
        return pack_array(value, cursor)
    if code == b"(":
        if not isinstance(value, tuple) or len(<tuple>value) != cursor.code[0]:
            raise TypeError(f"expected a tuple of {cursor.code[0]} items, got {value!r}")
        cursor.code += 1
        for item in <tuple>value:
            pack_value(item, cursor)
        return 0
    if code == b"F":
        cursor.word.real = value
    elif code == b"B":
        cursor.word.integer = <bint>value
    else:
        cursor.word.integer = value
    cursor.word += 1
    return 0


cdef class Kernel:
    """At the first call, `load(name)` must return the function's address and its signature's."""

    cdef readonly str name
    cdef object load
    cdef Function function
    cdef const uint8_t* signature

    def __init__(self, name, load):
        self.name, self.load = name, load

    def __call__(self, *arguments):
        cdef Word[MAX_WORDS] words
        cdef Word result
        cdef Cursor cursor
        cdef size_t function_address, signature_address
        cdef int status
        if self.function == NULL:
            function_address, signature_address = self.load(self.name)
            self.signature = <const uint8_t*>signature_address
            self.function = <Function>function_address
        cursor.code, cursor.word = self.signature + 1, words
        try:
            pack_value(arguments, &cursor)
        except TypeError as error:
            raise TypeError(f"In a call of the kernel {self.name}: {error}") from None
        with nogil:
            status = self.function(&result, words)
        if status:
            raise IndexError(f"The kernel {self.name} failed a bounds check.")
        if self.signature[0] == b"F":
            return result.real
        return result.flag != 0 if self.signature[0] == b"B" else None
