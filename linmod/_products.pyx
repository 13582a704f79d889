"""Passes over X: products, column sums, Gram matrices and gathers.

Each adds to `out` the part that lies in a window (first row, end row, first column, end column), so that
threads can share a pass. A sparse window must hold whole lines, and sparse shifts are left to the caller.
"""

from libc.math cimport sqrt
from libc.stdlib cimport calloc, free

from linmod._matrix cimport Matrix
from linmod._primitives.interrupt cimport spend
from linmod._primitives.lines cimport (
    Line, Lines, entries, entry, line_axpy, line_dot, line_of, segment, stored,
)
from linmod._primitives.simd cimport LANES, add_lanes, load, prefetch, splat, store, vec
from linmod._primitives.tiles cimport DEPTH, PANEL, Slab, add_tiles, pack_columns, pack_rows, row_of
from linmod._primitives.vectors cimport axpy

ctypedef (Py_ssize_t, Py_ssize_t, Py_ssize_t, Py_ssize_t) Window

cdef enum:
    BLOCK = 256  # columns of the left factor that are packed at once


cdef Window by_line(Matrix X, Window window) noexcept nogil:
    """The window as (first line, end line, first position, end position)."""
    return (window[2], window[3], window[0], window[1]) if X.by_column else window


cdef class Panels:
    """Room for DEPTH packed rows, aligned to cache lines."""
    cdef void* memory
    cdef double* values

    def __cinit__(self, Py_ssize_t columns):
        self.memory = calloc((columns + PANEL - 1) // PANEL * PANEL * DEPTH + 8, sizeof(double))
        if not self.memory:
            raise MemoryError
        self.values = <double*> ((<size_t> self.memory + 63) // 64 * 64)

    def __dealloc__(self):
        free(self.memory)

    cdef void pack(
        self, Matrix X, const Slab* slab, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t offset
    ) noexcept nogil:
        if X.by_column:
            pack_columns(&X.lines, slab, start, stop, self.values, offset)
        else:
            pack_rows(&X.lines, slab, start, stop, self.values, offset)


cdef void aim(Slab* slab, Py_ssize_t first, Py_ssize_t stop, const double* weights) noexcept nogil:
    cdef Py_ssize_t i
    slab.first, slab.depth = first, min(<Py_ssize_t> DEPTH, stop - first)
    for i in range(slab.depth):
        slab.scale[i] = sqrt(weights[row_of(slab, i)]) if weights else 1


def add_cross(Matrix A, Matrix B, const double[::1] weights, double[:, ::1] out, Window window):
    """out += A' diag(weights) B, for dense A and B. The window is A's."""
    cdef Py_ssize_t first = window[0], start, stop, width = out.shape[1]
    cdef Panels left = Panels(min(<Py_ssize_t> BLOCK, window[3] - window[2])), right = Panels(width)
    cdef const double* w = NULL if weights is None else &weights[0]
    cdef double unchecked = 0
    cdef Slab slab
    slab.rows = NULL
    with nogil:
        while first < window[1]:
            aim(&slab, first, window[1], w)
            right.pack(B, &slab, 0, width, 0)
            start = window[2]
            while start < window[3]:
                stop = min(start + BLOCK, window[3])
                left.pack(A, &slab, start, stop, 0)
                add_tiles(slab.depth, left.values, stop - start, right.values, width, False, &out[start, 0], width)
                spend(&unchecked, DEPTH * (stop - start) * (width + 16) / 16)
                start = stop
            first += DEPTH


def add_gram(
    Matrix X, Matrix Y, const double[::1] weights, const Py_ssize_t[::1] rows, double[:, ::1] out,
    Window window,
):
    """Add to `out` the lower triangle of [X 1 Y]' diag(weights) [X 1], for dense X and Y.

    If `rows` is given, the window counts in it.
    """
    cdef Py_ssize_t i, first = window[0], height = out.shape[0], width = out.shape[1], p = width - 1
    cdef Panels panels = Panels(height)
    cdef const double* w = NULL if weights is None else &weights[0]
    cdef double* ones = panels.values + p // PANEL * PANEL * DEPTH + p % PANEL
    cdef double unchecked = 0
    cdef Slab slab
    slab.rows = NULL if rows is None else &rows[0]
    with nogil:
        while first < window[1]:
            aim(&slab, first, window[1], w)
            panels.pack(X, &slab, 0, p, 0)
            for i in range(slab.depth):
                ones[i * PANEL] = slab.scale[i]
            panels.pack(Y, &slab, 0, height - width, width)
            add_tiles(slab.depth, panels.values, height, panels.values, width, True, &out[0, 0], width)
            spend(&unchecked, DEPTH * height * (width + 32) / 32)
            first += DEPTH


def add_sparse_gram(Matrix X, const double[::1] weights, double[:, ::1] out, Window window):
    """Add to `out` the lower triangle of X' diag(weights) X, for CSR X with sorted indices."""
    cdef Py_ssize_t i, a
    cdef double weight, unchecked = 0
    cdef Line x
    with nogil:
        for i in range(window[0], window[1]):
            x, weight = line_of(&X.lines, i), 1 if weights is None else weights[i]
            spend(&unchecked, x.size * x.size)
            for a in range(x.size - 1, -1, -1):
                x.size = a + 1
                line_axpy(x, weight * stored(x, a), NULL, &out[x.indices[a], 0])


def mirror(double[:, :] A):
    """Copy the lower triangle to the upper."""
    cdef Py_ssize_t i, j, block, n = A.shape[0]
    with nogil:
        for block in range(0, n, 16):
            for j in range(min(block + 16, n)):
                for i in range(max(block, j + 1), min(block + 16, n)):
                    A[j, i] = A[i, j]


def centre_gram(double[:, ::1] sums):
    """Turn the result of `add_gram` into products about the means, with both triangles of X'X."""
    cdef Py_ssize_t i, p = sums.shape[1] - 1
    with nogil:
        for i in range(sums.shape[0]):
            if i != p:
                axpy(min(i + 1, p), -sums[max(i, p), min(i, p)] / sums[p, p], &sums[p, 0], &sums[i, 0])
    mirror(sums[:p, :p])


def add_product(Matrix X, const double[:, ::1] V, double[:, ::1] out, Window window):
    """out += X'V. V has one column unless X is sparse."""
    cdef Py_ssize_t first, last, start, stop, i, j, k = V.shape[1]
    cdef Lines lines = X.lines
    cdef const double* v = &V[0, 0]
    cdef double* sums = &out[0, 0]
    cdef double unchecked = 0
    cdef Line x
    first, last, start, stop = by_line(X, window)
    with nogil:
        for j in range(first, last):
            x = line_of(&lines, j)
            if not X.sparse:
                x = segment(x, start, stop)
            if k == 1 and X.by_column:
                sums[j] += line_dot(x, v + start)
            elif k == 1:
                line_axpy(x, v[j], NULL, sums + start)
            elif X.by_column:
                for i in range(x.size):
                    axpy(k, stored(x, i), v + x.indices[i] * k, sums + j * k)
            else:
                for i in range(x.size):
                    axpy(k, stored(x, i), v + j * k, sums + x.indices[i] * k)
            spend(&unchecked, x.size * k)


cdef inline void add_line_sums(Line x, const double* weights, double* total, double* squares) noexcept nogil:
    cdef vec totals = splat(0), squared = splat(0), values, weighted
    cdef Py_ssize_t i = 0
    cdef double value, weight
    while not x.indices and i + LANES <= x.size:
        values = entries(x, i)
        weighted = values * load(weights + i) if weights else values
        totals += weighted
        squared += weighted * values
        i += LANES
    cdef double first = add_lanes(totals), second = add_lanes(squared)
    while i < x.size:
        value = stored(x, i) if x.indices else entry(x, i)
        weight = weights[x.indices[i] if x.indices else i] if weights else 1
        first += weight * value
        second += weight * value * value
        i += 1
    total[0] += first
    squares[0] += second


cdef inline void add_position_sums(Line x, double weight, double* totals, double* squares) noexcept nogil:
    cdef vec values
    cdef Py_ssize_t i = 0, j
    cdef double value
    while not x.indices and i + LANES <= x.size:
        values = entries(x, i)
        store(totals + i, load(totals + i) + splat(weight) * values)
        store(squares + i, load(squares + i) + splat(weight) * values * values)
        i += LANES
    while i < x.size:
        j, value = x.indices[i] if x.indices else i, stored(x, i) if x.indices else entry(x, i)
        totals[j] += weight * value
        squares[j] += weight * value * value
        i += 1


def add_column_sums(Matrix X, const double[::1] weights, double[:, ::1] out, Window window):
    """Add each column's weighted sum to out[0], and its weighted sum of squares to out[1]."""
    cdef Py_ssize_t first, last, start, stop, j
    cdef Lines lines = X.lines
    cdef const double* w = NULL if weights is None else &weights[0]
    cdef double unchecked = 0
    cdef Line x
    first, last, start, stop = by_line(X, window)
    with nogil:
        for j in range(first, last):
            x = line_of(&lines, j)
            if not X.sparse:
                x = segment(x, start, stop)
            if X.by_column:
                add_line_sums(x, w + start if w else NULL, &out[0, j], &out[1, j])
            else:
                add_position_sums(x, w[j] if w else 1, &out[0, start], &out[1, start])
            spend(&unchecked, x.size)


def gather(
    Matrix X, const Py_ssize_t[::1] columns, Matrix block, const Py_ssize_t[::1] slots, Window window
):
    """Copy `columns` of dense X, stored by row, to the `slots` of `block`, stored by column."""
    cdef Py_ssize_t i, j, first = window[0], ahead, stride = X.lines.stride, size = 4 if X.lines.single else 8
    cdef const char* source
    cdef char* target
    with nogil:
        while first < window[1]:
            for j in range(window[2], window[3]):
                source = X.lines.values + columns[j] * size
                target = <char*> block.lines.values + slots[j] * block.lines.stride
                ahead = (columns[min(j + 2, window[3] - 1)] - columns[j]) * size
                for i in range(first, min(first + 16, window[1])):
                    prefetch(source + i * stride + ahead)
                    if size == 4:
                        (<float*> target)[i] = (<const float*> (source + i * stride))[0]
                    else:
                        (<double*> target)[i] = (<const double*> (source + i * stride))[0]
            first += 16
