# Loops over contiguous vectors, for lengths at which a BLAS call would cost more than the work.

from libc.math cimport fabs
from libc.stdint cimport int64_t
from libc.string cimport memcpy

from linmod._primitives.simd cimport LANES, add_lanes, lane, larger, load, splat, store, vec


cdef inline double dot(Py_ssize_t n, const double* x, const double* y) noexcept nogil:
    cdef vec even = splat(0), odd = splat(0)
    cdef double rest = 0
    cdef Py_ssize_t i = 0
    while i + 2 * LANES <= n:
        even += load(x + i) * load(y + i)
        odd += load(x + i + LANES) * load(y + i + LANES)
        i += 2 * LANES
    if i + LANES <= n:
        even += load(x + i) * load(y + i)
        i += LANES
    while i < n:
        rest += x[i] * y[i]
        i += 1
    return add_lanes(even + odd) + rest if n >= LANES else rest


cdef inline double total_of(Py_ssize_t n, const double* x) noexcept nogil:
    cdef vec sums = splat(0)
    cdef double rest = 0
    cdef Py_ssize_t i
    for i in range(n // LANES):
        sums += load(x + i * LANES)
    for i in range(n // LANES * LANES, n):
        rest += x[i]
    return add_lanes(sums) + rest


cdef inline double absolute_dot(Py_ssize_t n, const double* x, const double* y) noexcept nogil:
    """The sum of |x y|."""
    cdef vec total = splat(0), product
    cdef double rest = 0
    cdef Py_ssize_t i = 0
    while i + LANES <= n:
        product = load(x + i) * load(y + i)
        total += larger(product, -product)
        i += LANES
    for i in range(i, n):
        rest += fabs(x[i] * y[i])
    return add_lanes(total) + rest


cdef inline void axpy(Py_ssize_t n, double a, const double* x, double* y) noexcept nogil:
    """y += a x."""
    cdef Py_ssize_t i = 0
    while i + LANES <= n:
        store(y + i, load(y + i) + splat(a) * load(x + i))
        i += LANES
    while i < n:
        y[i] += a * x[i]
        i += 1


cdef inline void axpy4(Py_ssize_t n, const double* a, const double** x, double* y) noexcept nogil:
    """y += a[0] x[0] + ... + a[3] x[3], reading and writing y once."""
    cdef double a0 = a[0], a1 = a[1], a2 = a[2], a3 = a[3]
    cdef const double* x0 = x[0]
    cdef const double* x1 = x[1]
    cdef const double* x2 = x[2]
    cdef const double* x3 = x[3]
    cdef Py_ssize_t i = 0
    while i + LANES <= n:
        store(y + i, load(y + i) + splat(a0) * load(x0 + i) + splat(a1) * load(x1 + i)
              + splat(a2) * load(x2 + i) + splat(a3) * load(x3 + i))
        i += LANES
    while i < n:
        y[i] = y[i] + a0 * x0[i] + a1 * x1[i] + a2 * x2[i] + a3 * x3[i]
        i += 1


cdef inline void add_rows(
    Py_ssize_t count, const Py_ssize_t* rows, const double* a, const double* A, Py_ssize_t stride,
    Py_ssize_t n, double* y,
) noexcept nogil:
    """y += the sum over i < count of a[i] A[rows[i], :n]."""
    cdef const double* x[4]
    cdef Py_ssize_t i = 0, r
    while i + 4 <= count:
        for r in range(4):
            x[r] = A + rows[i + r] * stride
        axpy4(n, a + i, x, y)
        i += 4
    while i < count:
        axpy(n, a[i], A + rows[i] * stride, y)
        i += 1


cdef inline double largest(Py_ssize_t n, const double* x) noexcept nogil:
    """The largest of n >= 1 values."""
    cdef vec tops = splat(x[0])
    cdef double top = x[0]
    cdef Py_ssize_t i = 0
    while i + LANES <= n:
        tops = larger(load(x + i), tops)
        i += LANES
    while i < n:
        top = max(top, x[i])
        i += 1
    for i in range(LANES):
        top = max(top, lane(tops, i))
    return top


# A rank is a non-negative score whose last bits are replaced by its index. The largest rank of a loop gives
# both, to 8 digits and with ties to the first index, and compilers vectorise a maximum of integers.
cdef enum:
    INDEX_BITS = 0xFFFFFF


cdef inline int64_t rank(double score, Py_ssize_t index) noexcept nogil:
    cdef int64_t bits
    memcpy(&bits, &score, sizeof(bits))
    return (bits | <int64_t> INDEX_BITS) - index


cdef inline Py_ssize_t ranked_index(int64_t rank) noexcept nogil:
    return <int64_t> INDEX_BITS - (rank & <int64_t> INDEX_BITS)
