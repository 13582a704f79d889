# exp and log with no branch or call, so that loops over them vectorise. Both are good to a few units of rounding.

from libc.stdint cimport uint64_t
from libc.string cimport memcpy


cdef inline uint64_t _bits(double x) noexcept nogil:
    cdef uint64_t bits
    memcpy(&bits, &x, 8)
    return bits


cdef inline double _double(uint64_t bits) noexcept nogil:
    cdef double x
    memcpy(&x, &bits, 8)
    return x


cdef inline double exp(double x) noexcept nogil:
    """It stops at e^-708 and e^709, short of underflow and overflow."""
    x = min(max(x, -708.0), 709.0)
    cdef double shifted = x * 1.4426950408889634 + 6755399441055744.0  # rounds to an integer, in the low bits
    cdef double n = shifted - 6755399441055744.0
    cdef double r = (x - n * 0.6931471803691238) - n * 1.9082149292705877e-10, r2 = r * r
    cdef double even = 1 / 2. + r2 * (1 / 24. + r2 * (1 / 720. + r2 * (1 / 40320. + r2 * (
        1 / 3628800. + r2 * (1 / 479001600.)))))
    cdef double odd = 1 / 6. + r2 * (1 / 120. + r2 * (1 / 5040. + r2 * (1 / 362880. + r2 * (
        1 / 39916800. + r2 * (1 / 6227020800.)))))
    return (1 + (r + r2 * (even + r * odd))) * _double((_bits(shifted) + 1023) << 52)


cdef inline double log(double x) noexcept nogil:
    """For a positive, normal x = m 2^n with m within a factor of sqrt(2) of 1, by the series of atanh."""
    cdef uint64_t exponent = (_bits(x) + 0x00095F619980C433ULL) >> 52
    cdef double n = _double(exponent | 0x4330000000000000ULL) - 4503599627371519.0
    cdef double m = _double(_bits(x) - ((exponent - 1023) << 52))
    cdef double s = (m - 1) / (m + 1), z = s * s
    cdef double series = 1 / 3. + z * (1 / 5. + z * (1 / 7. + z * (1 / 9. + z * (1 / 11. + z * (1 / 13. + z * (
        1 / 15. + z * (1 / 17. + z * (1 / 19.))))))))
    return n * 0.6931471805599453 + 2 * (s + s * z * series)


cdef inline double log1p(double x) noexcept nogil:
    cdef double rounded = 1 + x
    return log(rounded) + (x - (rounded - 1)) / rounded
