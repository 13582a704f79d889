"""SAG (Schmidt, Le Roux and Bach, 2017) and SAGA (Defazio, Bach and Lacoste-Julien, 2014).

Both remember each row's last slopes. A sparse row updates only its own columns, and gives each the share of the
mean gradient and of the penalty that falls due between its visits (Pedregosa, Leblond and Lacoste-Julien, 2017).
"""

from libc.stdint cimport uint64_t

from linmod._matrix cimport Matrix
from linmod._primitives.elementary cimport exp
from linmod._primitives.interrupt cimport spend
from linmod._primitives.lines cimport Line, Lines, entries, entry, line_dot, line_of, prefetch_line, stored
from linmod._primitives.losses cimport logistic
from linmod._primitives.penalty cimport Term, prox
from linmod._primitives.random cimport random_below
from linmod._primitives.simd cimport LANES, larger, load, splat, store, vec
from linmod._primitives.vectors cimport largest

import numpy as np


cdef struct Column:
    double step, share, l1, inverse, lower, upper


cdef inline void update(Column h, double x, double change, double lead, double* w, double* total) noexcept nogil:
    total[0] += change * x
    w[0] = prox(Term(h.l1, 0, h.lower, h.upper), w[0] - h.step * (lead * x + h.share * total[0]), h.inverse)


def row_norms(Matrix X, const double[::1] metric):
    """Each row's sum of squares under a weight for each column."""
    cdef double[::1] norms = np.zeros(X.lines.count)
    cdef Py_ssize_t i, j, column
    cdef Line x
    with nogil:
        for i in range(X.lines.count):
            x = line_of(&X.lines, i)
            for j in range(x.size):
                column = x.indices[j] if x.indices else j
                norms[i] += metric[column] * (stored(x, j) if x.indices else entry(x, j)) ** 2
    return np.asarray(norms)


def epoch(
    Matrix X, const double[::1] y, const double[::1] weights, bint classifies, bint unbiased,
    const double[:, ::1] table, double[:, ::1] theta, double[:, ::1] totals, double[:, ::1] memory, uint64_t seed,
):
    """Take as many steps as X has rows, and return the next seed. `theta` and `totals` are outputs x (features + 1).

    `table` has a column for each feature and the intercept, and a row for each field of `Column`.
    """
    cdef Lines rows = X.lines
    cdef Py_ssize_t visit, i, j, c, column, n = rows.count, p = rows.length, k = theta.shape[0]
    cdef Py_ssize_t[::1] order = np.empty(n + 8, np.intp)
    cdef double[::1] slopes = np.empty(k)
    cdef const Column* columns
    cdef const double[:, ::1] by_column = np.ascontiguousarray(np.transpose(table))
    cdef double change, lead, top, total, unchecked = 0
    cdef double* w
    cdef double* sums
    cdef const double* t = &table[0, 0]
    cdef Line x
    columns = <const Column*> &by_column[0, 0]
    with nogil:
        for visit in range(n + 8):
            order[visit] = random_below(n, &seed)
        for visit in range(n):
            prefetch_line(&rows, order[visit + 4], order[visit + 8], &y[0], &weights[0])
            i = order[visit]
            x = line_of(&rows, i)
            for c in range(k):
                slopes[c] = line_dot(x, &theta[c, 0]) + theta[c, p]
            if k > 1:
                top, total = largest(k, &slopes[0]), 0
                for c in range(k):
                    slopes[c] = exp(slopes[c] - top)
                    total += slopes[c]
                for c in range(k):
                    slopes[c] = slopes[c] / total - (c == y[i])
            else:
                slopes[0] = logistic(y[i], slopes[0]).slope if classifies else slopes[0] - y[i]
            for c in range(k):
                change, w, sums = weights[i] * slopes[c] - memory[i, c], &theta[c, 0], &totals[c, 0]
                memory[i, c] += change
                lead = change * (1 - 1. / n) if unbiased else 0
                update(columns[p], 1, change, lead, w + p, sums + p)
                if x.indices:
                    for j in range(x.size):
                        column = x.indices[j]
                        update(columns[column], stored(x, j), change, lead, w + column, sums + column)
                    continue
                for j in range(update_lanes(x, t, p + 1, change, lead, w, sums), p):
                    update(columns[j], entry(x, j), change, lead, w + j, sums + j)
            spend(&unchecked, 8 * k * (x.size + 8))
    return seed


cdef inline vec between(vec x, vec lower, vec upper) noexcept nogil:
    return -larger(-larger(x, lower), -upper)


cdef inline Py_ssize_t update_lanes(
    Line x, const double* table, Py_ssize_t stride, double change, double lead, double* w, double* totals
) noexcept nogil:
    """`update` on a dense row, as far as whole vectors go. Return how far that is."""
    cdef Py_ssize_t j = 0
    cdef const double* t
    cdef vec values, total, pull, l1
    while j + LANES <= x.size:
        t, values = table + j, entries(x, j)
        total, l1 = load(totals + j) + splat(change) * values, load(t + 2 * stride)
        pull = load(w + j) - load(t) * (splat(lead) * values + load(t + stride) * total)
        pull = (pull - between(pull, -l1, l1)) * load(t + 3 * stride)
        store(totals + j, total)
        store(w + j, between(pull, load(t + 4 * stride), load(t + 5 * stride)))
        j += LANES
    return j
