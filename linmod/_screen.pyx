"""Which columns outside a working set want to enter it."""

from libc.math cimport sqrt

from linmod._primitives.vectors cimport dot, largest

import numpy as np


def pressure(
    const double[:, :, ::1] correlations, const double[:, ::1] sides, const double[::1] l1,
    const unsigned char[::1] inside, double noise=0,
):
    """How hard each column is pulled from zero, as a multiple of its L1 penalty; above 1 it must move.

    `correlations` is columns x alphas x tasks. `sides` holds each column's 1 / L1 factor for a rise and
    for a fall, or 0 where a bound forbids that; and its norm, which times `noise` is rounding error.
    Return the largest pressure on each column, and for each alpha the largest on a column that is not `inside`.
    """
    cdef Py_ssize_t i, j, count = correlations.shape[1], k = correlations.shape[2]
    cdef double[::1] by_column = np.empty(correlations.shape[0]), by_alpha = np.zeros(count)
    cdef double[::1] inverse = 1 / np.maximum(l1, 1e-300), row = np.empty(count)
    cdef const double* g
    cdef double rise, fall, slack, outside
    with nogil:
        for j in range(correlations.shape[0]):
            g, outside = &correlations[j, 0, 0], not inside[j]
            rise, fall, slack = sides[0, j], sides[1, j], noise * sides[2, j]
            if k > 1:
                for i in range(count):
                    row[i] = sqrt(dot(k, g + i * k, g + i * k))
                g = &row[0]
            for i in range(count):
                row[i] = max((g[i] - slack) * rise, (-g[i] - slack) * fall) * inverse[i]
                by_alpha[i] = max(by_alpha[i], row[i] if outside else 0)
            by_column[j] = largest(count, &row[0]) if count > 1 else row[0]
    return np.asarray(by_column), np.asarray(by_alpha)
