"""Predictions for a few rows in one call, and the last step of those for many.

The model's own attributes are read each time, so edits to them take effect. Anything but plain, valid input gives
None, and the general path then finds the result or the error.
"""

from cpython.buffer cimport PyBUF_FORMAT, PyBUF_STRIDED_RO, PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer
from libc.math cimport isfinite
from libc.stdint cimport int64_t

from linmod._primitives.links cimport (
    CLASS, DECISION, IDENTITY, LOG, MODIFIED_HUBER, OVR, SOFTMAX, Link, apply_link, width_of,
)
from linmod._primitives.vectors cimport dot

import numpy as np

cdef object ndarray = np.ndarray, empty = np.empty, SINGLE = np.dtype(np.float32), INDEX = np.dtype(np.int64)
cdef object NUMBERS = (float, np.floating)
cdef set CSR_TYPES = set()  # those seen so far, since SciPy may not be loaded
cdef dict LINKS = {
    "identity": IDENTITY, "log": LOG, "decision": DECISION, "class": CLASS, "softmax": SOFTMAX, "ovr": OVR,
    "modified_huber": MODIFIED_HUBER,
}

cdef enum:
    MOST_WORK = 16384  # products; beyond this the general path's vector code wins
    BLOCK = 1024  # values that are worked on at once


cdef struct View:  # of a vector as one row, or of a matrix
    const char* values
    Py_ssize_t ndim, rows, columns, row_stride, stride
    char kind  # "d", "f" or "i"


cdef struct Model:
    View coef, bias
    double constant  # the bias, if it is a number
    Py_ssize_t exposed  # the column that multiplies the result, or -1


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


cdef inline double at(const View* view, Py_ssize_t row, Py_ssize_t column) noexcept nogil:
    cdef const char* place = view.values + row * view.row_stride + column * view.stride
    if view.kind == c"d":
        return (<const double*> place)[0]
    if view.kind == c"f":  # in one expression, C would round the integer to a float
        return (<const float*> place)[0]
    return (<const int*> place)[0]


cdef inline Py_ssize_t index(const View* view, Py_ssize_t i) noexcept:
    return (<const int*> (view.values + i * view.stride))[0]


cdef bint look_sparse(X, View* data, View* indices, View* starts, Py_ssize_t p) except -1:
    """Return whether X is a well-formed CSR matrix of p columns, with 32-bit indices."""
    cdef Py_ssize_t i
    if type(X) not in CSR_TYPES:
        if getattr(X, "format", None) != "csr" or not type(X).__module__.startswith("scipy.sparse"):
            return False
        CSR_TYPES.add(type(X))
    if not (look(X.data, data) and look(X.indices, indices) and look(X.indptr, starts)):
        return False
    if indices.kind != c"i" or starts.kind != c"i" or data.ndim + indices.ndim + starts.ndim != 3:
        return False
    if X.shape != (starts.columns - 1, p) or not data.columns == indices.columns <= MOST_WORK:
        return False
    for i in range(1, starts.columns):
        if not index(starts, 0) == 0 <= index(starts, i - 1) <= index(starts, i) <= data.columns:
            return False
    for i in range(indices.columns):
        if not 0 <= index(indices, i) < p:
            return False
    return True


cdef bint look_model(dict state, Model* model) except -1:
    """Return whether the attributes are plain arrays that agree with each other."""
    intercept, exposed = state.get("intercept_"), state.get("_exposed")
    if not look(state.get("coef_"), &model.coef) or not 0 < model.coef.rows <= BLOCK:
        return False
    if isinstance(intercept, NUMBERS):
        model.constant = intercept
        model.bias = View(<const char*> &model.constant, 1, 1, model.coef.rows, 0, 0, c"d")
    elif not look(intercept, &model.bias) or model.bias.ndim != 1 or model.bias.columns != model.coef.rows:
        return False
    model.exposed = -1 if exposed is None else exposed
    return model.exposed < model.coef.columns and state.get("n_features_in_") == model.coef.columns


cdef inline double dense_score(const Model* model, Py_ssize_t c, const View* x, Py_ssize_t i) noexcept:
    cdef const View* coef = &model.coef
    cdef Py_ssize_t j
    cdef double even = 0, odd = 0
    if x.kind == coef.kind == c"d" and x.stride == coef.stride == 8 and model.exposed < 0:
        return dot(x.columns, <double*> (x.values + i * x.row_stride), <double*> (coef.values + c * coef.row_stride))
    for j in range(x.columns):  # two sums, so that neither waits for the last addition
        even, odd = odd, even + (at(x, i, j) * at(coef, c, j) if j != model.exposed else 0)
    return even + odd


cdef inline bint expose(const Model* model, const View* x, Py_ssize_t i, double* mean) noexcept:
    """Multiply the mean by the row's exposure, and return whether that is valid."""
    cdef double exposure = 1 if model.exposed < 0 else at(x, i, model.exposed)
    mean[0] *= exposure
    return exposure >= 0 and isfinite(exposure)


cdef object new_result(Link link, Py_ssize_t n, Py_ssize_t k, bint flat, bint single):
    cdef object shape = n
    if link >= SOFTMAX or not (flat or link == CLASS or (link == DECISION and k == 1)):
        shape = n, width_of(link, k)
    return empty(shape, INDEX) if link == CLASS else empty(shape, SINGLE) if single else empty(shape)


