# Correctly rounded parsing of decimal numbers.

from libc.math cimport fma, isinf
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy

cdef double POWERS[23]
POWERS[:] = [float(10**exponent) for exponent in range(23)]


cdef inline bint is_digit(char c) noexcept nogil:
    return <unsigned char>(c - 48) < 10


cdef inline const char* read_digits(const char* p, const char* end, uint64_t* digits) noexcept nogil:
    """Append a run of digits to `digits`, 8 at a time where possible."""
    cdef uint64_t word, value = digits[0], ones = 0x0101010101010101, mask = 0x000000FF000000FF
    while end - p >= 8:
        memcpy(&word, p, 8)  # little-endian, like every platform of Numba
        if ((word + 0x46 * ones) | (word - 0x30 * ones)) & (0x80 * ones):
            break
        word -= 0x30 * ones
        word = 10 * word + (word >> 8)
        word = (word & mask) * (100 + (1000000ULL << 32)) + ((word >> 16) & mask) * (1 + (10000ULL << 32))
        value = 100000000 * value + (word >> 32)
        p += 8
    while p < end and is_digit(p[0]):
        value = 10 * value + (p[0] - 48)
        p += 1
    digits[0] = value
    return p


cdef inline const char* read_number(const char* start, const char* end, double* result) except? NULL nogil:
    """Read a finite number and return its end, or `start` if there is none. `start` < `end`."""
    cdef const char* first = start + ((start[0] == b"-") | (start[0] == b"+"))
    cdef const char* p = first
    cdef const char* part
    cdef uint64_t digits = 0, exponent = 0
    cdef Py_ssize_t count, scale = 0
    cdef double high, value, remainder
    while p < end and is_digit(p[0]):
        digits = 10 * digits + (p[0] - 48)
        p += 1
    count = p - first
    if p < end and p[0] == b".":
        part = p + 1
        p = read_digits(part, end, &digits)
        scale = p - part
        count += scale
    if not count:
        return start
    if end - p > 1 and p[0] | 32 == b"e":
        part = p + 1 + (p[1] == b"-" or p[1] == b"+")
        if part < end and is_digit(part[0]):
            p = read_digits(part, end, &exponent)
            exponent = exponent if p - part < 5 else 1ULL << 40
            scale += <int64_t>exponent if (part - 1)[0] == b"-" else -<int64_t>exponent
    if count > 19:  # leading zeros cannot overflow
        while first < p and (first[0] == b"0" or first[0] == b"."):
            count -= first[0] == b"0"
            first += 1
    if count <= 19 and -22 <= scale <= 22 and (scale >= 0 or not digits >> 53):
        # One operation on two exact numbers rounds correctly.
        high = <double>digits if digits >> 63 else <double><int64_t>digits
        value = high / POWERS[scale] if scale > 0 else high * POWERS[-scale]
        remainder = 0
        if digits >> 53:  # not exact: add the remainder, unless the sum is next to a tie
            remainder = fma(-value, POWERS[scale], high) + <int64_t>(digits - <uint64_t>high)
            remainder /= POWERS[scale]
        if value + remainder * 0.999999 == value + remainder * 1.000001:
            result[0] = (value + remainder) * (1 - 2 * (start[0] == b"-"))
            return p
    with gil:
        result[0] = float(start[: p - start])
    return start if isinf(result[0]) else p
