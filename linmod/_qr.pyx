"""Householder QR without the GIL, so that threads can each reduce their own rows."""

from linmod._primitives.blas cimport householder
from linmod._primitives.interrupt cimport spend

import numpy as np


def triangularise(double[::1, :] A, Py_ssize_t rows):
    """Replace the first `rows` rows of A by their R factor, with zeros below it as far as A is wide."""
    cdef Py_ssize_t i, j, n = A.shape[1], rank = min(rows, n), block = min(32, rank)
    cdef double[::1] scratch = np.empty(block * n)
    cdef double unchecked = 0
    with nogil:
        for j in range(0, rank, 32):  # the loop of LAPACK's dgeqrt, which Ctrl-C could not stop
            householder(rows - j, n - j, min(block, rank - j), &A[j, j], A.shape[0], &scratch[0])
            spend(&unchecked, 8 * (rows - j) * (n - j))
        for j in range(n):
            for i in range(j + 1, rank):
                A[i, j] = 0
