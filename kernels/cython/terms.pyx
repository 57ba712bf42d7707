"""From texts as sequences of word codes to rows of weighted terms.

A ragged array is a pair (starts, items), whose row i is items[starts[i] : starts[i + 1]].
"""

from cpython.unicode cimport PyUnicode_DATA, PyUnicode_GET_LENGTH, PyUnicode_KIND, PyUnicode_READ
from libc.math cimport logf
from libc.stdint cimport uint8_t, uint64_t

include "arrays.pxi"

cdef enum:
    WORD, PREFIX, NGRAM  # the types of term

cdef enum:
    MAX_NGRAM_CHARACTERS = 40  # of a word; the rest has no n-grams
    BUCKET_SHIFT = 36  # a hash's higher bits select the range of the binary search

cdef uint64_t FNV_BASIS = 0xCBF29CE484222325ULL

ctypedef fused integer:
    int32_t
    int64_t


cdef inline uint64_t add_character(uint64_t state, uint64_t character) noexcept:
    return (state ^ character) * 0x100000001B3ULL


cdef inline uint64_t add_characters(
    uint64_t state, str text, Py_ssize_t start, Py_ssize_t stop
) noexcept:
    cdef Py_ssize_t k
    for k in range(max(start, 0), min(stop, PyUnicode_GET_LENGTH(text))):
        state = add_character(state, PyUnicode_READ(PyUnicode_KIND(text), PyUnicode_DATA(text), k))
    return state


cdef inline int64_t finish_hash(uint64_t state) noexcept:
    return ((state ^ (state >> 32)) * 0x9E3779B97F4A7C15ULL) >> 16


def hash_terms(list terms):
    """48 bits for each string, from FNV-1a over its code points. Model files depend on them."""
    return hash_word_terms(terms, (), 0)[1]


def hash_word_terms(list words, tuple prefixes, Py_ssize_t ngram_length):
    """Return a ragged array of the hashes of each word and of its parts, and each term's type.

    For each (length, min_word_length) of `prefixes`, a part is word[:length] + "-". An n-gram is
    "#" and a window of the word between two spaces. No word has either mark.
    """
    cdef Py_ssize_t i, k, length, min_length, size = 0, capacity = len(words) * (1 + len(prefixes))
    cdef uint64_t state
    cdef str word
    if ngram_length:
        for i in range(len(words)):
            capacity += min(len(<str?>words[i]), MAX_NGRAM_CHARACTERS) + 2
    row_starts = allocate_vector(len(words) + 1, cnp.NPY_INT64)
    term_hashes = allocate_vector(capacity, cnp.NPY_INT64)
    term_types = allocate_vector(capacity, cnp.NPY_UINT8)
    cdef int64_t* starts = get_int64_data(row_starts)
    cdef int64_t* hashes = get_int64_data(term_hashes)
    cdef uint8_t* types = <uint8_t*>get_data(term_types, cnp.NPY_UINT8)
    starts[0] = 0
    for i in range(len(words)):
        word = <str?>words[i]
        hashes[size], types[size] = finish_hash(add_characters(FNV_BASIS, word, 0, len(word))), WORD
        size += 1
        for length, min_length in prefixes:
            if len(word) >= min_length:
                state = add_character(add_characters(FNV_BASIS, word, 0, length), ord("-"))
                hashes[size], types[size] = finish_hash(state), PREFIX
                size += 1
        length = min(len(word), MAX_NGRAM_CHARACTERS)
        for k in range(-1, length + 2 - ngram_length if ngram_length else -1):
            state = add_character(FNV_BASIS, ord("#"))
            if k < 0:
                state = add_character(state, ord(" "))
            state = add_characters(state, word, k, min(k + ngram_length, length))
            if k + ngram_length > length:
                state = add_character(state, ord(" "))
            hashes[size], types[size] = finish_hash(state), NGRAM
            size += 1
        starts[i + 1] = size
    return row_starts, term_hashes[:size], term_types[:size]


cdef inline int64_t find_index(
    const integer* items, int64_t low, int64_t high, integer item
) noexcept nogil:
    """Search items[low:high], which are sorted. Return -1 if the item is absent."""
    cdef int64_t span = high - low
    while span > 1:
        low += (span >> 1) * (items[low + (span >> 1)] <= item)
        span -= span >> 1
    return low if span and items[low] == item else -1


def build_search_table(hashes):
    """Return the sorted hashes, their columns, and the start of each bucket of them."""
    columns = hashes.argsort(stable=True)
    sorted_hashes = hashes[columns]
    bounds = cnp.PyArray_Arange(0, (1 << 48 - BUCKET_SHIFT) + 1, 1, cnp.NPY_INT64) << BUCKET_SHIFT
    return sorted_hashes, columns.astype("i4"), sorted_hashes.searchsorted(bounds)


