"""Scanners that find the record boundaries in a block of CSV or of a JSON array.

Both copy the complete records to an output with one terminator after each, so that pyarrow's rows
correspond to them one to one. They stop before the first incomplete record. Neither assumes a
sentinel: every loop compares its pointer with the end of the block.
"""

import numpy as np

from libc.stdint cimport int64_t
from libc.string cimport memchr, memcmp, memcpy

ctypedef const unsigned char* Pointer

cdef enum:
    QUOTE = 34
    TAB = 9
    LF = 10
    CR = 13
    SPACE = 32


cdef inline Pointer find_byte(Pointer p, Pointer end, int byte) noexcept nogil:
    """Return `end` if there is none."""
    cdef Pointer match = <Pointer>memchr(p, byte, end - p)
    return match if match else end


cdef inline Py_ssize_t count_byte(Pointer p, Pointer end, int byte) noexcept nogil:
    cdef Py_ssize_t count = 0
    cdef unsigned char partial, value = byte
    cdef int index
    while end - p >= 240:  # a count that fits a byte is vectorized with 16 lanes
        partial = 0
        for index in range(240):
            partial += p[index] == value
        count += partial
        p += 240
    for index in range(end - p):
        count += p[index] == value
    return count


def count_lines(const unsigned char[::1] block, Py_ssize_t size):
    """Count the line feeds in the first `size` bytes, 20 times as fast as `bytes.count`."""
    size = min(size, block.shape[0])
    return count_byte(&block[0], &block[0] + size, LF) if size > 0 else 0


cdef inline Pointer find_closing_quote(Pointer p, Pointer end) noexcept nogil:
    p = find_byte(p, end, QUOTE)
    while p + 1 < end and p[1] == QUOTE:
        p = find_byte(p + 2, end, QUOTE)
    return p


cdef inline bint starts_with(Pointer p, Pointer end, const char* text, int size) noexcept nogil:
    return end - p >= size and memcmp(p, text, size) == 0


cdef bint is_blank(Pointer p, Pointer end, unsigned char delimiter) noexcept nogil:
    """Whether a record has only empty cells, whitespace and dashes."""
    while p < end:
        if p[0] == delimiter or p[0] == SPACE or p[0] == TAB or p[0] == b"-":
            p += 1
        elif starts_with(p, end, b'""', 2) and not starts_with(p, end, b'"""', 3):
            p += 2
        elif starts_with(p, end, b"\xc2\xa0", 2):  # a no-break space
            p += 2
        elif starts_with(p, end, b"\xe2\x80\x93", 3) or starts_with(p, end, b"\xe2\x80\x94", 3):
            p += 3
        else:
            return False
    return True


