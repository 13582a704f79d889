"""A kernel's handle on an array or a CSR or CSC matrix. It is built once, and shared by all levels."""

from cpython.buffer cimport PyBUF_STRIDED_RO, PyBuffer_Release, PyObject_GetBuffer

from linmod._primitives.buffers cimport doubles

import numpy as np

cdef object ndarray = np.ndarray

ctypedef fused Index:
    int
    long long


cdef const void* address(array) except? NULL:
    cdef Py_buffer view
    PyObject_GetBuffer(array, &view, PyBUF_STRIDED_RO)
    PyBuffer_Release(&view)
    return view.buf


cdef class Matrix:
    """A read-only view of `source`, which holds float32 or float64.

    A dense source needs one contiguous axis; `by_column` says which, for a single row or column, where both are.
     A sparse one must have passed `inspect_structure`.
    `size` counts the stored values, and so the work of a pass.
    """

    def __init__(self, source, by_column=None):
        cdef Py_buffer view
        self.source = source
        self.sparse = not isinstance(source, ndarray)
        if self.sparse:
            self.by_column = source.format == "csc"
            self.starts = np.ascontiguousarray(source.indptr, np.intp)
            self.indices = np.ascontiguousarray(source.indices, np.intc)
            self.lines.starts = <const Py_ssize_t*> address(self.starts)
            self.lines.indices = <const int*> address(self.indices)
            self.lines.values = <const char*> address(source.data)
            self.lines.single = source.data.itemsize == 4
            self.lines.count = source.shape[self.by_column]
            self.lines.length = source.shape[not self.by_column]
            self.size = self.lines.starts[self.lines.count]
            return
        PyObject_GetBuffer(source, &view, PyBUF_STRIDED_RO)
        cdef bint columns = view.strides[0] == view.itemsize and view.shape[0] > 1
        cdef bint rows = view.strides[1] == view.itemsize or view.shape[1] == 1
        self.by_column = columns or not rows if by_column is None else by_column
        self.lines.values = <const char*> view.buf
        self.lines.single = view.itemsize == 4
        self.lines.count, self.lines.length = view.shape[self.by_column], view.shape[not self.by_column]
        self.lines.stride = view.strides[self.by_column]
        self.size = self.lines.count * self.lines.length
        PyBuffer_Release(&view)
        if self.size and self.by_column and not columns and self.lines.length > 1:
            raise ValueError("A Matrix needs contiguous rows or columns.")

    @property
    def shape(self):
        if self.by_column:
            return self.lines.length, self.lines.count
        return self.lines.count, self.lines.length

    @property
    def T(self):
        """The transposed view. Its `source` and `shift` stay those of this matrix."""
        cdef Matrix other = self.view()
        other.by_column = not self.by_column
        return other

    def minus(self, shift):
        """The view with shift[j] taken from each stored column j."""
        cdef Matrix other = self.view()
        other.shift = shift if shift is None or shift.flags.aligned else shift.copy()  # Dask unpickles it in place
        other.aim_shift(self.by_column)
        return other

    def pick(self, const Py_ssize_t[::1] picks):
        """The view of some stored lines: columns if `by_column`, else rows."""
        cdef Matrix other = self.view()
        cdef Py_ssize_t i
        other.picks = np.asarray(picks)
        other.lines.picks = &picks[0] if picks.shape[0] else NULL
        other.lines.count = picks.shape[0]
        other.size = 0 if self.sparse else picks.shape[0] * self.lines.length
        for i in range(picks.shape[0] if self.sparse else 0):
            other.size += self.lines.starts[picks[i] + 1] - self.lines.starts[picks[i]]
        return other

    cdef Matrix view(self):
        cdef Matrix other = Matrix.__new__(Matrix)
        other.lines, other.size = self.lines, self.size
        other.by_column, other.sparse = self.by_column, self.sparse
        other.source, other.shift, other.picks = self.source, self.shift, self.picks
        other.starts, other.indices = self.starts, self.indices
        return other

    cdef void aim_shift(self, bint by_line) except *:
        cdef const double* shift = NULL if self.shift is None else doubles(self.shift, len(self.shift))
        self.lines.line_shift, self.lines.position_shift = shift if by_line else NULL, NULL if by_line else shift


def inspect_structure(const Py_ssize_t[::1] starts, const Index[::1] indices, Py_ssize_t length):
    """Check a compressed sparse matrix, whose `starts` rise from 0 to at most len(indices).

    Return the place of the first index out of range, or -1; and whether each line's indices rise.
    """
    cdef Py_ssize_t i, j, size = starts[starts.shape[0] - 1], falls = 0
    cdef Index lowest = 0, highest = 0
    with nogil:
        for i in range(size):
            lowest, highest = min(lowest, indices[i]), max(highest, indices[i])
        for i in range(1, size):
            falls += indices[i] <= indices[i - 1]
        for j in range(1, starts.shape[0]):
            if starts[j - 1] < starts[j] < size:
                falls -= indices[starts[j]] <= indices[starts[j] - 1]
    if lowest < 0 or highest >= length:
        for i in range(size):
            if not 0 <= indices[i] < length:
                return i, False
    return -1, falls == 0
