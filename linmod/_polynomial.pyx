"""Products of a row's entries, in order of degree and then of their factors."""

from cython cimport boundscheck, floating
from libc.stdint cimport int32_t, int64_t

from linmod._matrix cimport Matrix
from linmod._primitives.interrupt cimport spend
from linmod._primitives.lines cimport Line, line_of

import numpy as np

ctypedef fused Index:
    int32_t
    int64_t


cdef inline Py_ssize_t expand(
    Line x, Py_ssize_t lowest, Py_ssize_t degree, bint distinct, const int64_t* moves, Py_ssize_t p,
    Py_ssize_t* firsts, floating* values, Index* columns, floating* kept_values, Index* kept_columns,
) noexcept nogil:
    """The terms of degree d that begin with entry i are x[i] times a tail of the terms of degree d - 1.

    Those under degree `lowest` go to the scratch `values`, and the others to `kept_values`. Return how many are kept.
    """
    cdef const floating* entries = <const floating*> x.values
    cdef const floating* source = entries
    cdef const Index* source_columns = NULL
    cdef floating* start = kept_values
    cdef floating factor
    cdef Index move
    cdef Py_ssize_t d, i, j, first, size, source_size = 0
    for d in range(1, degree + 1):
        if d == lowest:
            values, columns = kept_values, kept_columns
        size = 0
        for i in range(x.size):
            first = (firsts[i + 1] if distinct else firsts[i]) if d > 1 else 0
            firsts[i], factor = size, entries[i]
            if d == 1:
                values[i], size = factor, i + 1
                if x.indices:
                    columns[i] = x.indices[i] + moves[0]
                continue
            for j in range(source_size - first):
                values[size + j] = factor * source[first + j]
            if x.indices:
                move = moves[(d - 1) * p + x.indices[i]]
                for j in range(source_size - first):
                    columns[size + j] = source_columns[first + j] + move
            size += source_size - first
        firsts[x.size] = source_size = size
        source, source_columns = values, columns
        values += size
        if x.indices:
            columns += size
    return values - start if degree >= lowest else 0


@boundscheck(False)  # a row with no terms begins at the end of the output
def expand_rows(
    Matrix X, Py_ssize_t first, Py_ssize_t last, plan, floating[::1] values, Index[::1] columns, Py_ssize_t offset
):
    """Write the terms of some rows of X, which is stored by row, from `offset`; and their columns if X is sparse.

    For sparse X, `plan.moves[d - 1, j]` takes a term's column to that of its product with column j.
    """
    cdef Py_ssize_t i, size, lowest = max(plan.lowest, 1), degree = plan.degree, p = X.lines.length
    cdef bint distinct = plan.distinct, bias = plan.bias
    cdef const int64_t[:, ::1] moves = plan.moves
    cdef Py_ssize_t[::1] firsts = np.empty(plan.widest + 1, np.intp)
    cdef floating[::1] lower = np.empty(plan.skipped + 1, np.float32 if floating is float else np.float64)
    cdef Index[::1] lower_columns = np.empty(plan.skipped + 1, np.int32 if Index is int32_t else np.int64)
    cdef double unchecked = 0
    with nogil:
        for i in range(first, last):
            if bias:
                values[offset] = 1
                if X.sparse:
                    columns[offset] = 0
            offset += bias
            size = expand(
                line_of(&X.lines, i), lowest, degree, distinct, &moves[0, 0], p, &firsts[0], &lower[0],
                &lower_columns[0], &values[offset], &columns[offset] if X.sparse else <Index*> NULL,
            )
            offset += size
            spend(&unchecked, 8 * size + 64)
