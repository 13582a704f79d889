"""Products of matrices with each other. Each adds the part that lies in a window, so that threads can share one."""

from libc.math cimport isfinite, sqrt
from libc.stdlib cimport free, malloc
from libc.string cimport memset

from linmod._matrix cimport Matrix
from linmod._primitives.buffers cimport doubles
from linmod._primitives.interrupt cimport spend
from linmod._primitives.lines cimport Line, Window, line_axpy, line_of, stored
from linmod._primitives.tiles cimport (
    DEPTH, PANEL, PANEL_SIZE, Slab, add_tiles, column_of, copy_columns, pack_columns, pack_rows, row_of,
)
from linmod._primitives.vectors cimport axpy

from numpy import empty

cdef enum:
    SAMPLE = 7
    BLOCK = 256  # columns of the left factor that are packed at once


cdef class Panels:
    """Room for DEPTH packed rows, aligned to cache lines."""
    cdef void* memory
    cdef double* values

    def __cinit__(self, Py_ssize_t columns):
        cdef Py_ssize_t last = columns // PANEL * PANEL_SIZE
        self.memory = malloc((last + PANEL_SIZE + 8) * sizeof(double))
        if not self.memory:
            raise MemoryError
        self.values = <double*> ((<size_t> self.memory + 63) // 64 * 64)
        memset(self.values + last, 0, PANEL_SIZE * sizeof(double))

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


def add_cross(
    Matrix A, Matrix B, const double[::1] weights, Py_ssize_t band, double[:, ::1] out, Window window
):
    """out += A' diag(weights) B, for dense A and B, at least where column <= row + band. The window is A's."""
    cdef Py_ssize_t first = window[0], start, stop, width = min(out.shape[1], window[3] + band)
    cdef Py_ssize_t block = BLOCK // 16 if A.by_column and width <= PANEL else BLOCK  # used once, so kept in L1
    cdef Panels left = Panels(min(block, window[3] - window[2])), right = Panels(width)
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
                stop = min(start + block, window[3])
                if A.by_column:
                    copy_columns(&A.lines, &slab, start, stop, left.values)
                    add_tiles(
                        slab.depth, left.values, True, stop - start, right.values, width, start + band,
                        &out[start, 0], out.shape[1],
                    )
                else:
                    left.pack(A, &slab, start, stop, 0)
                    add_tiles(
                        slab.depth, left.values, False, stop - start, right.values, width, start + band,
                        &out[start, 0], out.shape[1],
                    )
                spend(&unchecked, DEPTH * (stop - start) * (width + 16) / 16)
                start = stop
            first += DEPTH


def add_gram(Matrix X, Matrix Y, weights, const Py_ssize_t[::1] rows, sums, Window window):
    """Add to `sums` the lower triangle of [X 1 Y]' diag(weights) [X 1], for dense X and Y.

    Y may be None. Otherwise a last column gets its squares. If `rows` is given, the window counts in it.
    """
    cdef Py_ssize_t i, c, first = window[0], p = window[3], k = 0 if Y is None else Y.shape[1]
    cdef Py_ssize_t height = p + 1 + k, stride = p + 1 + (k > 0)
    cdef Panels panels = Panels.__new__(Panels, height)
    cdef const double* w = doubles(weights, X.lines.length if X.by_column else X.lines.count)
    cdef double* out = doubles(sums, height * stride)
    cdef double* column
    cdef double squares, unchecked = 0
    cdef Slab slab
    slab.rows = NULL if rows is None else &rows[0]
    with nogil:
        while first < window[1]:
            aim(&slab, first, window[1], w)
            panels.pack(X, &slab, 0, p, 0)
            column = column_of(panels.values, p)
            for i in range(slab.depth):
                column[i * PANEL] = slab.scale[i]
            if k:
                panels.pack(Y, &slab, 0, k, p + 1)
            for c in range(p + 1, height):
                column, squares = column_of(panels.values, c), 0
                for i in range(slab.depth):
                    squares += column[i * PANEL] * column[i * PANEL]
                out[c * stride + p + 1] += squares
            add_tiles(slab.depth, panels.values, False, height, panels.values, p + 1, 0, out, stride)
            spend(&unchecked, DEPTH * height * (p + 32) / 32)
            first += DEPTH


def typical_rows(Matrix X, Matrix Y, weights, const Py_ssize_t[::1] rows):
    """For each column of dense X and Y, the median of a few rows that have weight."""
    cdef Py_ssize_t i, row, count = 0, last = -1, total = X.lines.length if X.by_column else X.lines.count
    cdef Py_ssize_t n = total if rows is None else rows.shape[0]
    cdef const double* w = doubles(weights, total)
    cdef Py_ssize_t sample[SAMPLE]
    for i in range(SAMPLE):
        last = max(last + 1, i * n // SAMPLE)
        while last < n:
            row = last if rows is None else rows[last]
            if not w or w[row] > 0:
                sample[count], count = row, count + 1
                break
            last += 1
    return medians(X, sample, count), medians(Y, sample, count)


cdef object medians(Matrix X, const Py_ssize_t* rows, Py_ssize_t count):
    cdef Py_ssize_t i, j, place, p = X.lines.count if X.by_column else X.lines.length
    cdef double value
    cdef double ordered[SAMPLE]
    result = empty(p)
    cdef double* out = doubles(result, p)
    for j in range(p):
        for i in range(count):
            value = stored(line_of(&X.lines, j), rows[i]) if X.by_column else stored(line_of(&X.lines, rows[i]), j)
            for place in range(i):
                ordered[place], value = min(ordered[place], value), max(ordered[place], value)
            ordered[i] = value
        out[j] = ordered[count // 2] if count else 0
    return result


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


def mirror(double[:, ::1] A):
    """Copy the lower triangle to the upper."""
    with nogil:
        mirror_square(A.shape[0], &A[0, 0], A.shape[1])


cdef void mirror_square(Py_ssize_t n, double* A, Py_ssize_t stride) noexcept nogil:
    cdef Py_ssize_t i, j, block
    for block in range(0, n, 16):
        for j in range(min(block + 16, n)):
            for i in range(max(block, j + 1), min(block + 16, n)):
                A[j * stride + i] = A[i * stride + j]


def scatter_rows(const double[:, ::1] rows, const Py_ssize_t[::1] order, double[:, :] gram):
    """Write the last rows of the lower triangle of gram[order, order] into both triangles of `gram`."""
    cdef Py_ssize_t i, j, block, skipped = rows.shape[1] - rows.shape[0]
    with nogil:
        for block in range(0, rows.shape[0], 8):
            for j in range(skipped + min(block + 8, rows.shape[0])):
                for i in range(max(block, j - skipped), min(block + 8, rows.shape[0])):
                    gram[order[skipped + i], order[j]] = gram[order[j], order[skipped + i]] = rows[i, j]


def centre_gram(table, x_origin, y_origin):
    """Turn the result of `add_gram` into products about the means, with both triangles of X'X.

    The origins move to the means. Return the total weight; or 0 if an origin was so far from its mean that the
    products have lost digits; or None if a square is not finite.
    """
    cdef Py_ssize_t i, p = len(x_origin), k = len(y_origin), stride = p + 2
    cdef double* sums = doubles(table, (p + 1 + k) * stride)
    cdef double* origins[2]
    origins[0], origins[1] = doubles(x_origin, p), doubles(y_origin, k)
    cdef double total, offset, weight = sums[p * stride + p]
    cdef double* origin
    cdef double* squares
    cdef bint far = False
    for i in range(p + 1 + k):
        if not isfinite(sums[i * stride + min(i, p + 1)]):
            return None
    for i in range(p + 1 + k):
        if i == p:
            continue
        origin, squares = origins[0] + i if i < p else origins[1] + i - p - 1, sums + i * stride + min(i, p + 1)
        total = sums[max(i, p) * stride + min(i, p)]
        offset = total / weight
        far |= offset * total > 0.9 * squares[0] and origin[0] + offset != origin[0]
        origin[0] += offset
        axpy(min(i + 1, p), -offset, sums + p * stride, sums + i * stride)
        if i > p:
            squares[0] = max(squares[0] - offset * total, 0)
    mirror_square(p, sums, stride)
    return 0 if far else weight
