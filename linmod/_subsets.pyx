"""Least squares on small subsets of the rows, and how many rows agree with such fits."""

from cython cimport final
from libc.math cimport fabs
from libc.stdint cimport uint64_t
from libc.string cimport memcpy, memset

from linmod._matrix cimport Matrix
from linmod._primitives.cholesky cimport Cholesky, accept, propose, release, solve
from linmod._primitives.interrupt cimport spend
from linmod._primitives.lines cimport Line, Lines, line_of, stored
from linmod._primitives.random cimport next_random, random_below
from linmod._primitives.simd cimport LANES, load, splat, store, vec
from linmod._primitives.vectors cimport axpy, dot

import numpy as np

cdef enum:
    MODELS = 16


@final
cdef class Subsets:
    """Fits on standardised rows: (X - shift) * factors, for the columns with a place, and then any intercept.

    X is stored by row. A random subset passes over rows that add nothing to its rank until that is full (Koller and
    Stahel, 2017), so that tied values and rare categories do not make it singular.
    """
    cdef Matrix X
    cdef const double[::1] y, shift, factors
    cdef const Py_ssize_t[::1] places
    cdef double[:, ::1] reduced, normal
    cdef double[::1] blank, row
    cdef Py_ssize_t[::1] pivots
    cdef unsigned char[::1] taken
    cdef Py_ssize_t size
    cdef Cholesky factor
    cdef double unchecked

    def __init__(self, Matrix X, y, shift, factors, places, Py_ssize_t size):
        self.X, self.y, self.shift, self.factors, self.places, self.size = X, y, shift, factors, places, size
        self.reduced, self.normal = np.empty((size, size + 1)), np.empty((size, size + 1))
        self.row, self.pivots, self.taken = np.empty(size + 1), np.empty(size, np.intp), np.zeros(len(y), np.uint8)
        blank, kept = np.ones(size + 1), places >= 0
        blank[places[kept]] = -shift[kept] * factors[kept]
        self.blank = blank

    def __dealloc__(self):
        release(&self.factor)

    cdef inline void fetch(self, Py_ssize_t i, double* row) noexcept nogil:
        cdef Line x = line_of(&self.X.lines, i)
        cdef Py_ssize_t e, j
        memcpy(row, &self.blank[0], self.size * sizeof(double))
        for e in range(x.size):
            j = x.indices[e] if x.indices else e
            if self.places[j] >= 0:
                row[self.places[j]] = (stored(x, e) - self.shift[j]) * self.factors[j]
        row[self.size] = self.y[i]

    cdef inline bint raises_rank(self, Py_ssize_t i, Py_ssize_t rank) noexcept nogil:
        """Gaussian elimination, one row at a time."""
        cdef double* row = &self.reduced[rank, 0]
        cdef Py_ssize_t j, pivot = 0
        cdef double size = 0
        self.fetch(i, row)
        for j in range(self.size):
            size = max(size, fabs(row[j]))
        for j in range(rank):
            axpy(self.size + 1, -row[self.pivots[j]], &self.reduced[j, 0], row)
            row[self.pivots[j]] = 0
        for j in range(self.size):
            pivot = j if fabs(row[j]) > fabs(row[pivot]) else pivot
        if not fabs(row[pivot]) > 1e-10 * size:
            return False
        size, self.pivots[rank] = 1 / row[pivot], pivot
        for j in range(self.size + 1):
            row[j] *= size
        return True

    cdef int refit(self, const Py_ssize_t* rows, Py_ssize_t count, double* model) except -1 nogil:
        """Correct a model by least squares on all the rows."""
        cdef Py_ssize_t i, j, size = self.size
        cdef double square
        cdef double* row = &self.row[0]
        memset(&self.normal[0, 0], 0, size * (size + 1) * sizeof(double))
        for i in range(count):
            self.fetch(rows[i], row)
            row[size] -= dot(size, row, model)
            for j in range(size):
                axpy(size + 1, row[j], row, &self.normal[j, 0])
        self.factor.size = 0
        for j in range(size):
            row[j] = self.normal[j, size]
            square = self.normal[j, j]
            accept(&self.factor, j, max(propose(&self.factor, &self.normal[j, 0], square), 1e-14 * square))
        solve(&self.factor, row)
        axpy(size, 1, row, model)
        return 0

    def fit(self, Py_ssize_t[:, ::1] subsets, double[:, ::1] models, unsigned char[::1] sound, seed, Py_ssize_t first):
        """Fit each subset, and say whether it had full rank. With a `seed`, draw it first, by its number alone."""
        cdef Py_ssize_t s, i, j, row, rank, count = subsets.shape[1], n = self.y.shape[0], size = self.size
        cdef bint drawn = seed is not None
        cdef uint64_t state, base = seed or 0
        with nogil:
            for s in range(subsets.shape[0]):
                state, rank, i = base + (first + s) * 0xD1342543DE82EF95ULL, 0, 0
                state = next_random(&state)
                while rank < size and i < (30 * n if drawn else count):
                    row, i = random_below(n, &state) if drawn else subsets[s, i], i + 1
                    if self.raises_rank(row, rank):
                        if drawn:
                            subsets[s, rank] = row
                        rank += 1
                    spend(&self.unchecked, 4 * size * (size + 8))
                sound[s] = rank == size
                if drawn and rank < count:
                    self.fill(&subsets[s, 0], rank, count, &state)
                memset(&models[s, 0], 0, size * sizeof(double))
                for j in range(rank - 1, -1, -1):
                    models[s, self.pivots[j]] = self.reduced[j, size] - dot(size, &self.reduced[j, 0], &models[s, 0])
                if sound[s] and count > size:
                    self.refit(&subsets[s, 0], count, &models[s, 0])
                    spend(&self.unchecked, count * size * size)

    cdef void fill(self, Py_ssize_t* rows, Py_ssize_t have, Py_ssize_t count, uint64_t* state) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(count):
            while i >= have:
                rows[i] = random_below(self.y.shape[0], state)
                if not self.taken[rows[i]]:
                    break
            self.taken[rows[i]] = True
        for i in range(count):
            self.taken[rows[i]] = False


