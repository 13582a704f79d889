"""Copies of X, or of some of its columns, stored the other way."""

from cython cimport floating

from linmod._matrix cimport Matrix
from linmod._primitives.interrupt cimport spend
from linmod._primitives.lines cimport Line, Window, line_of
from linmod._primitives.simd cimport prefetch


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


def count_positions(Matrix X, Py_ssize_t first, Py_ssize_t last, Py_ssize_t[::1] counts):
    """Count the entries at each position of some lines of a sparse X."""
    cdef Py_ssize_t i
    with nogil:
        for i in range(X.lines.starts[first], X.lines.starts[last]):
            counts[X.lines.indices[i]] += 1


def transpose(
    Matrix X, Py_ssize_t first, Py_ssize_t last, Py_ssize_t[::1] ends, floating[::1] values, int[::1] indices
):
    """Append the entries of those lines to the lines that cross them, which now end at `ends`."""
    cdef Py_ssize_t i, j, end
    cdef double unchecked = 0
    cdef Line x
    with nogil:
        for j in range(first, last):
            x = line_of(&X.lines, j)
            for i in range(x.size):
                end = ends[x.indices[i]]
                values[end], indices[end], ends[x.indices[i]] = (<const floating*> x.values)[i], j, end + 1
            spend(&unchecked, 16 * x.size)
