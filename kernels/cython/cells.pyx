"""Conversion of an Arrow string column to numbers, as spreadsheets write them in any locale."""

from libc.math cimport NAN
from libc.stdint cimport int32_t, int64_t, uint64_t, uintptr_t
from libc.string cimport memchr, memcmp

include "decimal.pxi"

cdef enum:
    MAX_CELL_BYTES = 120
    MAX_WORDS = 64

cpdef enum Evidence:
    NOT_NUMERIC  # some cell is no number with this decimal separator
    NO_SEPARATOR
    AMBIGUOUS  # every separator could group thousands instead, as in 1.234
    CERTAIN


cdef struct Column:
    char decimal
    bint allows_grouped_integers
    Evidence evidence
    uint64_t word_mask  # the words that occur
    bint has_other_numbers  # than 0 and 1


cdef class NumberParser:
    """`words` gives the value of each lower-case word of up to 8 bytes: NaN, 0 or 1."""

    cdef list words
    cdef int word_count
    cdef uint64_t keys[MAX_WORDS]
    cdef double values[MAX_WORDS]

    def __init__(self, dict words):
        self.words, self.word_count = list(words.items())[:MAX_WORDS], min(len(words), MAX_WORDS)
        for index, (word, value) in enumerate(self.words):
            self.keys[index], self.values[index] = int.from_bytes(word.encode(), "little"), value

    def parse(self, array, double[:] output, str decimal, bint allows_grouped_integers):
        """Fill `output` from a chunked array, and return the `Evidence` for `decimal`.

        The other separator may group thousands: before a fraction, or if that is allowed, anywhere.
        """
        cdef Column column = Column(ord(decimal), allows_grouped_integers, NO_SEPARATOR, 0, False)
        cdef Py_ssize_t row = 0, index, first, stop
        cdef int64_t start, end
        cdef uintptr_t validity, offsets, data
        cdef bint is_large = array.type.id == 34  # LARGE_STRING
        if len(array) != len(output) or not (is_large or array.type.id == 13):  # STRING
            raise ValueError("expected a string array with the length of the output")
        for chunk in array.iterchunks():
            validity, offsets, data = [buffer.address if buffer else 0 for buffer in chunk.buffers()]
            first = chunk.offset
            stop = first + len(chunk)
            with nogil:
                for index in range(first, stop):
                    if is_large:
                        start, end = (<int64_t*>offsets)[index], (<int64_t*>offsets)[index + 1]
                    else:
                        start, end = (<int32_t*>offsets)[index], (<int32_t*>offsets)[index + 1]
                    if validity and not (<unsigned char*>validity)[index >> 3] >> (index & 7) & 1:
                        end = start
                    if not self.parse_cell(<char*>data + start, end - start, &output[row], &column):
                        column.evidence = NOT_NUMERIC
                        break
                    row += 1
            if column.evidence == NOT_NUMERIC:
                return NOT_NUMERIC
        if column.word_mask:
            truths = {w for i, (w, v) in enumerate(self.words) if column.word_mask >> <int>i & 1 and v == v}
            letters = "".join(sorted(word for word in truths if len(word) == 1))
            if (truths and column.has_other_numbers) or letters not in ("", "ft", "ny"):
                return NOT_NUMERIC  # F alone may be a sex
        return column.evidence

    cdef inline int parse_cell(self, const char* p, Py_ssize_t size, double* value, Column* column) except -1 nogil:
        """Return whether the cell is a number or a word."""
        cdef char text[MAX_CELL_BYTES]
        cdef Py_ssize_t index, length
        cdef uint64_t key = 0
        cdef const char* separator
        if size == 1 and is_digit(p[0]):  # as in a label column
            value[0] = p[0] - 48
            column.has_other_numbers |= p[0] > 49
            return True
        while size and <unsigned char>(p[0] - 33) > 93 and get_padding(p, size, p):
            index = get_padding(p, size, p)
            p += index
            size -= index
        while size and <unsigned char>(p[size - 1] - 33) > 93 and get_padding(p, size, p + size - 1):
            size -= get_padding(p, size, p + size - 1)
        if not size:
            value[0] = NAN
            return True
        if column.decimal != b"." or read_number(p, p + size, value) != p + size:
            length = normalize_number(p, size, text, column) if size <= MAX_CELL_BYTES else 0
            if not length or read_number(text, text + length, value) != text + length:
                if size > 8:
                    return False
                for index in range(size):
                    key |= <uint64_t><unsigned char>(p[index] + 32 * (65 <= p[index] <= 90)) << (8 * index)
                for index in range(self.word_count):
                    if self.keys[index] == key and p[size - 1]:
                        value[0] = self.values[index]
                        column.word_mask |= 1ULL << index
                        return True
                return False
        column.has_other_numbers |= value[0] != 0 and value[0] != 1
        if column.evidence != CERTAIN:
            separator = <const char*>memchr(p, column.decimal, size)
            if separator:
                index = p[0] == b"-" or p[0] == b"+"
                column.evidence = AMBIGUOUS
                if p + size - separator != 4 or not 0 < separator - p - index < 4 or p[index] == b"0":
                    column.evidence = CERTAIN
        return True


cdef inline int get_padding(const char* p, Py_ssize_t size, const char* edge) noexcept nogil:
    """Return the length of the whitespace character at the first or the last byte of a cell."""
    if edge[0] == b" " or 9 <= edge[0] <= 13:
        return 1
    return 2 * (size > 1 and memcmp(edge - (edge > p), b"\xc2\xa0", 2) == 0)  # a no-break space


cdef Py_ssize_t normalize_number(const char* p, Py_ssize_t size, char* text, Column* column) noexcept nogil:
    """Rewrite with a decimal point, an ASCII minus and no grouping. Return the length, or 0."""
    cdef char thousands = b"," if column.decimal == b"." else b"."
    cdef Py_ssize_t index = 0, length = 0, run = 0
    cdef bint is_grouped = False
    if size > 3 and memcmp(p, b"\xe2\x88\x92", 3) == 0:
        text[0], length, index = b"-", 1, 3
    elif p[0] == b"-" or p[0] == b"+":
        text[0], length, index = p[0], 1, 1
    while index < size and (is_digit(p[index]) or p[index] == thousands):
        if p[index] != thousands:
            text[length] = p[index]
            length += 1
            run += 1
        elif run == 3 or (0 < run < 3 and not is_grouped):
            is_grouped, run = True, 0
        else:
            return 0
        index += 1
    if is_grouped and (run != 3 or not (p[index] == column.decimal if index < size else column.allows_grouped_integers)):
        return 0
    while index < size:
        text[length] = b"." if p[index] == column.decimal else p[index]
        length += 1
        index += 1
    return length
