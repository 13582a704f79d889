# Raw access to an array costs a third of what a typed memoryview does, which counts in a fit of 30 microseconds.

from cpython.buffer cimport PyBUF_C_CONTIGUOUS, PyBuffer_Release, PyObject_GetBuffer


cdef inline double* doubles(array, Py_ssize_t size) except? NULL:
    """The values of a C-ordered float64 array of this size, or NULL for None. The caller keeps it alive."""
    cdef Py_buffer buffer
    if array is None:
        return NULL
    PyObject_GetBuffer(array, &buffer, PyBUF_C_CONTIGUOUS)
    cdef bint fits = buffer.itemsize == 8 and buffer.len == 8 * size
    cdef double* values = <double*> buffer.buf
    PyBuffer_Release(&buffer)
    if not fits:
        raise ValueError(f"A kernel needs {size} float64 values, not {array.shape} of {array.dtype}.")
    return values


cdef inline double* carve(double** free, Py_ssize_t size) noexcept nogil:
    """Take so many values from the front of a block."""
    free[0] += size
    return free[0] - size
