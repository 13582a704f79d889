"""Predictions for a few rows in one call.

It reads the estimator's own attributes each time, so edits to them take effect. For anything but plain, valid
input it returns None, and the general path then gives the result or the error.
"""

from cpython.buffer cimport PyBUF_FORMAT, PyBUF_STRIDED_RO, PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer
from libc.math cimport exp, isfinite

import numpy as np

cdef object ndarray = np.ndarray, empty = np.empty, SINGLE = np.dtype(np.float32), NUMBERS = (float, np.floating)

cdef enum:
    MOST_WORK = 16384  # products; beyond this the general path's vector code wins
    MOST_OUTPUTS = 256


cdef struct View:  # of a vector as one row, or of a matrix
    const char* values
    Py_ssize_t ndim, rows, columns, row_stride, stride
    char kind  # "d", "f" or "i"


cdef bint look(array, View* view) except -1:
    """Return whether it is an aligned array of such a kind. The caller keeps it alive."""
    cdef Py_buffer buffer
    if type(array) is not ndarray:
        return False
    try:
        PyObject_GetBuffer(array, &buffer, PyBUF_STRIDED_RO | PyBUF_FORMAT)
    except ValueError:  # dates have no buffer
        return False
    view.values, view.ndim, view.kind = <const char*> buffer.buf, buffer.ndim, buffer.format[0]
    cdef bint plain = 1 <= view.ndim <= 2 and view.kind in b"dfi" and not buffer.format[1]
    if plain:
        view.rows, view.row_stride = buffer.shape[0] if view.ndim == 2 else 1, buffer.strides[0]
        view.columns, view.stride = buffer.shape[view.ndim - 1], buffer.strides[view.ndim - 1]
    PyBuffer_Release(&buffer)
    return plain


cdef inline double at(const View* view, Py_ssize_t row, Py_ssize_t column) noexcept:
    cdef const char* place = view.values + row * view.row_stride + column * view.stride
    if view.kind == c"d":
        return (<const double*> place)[0]
    return (<const float*> place)[0] if view.kind == c"f" else (<const int*> place)[0]


cdef bint look_sparse(X, View* data, View* indices, View* starts, Py_ssize_t p) except -1:
    """Return whether X is a well-formed CSR matrix of p columns, with 32-bit indices."""
    cdef Py_ssize_t i
    if getattr(X, "format", None) != "csr" or not type(X).__module__.startswith("scipy.sparse"):
        return False
    if not (look(X.data, data) and look(X.indices, indices) and look(X.indptr, starts)):
        return False
    if indices.kind != c"i" or starts.kind != c"i" or data.ndim + indices.ndim + starts.ndim != 3:
        return False
    if X.shape != (starts.columns - 1, p) or not data.columns == indices.columns <= MOST_WORK:
        return False
    for i in range(1, starts.columns):
        if not at(starts, 0, 0) == 0 <= at(starts, 0, i - 1) <= at(starts, 0, i) <= data.columns:
            return False
    for i in range(indices.columns):
        if not 0 <= at(indices, 0, i) < p:
            return False
    return True


def predict_rows(dict state, X, bint probabilities=False):
    """X coef_' + intercept_; or with `probabilities` its softmax, after a score of 0 if there is only one."""
    cdef View x, coef, bias, indices, starts
    cdef Py_ssize_t i, j, c, n
    cdef double constant = 0, even, odd
    cdef double scores[MOST_OUTPUTS + 1]
    cdef Py_buffer buffer
    weights, intercept = state.get("coef_"), state.get("intercept_")
    if "feature_names_in_" in state or not look(weights, &coef) or not 0 < coef.rows <= MOST_OUTPUTS:
        return None
    cdef Py_ssize_t k = coef.rows, p = coef.columns
    if isinstance(intercept, NUMBERS):
        constant, bias = intercept, View(<const char*> &constant, 1, 1, k, 0, 0, c"d")
    elif not look(intercept, &bias) or bias.ndim != 1 or bias.columns != k:
        return None
    cdef bint dense = look(X, &x)
    if not (x.ndim == 2 and x.columns == p if dense else look_sparse(X, &x, &indices, &starts, p)):
        return None
    n = x.rows if dense else starts.columns - 1
    if not 0 < n <= MOST_WORK or x.rows * x.columns * k > MOST_WORK or state.get("n_features_in_") != p:
        return None

    cdef Py_ssize_t width = k + (probabilities and k == 1)
    cdef bint single = x.kind == coef.kind == c"f"
    cdef object shape = n
    if probabilities or coef.ndim == 2:
        shape = n, width
    result = empty(shape, SINGLE) if single else empty(shape)
    PyObject_GetBuffer(result, &buffer, PyBUF_WRITABLE)
    cdef void* out = buffer.buf
    PyBuffer_Release(&buffer)
    for i in range(n):
        scores[0] = 0
        for c in range(k):
            even, odd = at(&bias, 0, c), 0
            if dense:
                for j in range(1, p, 2):
                    even += at(&x, i, j - 1) * at(&coef, c, j - 1)
                    odd += at(&x, i, j) * at(&coef, c, j)
                odd += at(&x, i, p - 1) * at(&coef, c, p - 1) if p % 2 else 0
            else:
                for j in range(<Py_ssize_t> at(&starts, 0, i), <Py_ssize_t> at(&starts, 0, i + 1)):
                    even += at(&x, 0, j) * at(&coef, c, <Py_ssize_t> at(&indices, 0, j))
            if not isfinite(even + odd):
                return None
            scores[c + width - k] = even + odd
        if probabilities:
            softmax(scores, width)
        for c in range(width):
            if single:
                (<float*> out)[i * width + c] = scores[c]
            else:
                (<double*> out)[i * width + c] = scores[c]
    return result


cdef inline void softmax(double* scores, Py_ssize_t n) noexcept:
    cdef Py_ssize_t c
    cdef double top = scores[0], total = 0
    for c in range(n):
        top = max(top, scores[c])
    for c in range(n):
        scores[c] = exp(scores[c] - top)
        total += scores[c]
    for c in range(n):
        scores[c] /= total
