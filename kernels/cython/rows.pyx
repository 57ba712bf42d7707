"""The row scanner for ARFF, svmlight and the Extreme Classification format.

It takes text in chunks of whole lines. No loop passes a newline, and a chunk ends with a NUL, which
stops every loop too: so no input can lead a pointer out of the text.
"""

import re

import numpy as np

from cpython.unicode cimport PyUnicode_AsUTF8AndSize
from libc.math cimport NAN
from libc.stdint cimport int32_t, int64_t

include "decimal.pxi"

cdef enum:
    NUMBER, TRUTH, NOMINAL, TEXT

KINDS = {"number": NUMBER, "truth": TRUTH, "nominal": NOMINAL, "text": TEXT}

cdef int64_t MAX_EXPANDED_VALUES = 1 << 23  # up to which a sparse ARFF row is stored densely

ESCAPES = {"n": "\n", "t": "\t", "r": "\r"}


class ScanError(ValueError):
    """The arguments are a line number and the cause."""


def unescape(text):
    return re.sub(r"\\(.)", lambda m: ESCAPES.get(m[1], m[1]), text) if "\\" in text else text


cdef inline bint ends_line(char c) noexcept:
    return c == b"\n" or c == 0


cdef inline bint ends_pair(char c) noexcept:
    return c == b" " or c == b"\t" or c == b"#" or ends_line(c)


cdef inline bint ends_value(char c) noexcept:
    return c == b"," or c == b"}" or c == b"\n"


cdef inline bint spells_nan(const char* p) noexcept:
    return p[0] | 32 == b"n" and p[1] | 32 == b"a" and p[2] | 32 == b"n"


cdef inline const char* skip_blanks(const char* p) noexcept:
    while p[0] == b" " or p[0] == b"\t":
        p += 1
    return p


