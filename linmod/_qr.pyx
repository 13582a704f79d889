"""Householder QR without the GIL, so that threads can each reduce their own rows."""

from linmod._primitives.blas cimport householder

import numpy as np


def triangularise(double[::1, :] A, Py_ssize_t rows):
    """Replace the first `rows` rows of A by their R factor, with zeros below it as far as A is wide."""
    cdef Py_ssize_t i, j, n = A.shape[1], block = min(32, rows, n)
    cdef double[::1] scratch = np.empty(2 * block * n)
    with nogil:
        householder(rows, n, block, &A[0, 0], A.shape[0], &scratch[0])
        for j in range(n):
            for i in range(j + 1, min(rows, n)):
                A[i, j] = 0