cdef void* address(result) except NULL:
    cdef Py_buffer buffer
    PyObject_GetBuffer(result, &buffer, PyBUF_WRITABLE)
    PyBuffer_Release(&buffer)
    return buffer.buf


cdef inline void write(
    Link link, bint single, const double* z, Py_ssize_t size, void* out, Py_ssize_t first
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(size):
        if link == CLASS:
            (<int64_t*> out)[first + i] = <int64_t> z[i]
        elif single:
            (<float*> out)[first + i] = z[i]
        else:
            (<double*> out)[first + i] = z[i]


def predict_rows(dict state, X, name, bint checked=False):
    """The link of X coef_' + intercept_. A model with feature names needs X to have been `checked` against them."""
    cdef View x, indices, starts
    cdef Model model
    cdef Link link = LINKS[name]
    cdef Py_ssize_t i, j, c, n
    cdef double z[BLOCK]
    if ("feature_names_in_" in state and not checked) or not look_model(state, &model):
        return None
    cdef Py_ssize_t k = model.coef.rows, p = model.coef.columns, width = width_of(link, k)
    cdef bint dense = look(X, &x)
    if dense and (x.ndim != 2 or x.columns != p):
        return None
    if not dense and (model.exposed >= 0 or not look_sparse(X, &x, &indices, &starts, p)):
        return None
    n = x.rows if dense else starts.columns - 1
    if not 0 < n <= BLOCK or (n > 1 and x.rows * x.columns * k > MOST_WORK):
        return None

    cdef bint single = x.kind == model.coef.kind == c"f"
    result = new_result(link, n, k, model.coef.ndim == 1, single)
    cdef void* out = address(result)
    for i in range(n):
        for c in range(k):
            z[c] = at(&model.bias, 0, c)
            if dense:
                z[c] += dense_score(&model, c, &x, i)
            else:
                for j in range(index(&starts, i), index(&starts, i + 1)):
                    z[c] += at(&x, 0, j) * at(&model.coef, c, index(&indices, j))
            if not isfinite(z[c]):
                return None
        apply_link(link, 1, k, z)
        if not expose(&model, &x, i, z):
            return None
        write(link, single, z, width, out, i * width)
    return result


def predict_one(dict state, row, name, tuple features):
    """`predict_rows` for a list, a vector, or a dict by the names in `features`. It returns a number or a list."""
    cdef View x
    cdef Model model
    cdef Link link = LINKS[name]
    cdef Py_ssize_t j, c
    cdef double z[BLOCK]
    cdef double values[BLOCK]
    if not look_model(state, &model):
        return None
    cdef Py_ssize_t k = model.coef.rows, p = model.coef.columns
    cdef bint named = type(row) is dict and len(features) == p
    if p <= BLOCK and (named or (type(row) is list and len(row) == p)):
        for j in range(p):
            value = (<dict> row).get(features[j]) if named else (<list> row)[j]
            if type(value) is not float and not (type(value) is int and -1e300 < value < 1e300):
                return None
            values[j] = value
        x = View(<const char*> values, 1, 1, p, 0, 8, c"d")
    elif not look(row, &x) or x.ndim != 1 or x.columns != p:
        return None
    for c in range(k):
        z[c] = at(&model.bias, 0, c) + dense_score(&model, c, &x, 0)
        if not isfinite(z[c]):
            return None
    apply_link(link, 1, k, z)
    if not expose(&model, &x, 0, z):
        return None
    if link == CLASS:
        return <Py_ssize_t> z[0]
    return z[0] if model.coef.ndim == 1 and link < SOFTMAX else [z[c] for c in range(width_of(link, k))]


cdef class Finisher:
    """Turns products X coef' into `result`, some rows at a time. It may overwrite them."""
    cdef const double[:, ::1] products
    cdef const double[::1] bias
    cdef Link link
    cdef bint single
    cdef readonly object result

    def __init__(self, products, const double[::1] bias, name, bint flat, bint single):
        n, k = products.shape
        self.products, self.bias, self.link, self.single = products, bias, LINKS[name], single
        self.result = new_result(self.link, n, k, flat, single)
        if self.result.dtype == products.dtype and self.result.size == products.size:
            self.result = products.reshape(self.result.shape)

    def run(self, rows):
        """Return whether all the scores are finite."""
        cdef Py_ssize_t i, c, n, first = rows[0], last = rows[1], k = self.products.shape[1]
        cdef Py_ssize_t width = width_of(self.link, k), step = max(BLOCK // k, 1), strays = 0
        cdef double[::1] z = empty(2 * step * k)
        cdef void* out = address(self.result)
        with nogil:
            while first < last:
                n = min(step, last - first)
                for i in range(n):
                    for c in range(k):
                        z[i * k + c] = self.products[first + i, c] + self.bias[c]
                for i in range(n * k):
                    strays += z[i] - z[i] != 0
                apply_link(self.link, n, k, &z[0])
                write(self.link, self.single, &z[0], n * width, out, first * width)
                first += n
        return not strays