cdef class GrowableArray:
    """An array that grows in place, so that reading needs little more memory than its result."""

    cdef object array
    cdef char* data
    cdef Py_ssize_t size, capacity

    def __init__(self, dtype):
        self.array = np.zeros(0, dtype)

    cdef inline int reserve(self, Py_ssize_t extra_count) except -1:
        cdef unsigned char[::1] memory
        if self.size + extra_count > self.capacity:
            self.array.resize(self.size + self.size // 8 + extra_count + 4096, refcheck=False)
            memory = self.array.view(np.uint8)
            self.data, self.capacity = <char*>&memory[0], len(self.array)
        return 0

    cdef inline int add_index(self, int32_t value) except -1:
        self.reserve(1)
        (<int32_t*>self.data)[self.size] = value
        self.size += 1
        return 0

    cdef inline int add_count(self, int64_t value) except -1:
        self.reserve(1)
        (<int64_t*>self.data)[self.size] = value
        self.size += 1
        return 0

    cdef inline int add_number(self, double value) except -1:
        self.reserve(1)
        (<double*>self.data)[self.size] = value
        self.size += 1
        return 0

    def finish(self):
        array = self.array
        array.resize(self.size, refcheck=False)
        self.array, self.size, self.capacity = array[:0].copy(), 0, 0
        return array


cdef class RowScanner:
    """Collects rows: as CSR arrays, or as the elements of a dense matrix in `values` alone."""

    cdef readonly GrowableArray values, indices, indptr, lines
    cdef readonly Py_ssize_t line
    cdef Py_ssize_t width
    cdef const char* p
    cdef const char* end  # after the NUL
    cdef char comment

    def __init__(self, Py_ssize_t lines_before, Py_ssize_t width):
        self.values, self.indices = GrowableArray(np.float64), GrowableArray(np.int32)
        self.indptr, self.lines = GrowableArray(np.int64), GrowableArray(np.int64)
        self.indptr.add_count(0)
        self.line, self.width = lines_before, width

    def feed(self, str text):
        cdef Py_ssize_t size
        self.p = PyUnicode_AsUTF8AndSize(text, &size)
        cdef const char* end = self.p + size
        self.end = end + 1
        while self.p < end:
            self.line += 1
            self.p = skip_blanks(self.p)
            if self.read_row():
                self.indptr.add_count(self.indices.size)
                self.lines.add_count(self.line)
            self.p = skip_blanks(self.p)
            if self.p[0] == self.comment:
                while not ends_line(self.p[0]):
                    self.p += 1
            if self.p[0] != b"\n" and self.p < end:
                self.raise_expected("the end of the line")
            self.p += 1

    cdef int read_row(self) except -1:
        """Read from the line's first character. Return whether it held a row."""
        raise NotImplementedError

    cdef inline bint at_end(self) noexcept:
        return ends_line(self.p[0]) or self.p[0] == self.comment

    cdef int raise_expected(self, str what) except -1:
        cdef Py_ssize_t size = 0
        while size < 30 and not ends_line(self.p[size]):
            size += 1
        text = self.p[:size].decode(errors="ignore")
        actual = repr(text) if size else "the end of the line or a NUL"
        raise ScanError(self.line, f"expected {what}, but found {actual}")

    cdef inline Py_ssize_t read_index(self, Py_ssize_t limit, str what) except -1:
        cdef const char* p = self.p
        cdef int64_t index = 0
        while is_digit(p[0]) and index < limit:
            index = 10 * index + (p[0] - 48)
            p += 1
        if p == self.p or index >= limit:
            self.raise_expected(f"{what} below {limit}")
        self.p = p
        return index


cdef class SvmlightScanner(RowScanner):
    """Rows like `1,4 3:0.5 7:1`. A blank line is a row only if `keeps_blank_lines`."""

    cdef readonly GrowableArray labels, label_indptr, groups
    cdef bint keeps_blank_lines

    def __init__(self, lines_before, width, keeps_blank_lines):
        super().__init__(lines_before, width)
        self.labels, self.label_indptr = GrowableArray(np.float64), GrowableArray(np.int64)
        self.label_indptr.add_count(0)
        self.groups = GrowableArray(np.float64)
        self.comment, self.keeps_blank_lines = b"#", keeps_blank_lines

    cdef int read_row(self) except -1:
        cdef const char* end
        cdef double value = 0
        if self.p[0] == b"#" or (self.at_end() and not self.keeps_blank_lines):
            return False
        while True:
            end = read_number(self.p, self.end, &value)
            if end == self.p or end[0] == b":":
                break
            self.labels.add_number(value)
            self.p = skip_blanks(end)
            if self.p[0] != b",":
                break
            self.p = skip_blanks(self.p + 1)
        self.label_indptr.add_count(self.labels.size)
        value = NAN
        if self.p[0] == b"q" and self.p[1] == b"i" and self.p[2] == b"d" and self.p[3] == b":":
            self.p = skip_blanks(read_number(self.p + 4, self.end, &value))
        self.groups.add_number(value)
        while not self.at_end():
            self.indices.add_index(self.read_index(self.width, "a feature index"))
            if self.p[0] != b":":
                self.raise_expected("':' after the feature index")
            self.p += 1
            end = read_number(self.p, self.end, &value)
            if end == self.p and spells_nan(self.p):
                end, value = self.p + 3, NAN
            if end == self.p or not ends_pair(end[0]):
                self.raise_expected("a finite number")
            self.values.add_number(value)
            self.p = skip_blanks(end)
        return True


cdef class ArffScanner(RowScanner):
    """Dense rows like `1,?,'a b'` or sparse ones like `{0 1, 2 'a b'}`. The first sets the storage.

    `levels` has a dict from text to number for each attribute but the numeric ones. That of a
    "text" attribute grows as the rows are read. A "truth" attribute is a nominal one of two values,
    and `spellings` holds them as false and true, for a match without a dict.
    """

    cdef readonly bint is_sparse
    cdef readonly GrowableArray weights
    cdef char space_delimiter  # that ends a value in this row, besides a comma or a tab
    cdef list names, levels, spellings
    cdef const int32_t[::1] kinds
    cdef const double[::1] omitted
    cdef int64_t[::1] last_line_by_column
    cdef list nonzero_when_omitted

    def __init__(self, lines_before, names, kinds, levels, spellings, omitted):
        super().__init__(lines_before, len(names))
        self.names, self.kinds, self.levels, self.spellings = names, kinds, levels, spellings
        self.omitted, self.nonzero_when_omitted = omitted, np.flatnonzero(omitted).tolist()
        self.last_line_by_column, self.comment = np.zeros(len(names), np.int64), b"%"
        self.weights = GrowableArray(np.float64)

    cdef inline double read_value(self, Py_ssize_t column) except? -1:
        """Read a value and the blanks after it."""
        cdef const char* p = self.p
        cdef const char* word
        cdef double value = 0
        cdef Py_ssize_t size, truth
        if self.kinds[column] == NUMBER:
            p = read_number(p, self.end, &value)
            if p != self.p and ends_value(p[0]):
                self.p = p
                return value
        elif self.kinds[column] == TRUTH:
            for truth in range(2):
                word, size = <bytes>self.spellings[2 * column + truth], 0
                while word[size] and p[size] == word[size]:
                    size += 1
                if size and not word[size] and ends_value(p[size]):
                    self.p = p + size
                    return truth
        return self.read_any_value(column)

    cdef double read_any_value(self, Py_ssize_t column) except? -1:
        cdef const char* start = self.p
        cdef const char* p = start
        cdef double value = 0
        cdef char quote = p[0] if p[0] == b"'" or p[0] == b'"' else 0
        if quote:
            start = p = p + 1
            while p[0] != quote:
                if ends_line(p[0]):
                    self.raise_expected("a closing quote")
                p += 1 + (p[0] == b"\\" and not ends_line(p[1]))
        else:
            while not (ends_value(p[0]) or p[0] == 0 or p[0] == b"\t" or p[0] == b"%" or p[0] == self.space_delimiter):
                p += 1
        text = start[: p - start].decode()
        text = unescape(text) if quote else text.rstrip()
        levels = self.levels[column]
        if text == "?" and not quote:
            value = NAN
        elif levels is None:
            start = skip_blanks(start)
            if text.lower() == "nan":
                value = NAN
            elif not text.strip() or skip_blanks(read_number(start, self.end, &value)) < p:
                self.raise_expected(f"a finite number for {self.names[column]!r}")
        elif self.kinds[column] == TEXT:
            value = levels.setdefault(text, len(levels))
        elif text in levels:
            value = levels[text]
        else:
            self.raise_expected(f"one of the values declared for {self.names[column]!r}")
        self.p = skip_blanks(p + (quote != 0))
        return value

    cdef inline int store_value(self, Py_ssize_t column, double value) except -1:
        if not self.is_sparse:
            (<double*>self.values.data)[self.values.size - self.width + column] = value
        elif value != 0:
            self.indices.add_index(column)
            self.values.add_number(value)
        return 0

    cdef int convert_to_sparse(self) except -1:
        cdef const double[:, ::1] dense = self.values.finish().reshape(-1, self.width)
        cdef Py_ssize_t row, column
        self.is_sparse = True
        for row in range(dense.shape[0]):
            for column in range(self.width):
                self.store_value(column, dense[row, column])
            (<int64_t*>self.indptr.data)[row + 1] = self.indices.size
        return 0

    cdef int read_row(self) except -1:
        cdef Py_ssize_t column
        cdef const char* end = self.p
        cdef double weight = 1
        if self.at_end():
            return False
        while not (ends_line(end[0]) or end[0] == b"," or end[0] == b"%"):
            end += 1
        self.space_delimiter = b" " if self.width > 1 and end[0] != b"," and self.p[0] != b"{" else 0
        if not self.lines.size:
            self.is_sparse = self.p[0] == b"{"
        elif not self.is_sparse and self.p[0] == b"{" and self.values.size > MAX_EXPANDED_VALUES:
            self.convert_to_sparse()
        if not self.is_sparse:
            self.values.reserve(self.width)
            self.values.size += self.width
        if self.p[0] == b"{":
            self.read_sparse_row()
        else:
            for column in range(self.width):
                if column and self.p[0] == b",":
                    self.p = skip_blanks(self.p + 1)
                if self.at_end():
                    raise ScanError(self.line, f"the row has {column} values, not {self.width}")
                self.store_value(column, self.read_value(column))
        if self.p[0] == b",":
            self.p = skip_blanks(self.p + 1)
        if self.p[0] == b"{":
            self.p = skip_blanks(self.p + 1)
            end = read_number(self.p, self.end, &weight)
            if end == self.p or weight < 0 or skip_blanks(end)[0] != b"}":
                self.raise_expected("a non-negative row weight followed by '}'")
            self.p = skip_blanks(skip_blanks(end) + 1)
        if not self.at_end():
            raise ScanError(self.line, f"the row has more than {self.width} values")
        self.weights.add_number(weight)
        return True

    cdef int read_sparse_row(self) except -1:
        cdef Py_ssize_t column
        self.p = skip_blanks(self.p + 1)
        while self.p[0] != b"}":
            column = self.read_index(self.width, "'}' or an attribute index")
            if self.p[0] != b" " and self.p[0] != b"\t":
                self.raise_expected("a space after the attribute index")
            if self.last_line_by_column[column] == self.line:
                raise ScanError(self.line, f"the attribute index {column} appears twice")
            self.last_line_by_column[column] = self.line
            self.p = skip_blanks(self.p)
            self.store_value(column, self.read_value(column))
            if self.p[0] == b",":
                self.p = skip_blanks(self.p + 1)
        self.p = skip_blanks(self.p + 1)
        for column in self.nonzero_when_omitted:  # an omitted nominal has its first declared value
            if self.last_line_by_column[column] != self.line:
                self.store_value(column, self.omitted[column])
        return 0