cdef class CsvScanner:
    """Follows RFC 4180. A quote is special only at the start of a cell, after any padding.

    The record `header` is dropped. Unless `width` is 1, so are its repetitions and blank records.

    TSV has no standard quoting, so there a quote is literal if its cell is not validly closed, or
    if the lines that it would join already have `width` cells each.
    """

    cdef unsigned char delimiter
    cdef Py_ssize_t width, header_size
    cdef bytes header
    cdef Pointer end, next_lf, next_cr
    cdef unsigned char* output
    cdef bint is_final
    cdef Py_ssize_t quoted_line_count  # in the current record

    def __init__(self, str delimiter, Py_ssize_t width, bytes header=b""):
        self.delimiter, self.width, self.header = ord(delimiter), width, header
        self.header_size = len(header) or -1

    def scan(self, const unsigned char[::1] block, bint is_final):
        """Return the output, and each record's input offset, output offset and line offset.

        A last row of offsets is for the end of the complete records.
        """
        cdef Py_ssize_t size = block.shape[0], count = 0, line = 0
        cdef Pointer first = &block[0] if size else <Pointer>b""
        cdef Pointer p = first, start, header = self.header
        cdef unsigned char* record
        self.end, self.is_final = first + size, is_final
        self.next_lf, self.next_cr = find_byte(p, self.end, LF), find_byte(p, self.end, CR)
        # A TSV cell of one literal quote takes 4 bytes. Pages that are not written take no memory.
        output = np.empty((4 if self.delimiter == TAB else 1) * size + 1, np.uint8)
        capacity = count_byte(p, self.end, LF) + count_byte(self.next_cr, self.end, CR) + 2
        offsets = np.empty((capacity, 3), np.int64)
        cdef unsigned char[::1] output_view = output
        cdef int64_t[:, ::1] view = offsets
        self.output = &output_view[0]
        with nogil:
            while True:
                start, record = p, self.output
                view[count, 0], view[count, 1] = p - first, record - &output_view[0]
                view[count, 2] = line
                self.quoted_line_count = 0
                p = self.copy_record(start) if start < self.end else NULL
                if not p:
                    break
                line += 1 + self.quoted_line_count
                start = record + 3 * starts_with(record, self.output, b"\xef\xbb\xbf", 3)
                if self.output - start == self.header_size and not memcmp(start, header, self.header_size):
                    self.header_size = self.header_size if self.width > 1 else -1
                    self.output = record
                elif self.width > 1 and is_blank(start, self.output, self.delimiter):
                    self.output = record
                else:
                    self.put_byte(LF)
                    count += 1
        return output[: view[count, 1]], offsets[: count + 1]

    cdef inline void put_byte(self, unsigned char byte) noexcept nogil:
        self.output[0] = byte
        self.output += 1

    cdef inline void put_range(self, Pointer start, Pointer stop) noexcept nogil:
        memcpy(self.output, start, stop - start)
        self.output += stop - start

    cdef inline Pointer find_line_end(self, Pointer p) noexcept nogil:
        """`p` never decreases, so each search resumes only after its previous match."""
        if self.next_lf < p:
            self.next_lf = find_byte(p, self.end, LF)
        if self.next_cr < p:
            self.next_cr = find_byte(p, self.end, CR)
        return self.next_lf if self.next_lf < self.next_cr else self.next_cr

    cdef Pointer copy_record(self, Pointer start) noexcept nogil:
        """Return the start of the next record, or NULL if this one is incomplete or invalid."""
        cdef Pointer p = start, copied = start, end = self.end
        cdef Pointer line_end, quote, cell, closing, after
        cdef bint is_closed, is_literal
        cdef int is_full_row = -1  # not yet computed
        while True:
            line_end = self.find_line_end(p)
            cell = quote = find_byte(p, line_end, QUOTE)
            if quote == line_end:
                break
            while cell > start and (cell - 1)[0] == SPACE and self.delimiter != SPACE:
                cell -= 1
            p = quote + 1
            if cell > start and (cell - 1)[0] != self.delimiter:
                continue
            closing = find_closing_quote(p, end)
            after = closing + (closing < end)
            while after < end and after[0] == SPACE and self.delimiter != SPACE:
                after += 1
            is_closed = closing < end and (
                after == end or after[0] == self.delimiter or after[0] == LF or after[0] == CR
            )
            is_literal = False
            if self.delimiter == TAB:
                is_literal = not is_closed and (closing < end or self.is_final)
                if closing > line_end or closing == end or find_byte(p, closing, TAB) < closing:
                    if is_full_row < 0:
                        is_full_row = 0 < count_byte(start, line_end, TAB) == self.width - 1
                    if is_full_row and closing < line_end:
                        is_literal |= count_byte(start, line_end, QUOTE) % 2 == 0
                    elif is_full_row and self.next_lf < closing:
                        is_literal |= self.has_all_cells(self.next_lf + 1)
            if is_literal:
                self.put_range(copied, cell)
                copied = p = find_byte(p, line_end, TAB)
                self.put_quoted(cell, p)
            elif is_closed:
                if cell < quote or closing + 1 < after:  # pyarrow would keep the padding
                    self.put_range(copied, cell)
                    self.put_range(quote, closing + 1)
                    copied = after
                p = after
                if closing > line_end:
                    self.quoted_line_count += count_byte(line_end, closing, LF)
                    is_full_row = 0
            elif closing < line_end:  # as in "a" b, which pyarrow reads like pandas
                p = after
            else:
                return NULL
        if not self.is_final and line_end + (line_end < end and line_end[0] == CR) == end:
            return NULL
        self.put_range(copied, line_end)
        return line_end + (line_end < end) + starts_with(line_end, end, b"\r\n", 2)

    cdef bint has_all_cells(self, Pointer line) noexcept nogil:
        cdef Pointer line_end = find_byte(line, self.end, LF)
        return (self.is_final or line_end < self.end) and (
            count_byte(line, line_end, TAB) == self.width - 1
        )

    cdef void put_quoted(self, Pointer p, Pointer stop) noexcept nogil:
        self.put_byte(QUOTE)
        while p < stop:
            if p[0] == QUOTE:
                self.put_byte(QUOTE)
            self.put_byte(p[0])
            p += 1
        self.put_byte(QUOTE)


def split_json_array(const unsigned char[::1] block, bint is_final):
    """Rewrite an array's elements as JSON Lines. `block` starts at its '[', a ',' or its ']'.

    Return the output, each element's line offset, and the number of bytes consumed. A separator is
    consumed with the element after it, so a truncated array always leaves a remainder.
    """
    cdef Py_ssize_t size = block.shape[0], index = 0, consumed = 0, line = 0, depth = 0
    cdef Py_ssize_t written = 0, complete = 0, first_line = -1
    cdef bint in_string = False, is_escaped = False
    cdef unsigned char byte
    output, lines = np.empty(size + 1, np.uint8), []
    cdef unsigned char[::1] view = output
    while index < size and block[index] <= SPACE:
        line += block[index] == LF
        index += 1
    if index < size and block[index] != b"]":
        for index in range(index + 1, size):
            byte = block[index]
            if in_string:
                in_string = is_escaped or byte != QUOTE
                is_escaped = byte == b"\\" and not is_escaped
            elif byte == SPACE or byte == LF or byte == CR or byte == TAB:
                line += byte == LF
                if first_line < 0 or view[written - 1] == SPACE:
                    continue
                byte = SPACE
            elif depth == 0 and (byte == b"," or byte == b"]"):
                if first_line >= 0:
                    lines.append(first_line)
                    view[written] = LF
                    written += 1
                complete, consumed, first_line = written, index, -1
                if byte == b"]":
                    break
                continue
            else:
                in_string = byte == QUOTE
                depth += (byte == b"[" or byte == b"{") - (byte == b"]" or byte == b"}")
                if first_line < 0:
                    first_line = line
            view[written] = 0 if byte == LF else byte  # in a string, both are invalid
            written += 1
    if is_final and bytes(block[consumed:]).strip() == b"]":
        consumed = size
    return output[:complete].tobytes(), np.array(lines, np.int64), consumed
