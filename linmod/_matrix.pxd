from linmod._primitives.lines cimport Lines


cdef class Matrix:
    cdef Lines lines
    cdef readonly bint by_column, sparse
    cdef readonly Py_ssize_t size
    cdef readonly object source, shift, picks
    cdef object starts, indices

    cdef Matrix view(self)
    cdef void aim_shift(self, bint by_line) except *
