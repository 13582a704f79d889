# Dense lines, four at a time.

from linmod._primitives.lines cimport Line, Lines, Window, entries, entry, line_of, segment
from linmod._primitives.simd cimport LANES, add_lanes, load, splat, store, vec


cdef inline Py_ssize_t groups(Window window) noexcept nogil:
    return (window[1] - window[0] + 3) // 4


cdef inline Py_ssize_t four_lines(
    const Lines* X, Window window, Py_ssize_t group, Line* x, Py_ssize_t* numbers
) noexcept nogil:
    """Four dense lines that make steady streams from memory: short ones come from each quarter of the window.

    Return how many there are. A missing one repeats the first.
    """
    cdef Py_ssize_t i, count = 0
    for i in range(4):
        numbers[i] = window[0] + (4 * group + i if X.stride >= 16384 else i * groups(window) + group)
        count += numbers[i] < window[1]
        x[i] = segment(line_of(X, numbers[i if numbers[i] < window[1] else 0]), window[2], window[3])
    return count


cdef inline void add_four_lines(const Line* x, const double* a, double* sums, double* squares) noexcept nogil:
    """Add a[0] x[0] + ... + a[3] x[3] to `sums`, and likewise the squares unless that is NULL. x is dense."""
    cdef Line x0 = x[0], x1 = x[1], x2 = x[2], x3 = x[3]
    cdef vec a0 = splat(a[0]), a1 = splat(a[1]), a2 = splat(a[2]), a3 = splat(a[3]), v0, v1, v2, v3
    cdef double e0, e1, e2, e3
    cdef Py_ssize_t i = 0
    x1.single = x2.single = x3.single = x0.single  # so that the compiler sees one branch, not four
    x1.shifts = x2.shifts = x3.shifts = x0.shifts
    while i + LANES <= x0.size:
        v0, v1, v2, v3 = entries(x0, i), entries(x1, i), entries(x2, i), entries(x3, i)
        store(sums + i, load(sums + i) + a0 * v0 + a1 * v1 + a2 * v2 + a3 * v3)
        if squares:
            store(squares + i, load(squares + i) + a0 * v0 * v0 + a1 * v1 * v1 + a2 * v2 * v2 + a3 * v3 * v3)
        i += LANES
    for i in range(i, x0.size):
        e0, e1, e2, e3 = entry(x0, i), entry(x1, i), entry(x2, i), entry(x3, i)
        sums[i] += a[0] * e0 + a[1] * e1 + a[2] * e2 + a[3] * e3
        if squares:
            squares[i] += a[0] * e0 * e0 + a[1] * e1 * e1 + a[2] * e2 * e2 + a[3] * e3 * e3


cdef inline void dot_four_lines(const Line* x, const double* v, double* dots) noexcept nogil:
    """Four dense lines stream from memory faster together, and read v once."""
    cdef Line x0 = x[0], x1 = x[1], x2 = x[2], x3 = x[3]
    cdef vec s0 = splat(0), s1 = splat(0), s2 = splat(0), s3 = splat(0), values
    cdef double d0, d1, d2, d3
    cdef Py_ssize_t i = 0
    x1.single = x2.single = x3.single = x0.single
    x1.shifts = x2.shifts = x3.shifts = x0.shifts
    while i + LANES <= x0.size:
        values = load(v + i)
        s0 += values * entries(x0, i)
        s1 += values * entries(x1, i)
        s2 += values * entries(x2, i)
        s3 += values * entries(x3, i)
        i += LANES
    d0, d1, d2, d3 = add_lanes(s0), add_lanes(s1), add_lanes(s2), add_lanes(s3)
    for i in range(i, x0.size):
        d0, d1 = d0 + v[i] * entry(x0, i), d1 + v[i] * entry(x1, i)
        d2, d3 = d2 + v[i] * entry(x2, i), d3 + v[i] * entry(x3, i)
    dots[0], dots[1], dots[2], dots[3] = d0, d1, d2, d3
