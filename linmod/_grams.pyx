"""Products of matrices with each other. Each adds the part that lies in a window, so that threads can share one."""

from libc.math cimport sqrt
from libc.stdlib cimport free, malloc
from libc.string cimport memset

from linmod._matrix cimport Matrix
from linmod._primitives.interrupt cimport spend
from linmod._primitives.lines cimport Line, Window, line_axpy, line_of, stored
from linmod._primitives.tiles cimport (
    DEPTH, PANEL, PANEL_SIZE, Slab, add_tiles, column_of, copy_columns, pack_columns, pack_rows, row_of,
)
from linmod._primitives.vectors cimport axpy

cdef enum:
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
    cdef double* ones = column_of(panels.values, p)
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
            add_tiles(slab.depth, panels.values, False, height, panels.values, width, 0, &out[0, 0], width)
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


def scatter_rows(const double[:, ::1] rows, const Py_ssize_t[::1] order, double[:, :] gram):
    """Write the last rows of the lower triangle of gram[order, order] into both triangles of `gram`."""
    cdef Py_ssize_t i, j, block, skipped = rows.shape[1] - rows.shape[0]
    with nogil:
        for block in range(0, rows.shape[0], 8):
            for j in range(skipped + min(block + 8, rows.shape[0])):
                for i in range(max(block, j - skipped), min(block + 8, rows.shape[0])):
                    gram[order[skipped + i], order[j]] = gram[order[j], order[skipped + i]] = rows[i, j]


def centre_gram(double[:, ::1] sums):
    """Turn the result of `add_gram` into products about the means, with both triangles of X'X."""
    cdef Py_ssize_t i, p = sums.shape[1] - 1
    with nogil:
        for i in range(sums.shape[0]):
            if i != p:
                axpy(min(i + 1, p), -sums[max(i, p), min(i, p)] / sums[p, p], &sums[p, 0], &sums[i, 0])
    mirror(sums[:p, :p])
