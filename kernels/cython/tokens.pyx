"""Dictionary encoding of texts' whitespace-delimited chunks, and of tokens."""

import os

import numpy as np

from libc.stdint cimport uint8_t, uint32_t, uint64_t
from libc.stdlib cimport calloc, free
from libc.string cimport memcmp

include "arrays.pxi"

# No result depends on it. It is random so that no text can be made of colliding chunks.
cdef uint64_t HASH_SEED = int.from_bytes(os.urandom(8))

cdef struct Slot:
    uint32_t hash
    int32_t code
    int64_t end  # of the chunk and its newline, among the distinct chunks; 0 in an empty slot

cdef struct HashTable:
    Slot* slots
    uint32_t mask


cdef inline bint is_whitespace(uint8_t byte) noexcept nogil:
    return byte == b" " or <uint8_t>(byte - 9) < 5


cdef int resize_table(HashTable* table, size_t slot_count) except -1 nogil:
    cdef Slot* slots = <Slot*>calloc(slot_count, sizeof(Slot))
    cdef size_t i, index
    if not slots:
        raise MemoryError
    for i in range(<size_t>table.mask + 1 if table.slots else 0):
        if table.slots[i].end:
            index = table.slots[i].hash & (slot_count - 1)
            while slots[index].end:
                index = (index + 1) & (slot_count - 1)
            slots[index] = table.slots[i]
    free(table.slots)
    table.slots, table.mask = slots, slot_count - 1
    return 0


def encode_chunks(buffer, row_offsets):
    """Split each buffer[row_offsets[i] : row_offsets[i + 1]] at ASCII whitespace.

    Return the row starts, the chunks' codes, and the distinct chunks, each followed by a newline.
    """
    text_array = np.frombuffer(buffer, np.uint8)
    cdef const uint8_t* text = <uint8_t*>get_data(text_array, cnp.NPY_UINT8)
    cdef const int64_t* offsets = get_int64_data(row_offsets)
    cdef Py_ssize_t row, k, start, length, row_count = len(row_offsets) - 1, size = 0, end = 1
    cdef Py_ssize_t capacity = offsets[row_count] - offsets[0] + row_count + 1
    row_starts = allocate_vector(row_count + 1, cnp.NPY_INT64)
    chunk_codes = allocate_vector(capacity // 2, cnp.NPY_INT32)
    lines = allocate_vector(capacity + 1, cnp.NPY_UINT8)
    cdef int64_t* starts = get_int64_data(row_starts)
    cdef int32_t* codes = get_int32_data(chunk_codes)
    cdef uint8_t* distinct = <uint8_t*>get_data(lines, cnp.NPY_UINT8)
    cdef HashTable table = HashTable(NULL, 0)
    cdef Slot* slot
    cdef uint64_t state
    cdef uint32_t hash, code_count = 0
    try:
        with nogil:
            resize_table(&table, 64)
            starts[0], distinct[0] = 0, b"\n"
            for row in range(row_count):
                k = offsets[row]
                while k < offsets[row + 1]:
                    start, state = k, HASH_SEED
                    # The chunk is appended as it is read, and stays only if it is new.
                    while k < offsets[row + 1] and not is_whitespace(text[k]):
                        distinct[end + k - start] = text[k]
                        state = (state ^ text[k]) * 0x9E3779B97F4A7C15ULL
                        k += 1
                    length, k = k - start, k + 1
                    if not length:
                        continue
                    hash = ((state ^ (state >> 32)) * 0x9E3779B97F4A7C15ULL) >> 32
                    slot = &table.slots[hash & table.mask]
                    while slot.end and not (
                        slot.hash == hash
                        and slot.end > length + 1
                        and distinct[slot.end - length - 2] == b"\n"
                        and not memcmp(&distinct[slot.end - length - 1], &text[start], length)
                    ):
                        slot = &table.slots[(slot - table.slots + 1) & table.mask]
                    codes[size] = slot.code if slot.end else code_count
                    size += 1
                    if not slot.end:
                        distinct[end + length] = b"\n"
                        end += length + 1
                        slot[0] = Slot(hash, code_count, end)
                        code_count += 1
                        if code_count > table.mask // 2:
                            resize_table(&table, 2 * (<size_t>table.mask + 1))
                starts[row + 1] = size
    finally:
        free(table.slots)
    return row_starts, chunk_codes[:size], (<char*>distinct)[1:end]


def encode_tokens(list tokens):
    """A newline token ends a row. Return the row starts, the others' codes, and the distinct ones."""
    row_starts = allocate_vector(len(tokens) + 1, cnp.NPY_INT64)
    token_codes = allocate_vector(len(tokens), cnp.NPY_INT32)
    cdef int64_t* starts = get_int64_data(row_starts)
    cdef int32_t* codes = get_int32_data(token_codes)
    cdef Py_ssize_t row_count = 0, size = 0
    cdef dict code_by_token = {}
    starts[0] = 0
    for token in tokens:
        if <str?>token == "\n":
            row_count += 1
            starts[row_count] = size
        else:
            codes[size] = code_by_token.setdefault(token, len(code_by_token))
            size += 1
    return row_starts[: row_count + 1], token_codes[:size], list(code_by_token)
