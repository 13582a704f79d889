"""Bookkeeping on short vectors, where each NumPy call would cost more than the work."""

from cpython.buffer cimport PyBUF_ANY_CONTIGUOUS, PyBuffer_Release, PyObject_GetBuffer
from libc.math cimport INFINITY, fabs, isfinite, sqrt

from linmod._primitives.buffers cimport doubles
from linmod._primitives.penalty cimport can_move

import numpy as np

cdef object empty = np.empty, ndarray = np.ndarray, DOUBLE = np.dtype(float), BOOL = np.dtype(bool)


def surely_finite(values):
    """Whether it is a contiguous float64 array with no NaN or infinity."""
    cdef Py_buffer buffer
    cdef Py_ssize_t i, strays = 0
    if type(values) is not ndarray or values.dtype is not DOUBLE:
        return False
    try:
        PyObject_GetBuffer(values, &buffer, PyBUF_ANY_CONTIGUOUS)
    except ValueError:
        return False
    cdef const double* x = <const double*> buffer.buf
    cdef bint aligned = <size_t> x % 8 == 0
    for i in range(buffer.len // 8 if aligned else 0):
        strays += x[i] - x[i] != 0
    PyBuffer_Release(&buffer)
    return aligned and not strays


def summarise(sums, origin, double total):
    """From the columns' sums and sums of squares about `origin`: the mean, squares about it, and variance.

    They are None if a sum is not finite.
    """
    cdef Py_ssize_t j, p = len(origin)
    result = empty((3, p))
    cdef double* out = doubles(result, 3 * p)
    cdef const double* given = doubles(sums, 2 * p)
    cdef const double* about = doubles(origin, p)
    for j in range(p):
        if not isfinite(given[p + j]):
            return None
        out[j], out[p + j] = about[j] + given[j] / total, max(given[p + j] - given[j] * (given[j] / total), 0)
        out[2 * p + j] = out[p + j] / total
    return result[0], result[1], result[2]


def intercepts(coef, x_centre, y_centre):
    """y_centre - coef x_centre."""
    cdef Py_ssize_t c, j, k = len(coef), p = len(x_centre)
    result = empty(k)
    cdef double* out = doubles(result, k)
    cdef const double* w = doubles(coef, k * p)
    cdef const double* x = doubles(x_centre, p)
    cdef const double* y = doubles(y_centre, k)
    cdef double total
    for c in range(k):
        total = 0
        for j in range(p):
            total += w[c * p + j] * x[j]
        out[c] = y[c] - total
    return result


def table_of(tuple rows):
    """The rows, of which the first is a vector, and each other a vector or a float."""
    cdef Py_ssize_t i, j, p = len(rows[0])
    table = empty((len(rows), p))
    cdef double* out = doubles(table, len(rows) * p)
    cdef double value
    for i, row in enumerate(rows):
        if type(row) is not float:
            table[i] = row
            continue
        value = row
        for j in range(p):
            out[i * p + j] = value
    return table


def freedom(terms):
    """From a table of terms: which parameters can move, whether one of those has a bound, and one an L1 term."""
    cdef Py_ssize_t j, m = terms.shape[1]
    cdef const double* T = doubles(terms, 5 * m)
    cdef bint bounded = False, shrunk = False
    result = empty(m, BOOL)
    cdef unsigned char[::1] free = result
    for j in range(m):
        free[j] = can_move(T, m, j)
        bounded |= free[j] and (T[3 * m + j] > -INFINITY or T[4 * m + j] < INFINITY)
        shrunk |= free[j] and T[m + j] != 0
    return result, bounded, shrunk


def unseen_columns(terms, double l1, coefs, yy):
    """The movable columns whose L1 term is under the rounding of some target's gradient."""
    cdef Py_ssize_t c, j, p = terms.shape[1], k = len(yy)
    cdef const double* T = doubles(terms, 5 * p)
    cdef const double* w = doubles(coefs, k * p)
    cdef const double* squares = doubles(yy, k)
    cdef double size, largest = 0
    for c in range(k):
        size = sqrt(squares[c])
        for j in range(p):
            size += fabs(w[c * p + j]) * sqrt(T[j]) if w[c * p + j] else 0
        largest = max(largest, size)
    return [j for j in range(p) if l1 * T[p + j] < 1e-12 * largest * sqrt(T[j]) and T[3 * p + j] < T[4 * p + j]]


def changed(owner, dict names, dict defaults):
    """The names of the attributes that are not their defaults."""
    return [name for name in names if getattr(owner, name) is not defaults.get(name, names)]