def find_term_columns(row_starts, term_hashes, tuple search_table):
    """Return each word's own column or -1, and a ragged array of all its terms' columns."""
    cdef Py_ssize_t row, k, index, size = 0, row_count = len(row_starts) - 1
    word_column_array = allocate_vector(row_count, cnp.NPY_INT32)
    term_start_array = allocate_vector(row_count + 1, cnp.NPY_INT64)
    term_column_array = allocate_vector(len(term_hashes), cnp.NPY_INT32)
    cdef const int64_t* starts = get_int64_data(row_starts)
    cdef const int64_t* hashes = get_int64_data(term_hashes)
    cdef const int64_t* sorted_hashes = get_int64_data(search_table[0])
    cdef const int32_t* columns = get_int32_data(search_table[1])
    cdef const int64_t* buckets = get_int64_data(search_table[2])
    cdef const int64_t* bucket
    cdef int32_t* out_word_columns = get_int32_data(word_column_array)
    cdef int64_t* out_starts = get_int64_data(term_start_array)
    cdef int32_t* out_columns = get_int32_data(term_column_array)
    with nogil:
        out_starts[0] = 0
        for row in range(row_count):
            for k in range(starts[row], starts[row + 1]):
                bucket = &buckets[hashes[k] >> BUCKET_SHIFT]
                index = find_index(sorted_hashes, bucket[0], bucket[1], hashes[k])
                out_columns[size] = columns[index] if index >= 0 else -1
                if k == starts[row]:
                    out_word_columns[row] = out_columns[size]
                size += index >= 0
            out_starts[row + 1] = size
    return word_column_array, term_start_array, term_column_array[:size]


def expand_items(rows, table):
    """Return the ragged array `rows`, with each item replaced by that row of `table`."""
    cdef const int64_t* starts = get_int64_data(rows[0])
    cdef const int32_t* items = get_int32_data(rows[1])
    cdef const int64_t* table_starts = get_int64_data(table[0])
    cdef const int32_t* table_items = get_int32_data(table[1])
    cdef Py_ssize_t row, k, i, size = 0, row_count = len(rows[0]) - 1
    with nogil:
        for k in range(starts[0], starts[row_count]):
            size += table_starts[items[k] + 1] - table_starts[items[k]]
    result = allocate_vector(row_count + 1, cnp.NPY_INT64), allocate_vector(size, cnp.NPY_INT32)
    cdef int64_t* out_starts = get_int64_data(result[0])
    cdef int32_t* out_items = get_int32_data(result[1])
    with nogil:
        size = out_starts[0] = 0
        for row in range(row_count):
            for k in range(starts[row], starts[row + 1]):
                for i in range(table_starts[items[k]], table_starts[items[k] + 1]):
                    out_items[size] = table_items[i]
                    size += 1
            out_starts[row + 1] = size
    return result


def count_terms(row_words, word_column_array, word_terms, pairs, Py_ssize_t width, position_weights):
    """Return the CSR arrays of each row's terms and pairs of words, in order of appearance.

    `word_column_array` and `word_terms` are from `find_term_columns`. The pairs are the last columns:
    `pairs` has the sorted second words of each first word. A value is 1 + ln(count), times the
    weight of the first position.
    """
    cdef const int64_t* starts = get_int64_data(row_words[0])
    cdef const int32_t* words = get_int32_data(row_words[1])
    cdef const int32_t* word_columns = get_int32_data(word_column_array)
    cdef const int64_t* term_starts = get_int64_data(word_terms[0])
    cdef const int32_t* term_columns = get_int32_data(word_terms[1])
    cdef const int64_t* pair_starts = get_int64_data(pairs[0])
    cdef const int32_t* second_words = get_int32_data(pairs[1])
    cdef const float* weights = get_float32_data(position_weights)
    cdef Py_ssize_t row, k, i, first, size = 0, capacity = 1, row_count = len(row_words[0]) - 1
    cdef Py_ssize_t first_pair = width - len(pairs[1]), last = len(position_weights) - 1
    cdef int64_t pair
    cdef int32_t word, previous
    scratch = allocate_vector(width + 1 + starts[row_count], cnp.NPY_INT32)
    cdef int32_t* counts = get_int32_data(scratch)  # only those in use are zeroed
    cdef int32_t* pair_columns = counts + width + 1  # for each word; `width` if it ends no pair
    with nogil:
        for row in range(row_count):
            previous = -1
            for k in range(starts[row], starts[row + 1]):
                word, pair = word_columns[words[k]], -1
                if previous >= 0 and word >= 0:
                    pair = find_index(
                        second_words, pair_starts[previous], pair_starts[previous + 1], word
                    )
                previous, pair_columns[k] = word, first_pair + pair if pair >= 0 else width
                counts[pair_columns[k]] = 0
                for i in range(term_starts[words[k]], term_starts[words[k] + 1]):
                    counts[term_columns[i]] = 0
                capacity += 1 + term_starts[words[k] + 1] - term_starts[words[k]]
        counts[width] = 1  # so that it is never stored
    out_indptr = allocate_vector(row_count + 1, cnp.NPY_INT64)
    out_indices = allocate_vector(capacity, cnp.NPY_INT32)
    out_values = allocate_vector(capacity, cnp.NPY_FLOAT32)
    cdef int64_t* indptr = get_int64_data(out_indptr)
    cdef int32_t* indices = get_int32_data(out_indices)
    cdef float* values = get_float32_data(out_values)
    cdef float weight
    with nogil:
        indptr[0] = 0
        for row in range(row_count):
            first = size
            for k in range(starts[row], starts[row + 1]):
                weight = weights[min(k - starts[row], last)]
                for i in range(term_starts[words[k]], term_starts[words[k] + 1]):
                    indices[size], values[size] = term_columns[i], weight
                    size += counts[term_columns[i]] == 0
                    counts[term_columns[i]] += 1
                indices[size], values[size] = pair_columns[k], weight
                size += counts[pair_columns[k]] == 0
                counts[pair_columns[k]] += pair_columns[k] < width
            for k in range(first, size):
                if counts[indices[k]] > 1:
                    values[k] *= 1 + logf(counts[indices[k]])
                counts[indices[k]] = 0
            indptr[row + 1] = size
    return out_indptr, out_indices[:size], out_values[:size]
