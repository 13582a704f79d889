"""Passes over X: products with vectors, and column sums.

Each adds to `out` the part that lies in a window, so that threads can share a pass. A sparse window must hold whole
lines, and sparse shifts are left to the caller.
"""

from linmod._matrix cimport Matrix
from linmod._primitives.fours cimport add_four_lines, dot_four_lines, four_lines, groups
from linmod._primitives.interrupt cimport spend
from linmod._primitives.lines cimport Line, Lines, Window, add_line_sums, line_axpy, line_dot, line_of, segment, stored
from linmod._primitives.simd cimport LANES, load, splat, store, vec
from linmod._primitives.vectors cimport axpy


cdef Window by_line(Matrix X, Window window) noexcept nogil:
    """The window as (first line, end line, first position, end position)."""
    if X.by_column:
        return window[2], window[3], window[0], window[1]
    return window


cdef int add_dense_lines(
    const Lines* X, Window window, const double* weights, double* sums, double* squares
) except -1 nogil:
    """The weighted sum of a window's lines, and of their squares."""
    cdef Line x[4]
    cdef double a[4]
    cdef double unchecked = 0
    cdef Py_ssize_t numbers[4]
    cdef Py_ssize_t i, group, count
    for group in range(groups(window)):
        count = four_lines(X, window, group, x, numbers)
        for i in range(4):
            a[i] = 0 if i >= count else weights[numbers[i]] if weights else 1
        if squares:
            add_four_lines(x, a, sums + window[2], squares + window[2])
        else:
            add_four_lines(x, a, sums + window[2], NULL)
        spend(&unchecked, 4 * x[0].size)
    return 0


cdef int add_dense_dots(const Lines* X, Window window, const double* v, double* sums) except -1 nogil:
    """Add to `sums` the product of each of a window's lines with v."""
    cdef Line x[4]
    cdef double dots[4]
    cdef double unchecked = 0
    cdef Py_ssize_t numbers[4]
    cdef Py_ssize_t i, group, count
    for group in range(groups(window)):
        count = four_lines(X, window, group, x, numbers)
        dot_four_lines(x, v + window[2], dots)
        for i in range(count):
            sums[numbers[i]] += dots[i]
        spend(&unchecked, 4 * x[0].size)
    return 0


def add_product(Matrix X, const double[:, ::1] V, double[:, ::1] out, Window window):
    """out += X'V. V has one column unless X is sparse."""
    cdef Lines lines = X.lines
    with nogil:
        if X.sparse:
            add_sparse_product(&lines, X.by_column, by_line(X, window), &V[0, 0], V.shape[1], &out[0, 0])
        elif X.by_column:
            add_dense_dots(&lines, by_line(X, window), &V[0, 0], &out[0, 0])
        else:
            add_dense_lines(&lines, window, &V[0, 0], &out[0, 0], NULL)


cdef int add_sparse_product(
    const Lines* X, bint by_column, Window window, const double* V, Py_ssize_t k, double* sums
) except -1 nogil:
    cdef Py_ssize_t i, j
    cdef double unchecked = 0
    cdef Line x
    for j in range(window[0], window[1]):
        x = line_of(X, j)
        if k == 1 and by_column:
            sums[j] += line_dot(x, V)
        elif k == 1:
            line_axpy(x, V[j], NULL, sums)
        elif by_column:
            add_sparse_rows(x, V, k, sums + j * k)
        else:
            for i in range(x.size):
                axpy(k, stored(x, i), V + j * k, sums + x.indices[i] * k)
        spend(&unchecked, x.size * k)
    return 0


def add_normal_product(
    Matrix X, const double[::1] weights, const double[::1] w, double offset, double[::1] out, Window window
):
    """Add X'u and then the sum of u to `out`, for u = weights (X w + offset). Each row is fetched once."""
    cdef Py_ssize_t i, group, count = 1
    cdef Py_ssize_t numbers[4]
    cdef Lines lines = X.lines
    cdef double total = 0, unchecked = 0
    cdef double u[4]
    cdef Line x[4]
    with nogil:
        for group in range(window[1] - window[0] if X.sparse else groups(window)):
            if X.sparse:
                numbers[0] = window[0] + group
                x[0] = line_of(&lines, numbers[0])
                u[0] = line_dot(x[0], &w[0])
            else:
                count = four_lines(&lines, window, group, x, numbers)
                dot_four_lines(x, &w[0], u)
            for i in range(1 if X.sparse else 4):
                u[i] = 0 if i >= count else (u[i] + offset) * (1 if weights is None else weights[numbers[i]])
                total += u[i]
            if X.sparse:
                line_axpy(x[0], u[0], NULL, &out[0])
            else:
                add_four_lines(x, u, &out[0], NULL)
            spend(&unchecked, 8 * x[0].size)
        out[lines.length] += total


cdef inline void add_sparse_rows(Line x, const double* V, Py_ssize_t k, double* out) noexcept nogil:
    """out += x'V, summed in registers."""
    cdef Py_ssize_t i, c = 0
    cdef vec low, high
    while c + 2 * LANES <= k:
        low, high = load(out + c), load(out + c + LANES)
        for i in range(x.size):
            low += splat(stored(x, i)) * load(V + x.indices[i] * k + c)
            high += splat(stored(x, i)) * load(V + x.indices[i] * k + c + LANES)
        store(out + c, low)
        store(out + c + LANES, high)
        c += 2 * LANES
    if c + LANES <= k:
        low = load(out + c)
        for i in range(x.size):
            low += splat(stored(x, i)) * load(V + x.indices[i] * k + c)
        store(out + c, low)
        c += LANES
    for i in range(x.size if c < k else 0):
        axpy(k - c, stored(x, i), V + x.indices[i] * k + c, out + c)


def add_column_sums(Matrix X, const double[::1] weights, double[:, ::1] out, Window window):
    """Add each column's weighted sum to out[0], and its weighted sum of squares to out[1]."""
    cdef Py_ssize_t first, last, start, stop, i, j
    cdef Lines lines = X.lines
    cdef const double* w = NULL if weights is None else &weights[0]
    cdef double weighted, unchecked = 0
    cdef Line x
    first, last, start, stop = window = by_line(X, window)
    with nogil:
        if not X.sparse and not X.by_column:
            first = last
            add_dense_lines(&lines, window, w, &out[0, 0], &out[1, 0])
        for j in range(first, last):
            x = line_of(&lines, j)
            if X.by_column:
                x = x if X.sparse else segment(x, start, stop)
                add_line_sums(x, w + start if w else NULL, &out[0, j], &out[1, j])
            else:
                for i in range(x.size):
                    weighted = (w[j] if w else 1) * stored(x, i)
                    out[0, x.indices[i]] += weighted
                    out[1, x.indices[i]] += weighted * stored(x, i)
            spend(&unchecked, x.size)


def combine(double[:, ::1] A, const double[:, ::1] B, const double[:, ::1] factors, Py_ssize_t first, Py_ssize_t last):
    """A = factors[0] A + factors[1] B on some rows, with no temporary."""
    cdef Py_ssize_t i, c, k = A.shape[1]
    cdef double a = factors[0, 0], b = factors[1, 0]
    with nogil:
        for i in range(first, last if k == 1 else first):
            (&A[0, 0])[i] = a * (&A[0, 0])[i] + b * (&B[0, 0])[i]
        for i in range(first, last if k > 1 else first):
            for c in range(k):
                A[i, c] = factors[0, c] * A[i, c] + factors[1, c] * B[i, c]