def consensus(Matrix X, const double[::1] y, const double[::1] shift, const double[:, ::1] models, double threshold):
    """For 16 models, over the rows within `threshold` of each: the count, and the sums of residual², y and y².

    `models` is (features + 1) x 16, with the intercepts last. Dense X is shifted as it is read.
    """
    result = np.zeros((4, MODELS))
    cdef double[:, ::1] sums = result
    cdef Lines rows = X.lines
    cdef Py_ssize_t i, e, m
    cdef double value, inside, unchecked = 0
    cdef double totals[4][MODELS]
    cdef double residuals[MODELS]
    cdef vec left[MODELS]
    cdef const double* coefs
    cdef Line x
    memset(totals, 0, sizeof(totals))
    with nogil:
        for i in range(rows.count):
            x = line_of(&rows, i)
            for m in range(MODELS // LANES):
                left[m] = splat(y[i]) - load(&models[rows.length, 0] + m * LANES)
            for e in range(x.size):
                value = stored(x, e) if x.indices else stored(x, e) - shift[e]
                coefs = &models[x.indices[e] if x.indices else e, 0]
                for m in range(MODELS // LANES):
                    left[m] -= splat(value) * load(coefs + m * LANES)
            for m in range(MODELS // LANES):
                store(residuals + m * LANES, left[m])
            value = y[i]
            for m in range(MODELS):
                inside = 1 if fabs(residuals[m]) <= threshold else 0
                totals[0][m] += inside
                totals[1][m] += inside * residuals[m] * residuals[m]
                totals[2][m] += inside * value
                totals[3][m] += inside * value * value
            spend(&unchecked, 4 * x.size + 16)
    memcpy(&sums[0, 0], totals, sizeof(totals))
    return result
