"""LARS and orthogonal matching pursuit, on a Gram matrix or on a small X.

Both keep the least-squares fit on the active columns, and the correlations c of all columns with its residual.
OMP adds the column with the largest |c| / norm. LARS also keeps d = inv(G) signs, and a = G d for all columns:
at a penalty level L the coefficients are fit - L d and the correlations c + L a, so the next knot is the largest
L at which a correlation reaches +-L or a coefficient reaches 0. Nothing is measured from the last knot, so a path
through columns of very different sizes loses no digits.
"""

from cython cimport final
from libc.float cimport DBL_EPSILON
from libc.math cimport fabs, sqrt
from libc.stdint cimport int64_t
from libc.string cimport memcpy, memmove, memset

from linmod._matrix cimport Matrix
from linmod._primitives.cholesky cimport Cholesky, accept, distance_error, propose, release, remove, solve, solve_upper
from linmod._primitives.fours cimport dot_four_lines, four_lines, groups
from linmod._primitives.interrupt cimport spend
from linmod._primitives.lines cimport Line, Lines, Window
from linmod._primitives.vectors cimport add_rows, axpy, dot, largest, rank, ranked_index

import numpy as np

cdef double TIE = 1 - 1e-11  # knots closer than this ratio are one


@final
cdef class ActiveSet:
    """The state of either method. The factor outlives `aim`, so the slots of active columns must not change.

    A column is dependent if its squared distance from the active span is within rounding, or under `floor` times
    its squared norm.
    """
    cdef Cholesky F
    cdef object arrays
    cdef Lines lines  # of the Gram matrix, or the columns of X
    cdef bint on_data, backwards
    cdef const double* xy
    cdef Py_ssize_t size
    cdef double floor, yy, unexplained, unchecked
    cdef readonly double noise  # the rounding error in c / norm
    # By column:
    cdef double* norms
    cdef double* inverse_squares
    cdef double* open           # inverse_squares, or 0 for a column that is active or dependent
    cdef double* signs
    cdef double* c
    cdef double* a
    cdef double* scratch
    cdef double* products       # on data: a row of the Gram matrix, where it meets the active columns
    cdef double* by_row
    # In the order of the factor:
    cdef double* fit
    cdef double* d

    def __init__(self, double floor):
        self.floor = floor

    def __dealloc__(self):
        release(&self.F)

    def aim(self, Matrix matrix, bint on_data=False):
        """Work on this Gram matrix from now on; or on float64 columns, of which each step then makes one pass."""
        cdef Py_ssize_t j, m = matrix.lines.count, padded = (m + 7) // 8 * 8
        cdef double[::1] reals = np.zeros(10 * padded + matrix.lines.length + 8)
        cdef double square
        self.arrays, self.lines, self.size, self.on_data = (matrix, reals), matrix.lines, m, on_data
        self.norms = <double*> ((<size_t> &reals[0] + 63) // 64 * 64)
        self.inverse_squares, self.open = self.norms + padded, self.norms + 2 * padded
        self.signs, self.c, self.a = self.norms + 3 * padded, self.norms + 4 * padded, self.norms + 5 * padded
        self.scratch, self.fit, self.d = self.norms + 6 * padded, self.norms + 7 * padded, self.norms + 8 * padded
        self.products, self.by_row = self.norms + 9 * padded, self.norms + 10 * padded
        for j in range(m):
            square = dot(self.lines.length, self.line(j), self.line(j)) if on_data else self.line(j)[j]
            if square > 0:
                self.norms[j], self.inverse_squares[j] = sqrt(square), 1 / square

    cdef inline const double* line(self, Py_ssize_t j) noexcept nogil:
        return <const double*> (self.lines.values + j * self.lines.stride)

    cdef inline const double* row(self, Py_ssize_t j) noexcept nogil:
        """Of the Gram matrix. It is sure to be right only at j and the active columns."""
        cdef Py_ssize_t i, other
        for i in range(self.F.size + 1 if self.on_data else 0):
            other = self.F.members[i] if i < self.F.size else j
            self.products[other] = dot(self.lines.length, self.line(j), self.line(other))
        return self.products if self.on_data else self.line(j)

    cdef inline void combine(self, Py_ssize_t j, const double* weights, double* out) noexcept nogil:
        """Write a combination of the active columns' rows of the Gram matrix, plus row j unless j is negative."""
        cdef double* total = self.by_row if self.on_data else out
        cdef Py_ssize_t n = self.lines.length
        if j < 0:
            memset(total, 0, n * sizeof(double))
        else:
            memcpy(total, self.line(j), n * sizeof(double))
        add_rows(self.F.size, self.F.members, weights, self.line(0), self.lines.stride // 8, n, total)
        if self.on_data:
            self.correlate(out)

    cdef void correlate(self, double* out) noexcept nogil:
        """X' `by_row`. Passes go to and fro, so each starts with the columns that are still in the cache."""
        cdef Window window = (0, self.size, 0, self.lines.length)
        cdef Line x[4]
        cdef double dots[4]
        cdef Py_ssize_t numbers[4]
        cdef Py_ssize_t i, group, count, last = groups(window) - 1
        self.backwards = not self.backwards
        for group in range(last + 1):
            count = four_lines(&self.lines, window, last - group if self.backwards else group, x, numbers)
            dot_four_lines(x, self.by_row, dots)
            for i in range(count):
                out[numbers[i]] = dots[i]

    cdef int resume(self, const double* xy, double yy, const signed char* signs) except -1 nogil:
        """Make the columns with non-zero `signs` the active ones."""
        cdef Py_ssize_t i, j
        cdef const double* row
        self.xy, self.yy = xy, yy
        for i in range(self.F.size - 1, -1, -1):
            if not signs[self.F.members[i]]:
                remove(&self.F, i)
                spend(&self.unchecked, self.F.size * self.F.size)
        self.reopen()
        for j in range(self.size):
            self.signs[j] = signs[j]
            if signs[j] and self.open[j]:
                row = self.row(j)
                accept(&self.F, j, max(propose(&self.F, row, row[j]), DBL_EPSILON * row[j]))
                self.open[j] = 0
                spend(&self.unchecked, self.F.size * self.F.size)
        self.recompute()
        return 0

    cdef void reopen(self) noexcept nogil:
        cdef Py_ssize_t i
        memcpy(self.open, self.inverse_squares, self.size * sizeof(double))
        for i in range(self.F.size):
            self.open[self.F.members[i]] = 0

    cdef void recompute(self) noexcept nogil:
        """Compute afresh what the steps update, so that their rounding does not build up."""
        cdef Py_ssize_t i, n = self.F.size
        for i in range(n):
            self.fit[i], self.d[i] = self.xy[self.F.members[i]], self.signs[self.F.members[i]]
        solve(&self.F, self.fit)
        solve(&self.F, self.d)
        self.unexplained = self.yy
        for i in range(n):
            self.unexplained -= self.fit[i] * self.xy[self.F.members[i]]
            self.scratch[i] = -self.fit[i]
        self.combine(-1, self.scratch, self.c)
        self.combine(-1, self.d, self.a)
        axpy(self.size, 1, self.xy, self.c)

    cdef inline double rounding(self) noexcept nogil:
        cdef Py_ssize_t i
        cdef double total = sqrt(self.yy)
        for i in range(self.F.size):
            total += self.norms[self.F.members[i]] * fabs(self.fit[i])
        self.noise = 32 * DBL_EPSILON * total
        return self.noise

    cdef inline double distance(self, Py_ssize_t j) except -1 nogil:
        """Column j's squared distance from the active span; or 0, and it is closed, if it is dependent."""
        cdef const double* row = self.row(j)
        cdef double square = row[j], distance = propose(&self.F, row, square)
        cdef Py_ssize_t lines_read = self.lines.length if self.on_data else self.F.size
        spend(&self.unchecked, self.F.size * self.F.size + (lines_read + 16) * self.size)
        if distance > max(distance_error(&self.F, distance, square, self.norms), self.floor * square):
            return distance
        self.open[j] = 0
        return 0

    cdef inline void exchange(self, Py_ssize_t j, double fit, double d) noexcept nogil:
        """Give the column last proposed these coefficients, and take its projection from the active ones."""
        cdef Py_ssize_t i, n = self.F.size
        cdef double* weights = self.F.combination
        for i in range(n):
            weights[i] = -self.F.work[i]
        solve_upper(&self.F, weights)
        self.combine(j, weights, self.scratch)
        self.unexplained -= fit * (2 * self.c[j] - fit * self.scratch[j])
        axpy(n, fit, weights, self.fit)
        axpy(self.size, -fit, self.scratch, self.c)
        if d:
            axpy(n, d, weights, self.d)
            axpy(self.size, d, self.scratch, self.a)

    cdef inline void enter(self, Py_ssize_t j, double distance, bint with_direction) noexcept nogil:
        cdef Py_ssize_t n = self.F.size
        self.signs[j], self.open[j] = 1 if self.c[j] > 0 else -1, 0
        self.fit[n], self.d[n] = self.c[j] / distance, (self.signs[j] - self.a[j]) / distance if with_direction else 0
        self.exchange(j, self.fit[n], self.d[n])
        accept(&self.F, j, distance)

    cdef int leave(self, Py_ssize_t j) except -1 nogil:
        cdef Py_ssize_t i = 0
        while self.F.members[i] != j:
            i += 1
        cdef double fit = self.fit[i], d = self.d[i]
        remove(&self.F, i)
        memmove(self.fit + i, self.fit + i + 1, (self.F.size - i) * sizeof(double))
        memmove(self.d + i, self.d + i + 1, (self.F.size - i) * sizeof(double))
        self.signs[j] = 0
        self.reopen()
        self.distance(j)
        self.exchange(j, -fit, -d)
        return 0

    cdef void record(self, double level, bint keep_signs, double* coef, signed char* signs) noexcept nogil:
        """Write the active coefficients, and their signs unless that is NULL, into rows of zeros."""
        cdef Py_ssize_t i, j
        cdef double value
        for i in range(self.F.size):
            j, value = self.F.members[i], self.fit[i] - level * self.d[i]
            coef[j] = 0 if keep_signs and value * self.signs[j] <= 8 * DBL_EPSILON * fabs(self.fit[i]) else value
            if signs:
                signs[j] = <signed char> self.signs[j]

    cdef Py_ssize_t next_knot(self, double level, bint lasso, bint positive) noexcept nogil:
        """Fill `scratch` with the level at which each column enters or leaves, and return the first to do so.

        Ties go to the lowest index: with that rule (Murty, 1974) exchanges at one level cannot cycle.
        """
        cdef Py_ssize_t i, j, m = self.size
        cdef double pull, slope, noise = self.rounding(), inverse_level = 1 / level
        cdef double* levels = self.scratch
        cdef const double* c = self.c
        cdef const double* a = self.a
        cdef const double* open = self.open
        for j in range(m):
            pull, slope = c[j] if positive else fabs(c[j]), 1 - a[j] if c[j] > 0 else 1 + a[j]
            levels[j] = pull / max(slope, pull * inverse_level) if pull * fabs(pull) * open[j] > noise * noise else 0
        for i in range(self.F.size if lasso else 0):
            j = self.F.members[i]
            if self.fit[i] * self.signs[j] * self.norms[j] < -noise:
                levels[j] = fabs(self.fit[i]) / max(-self.d[i] * self.signs[j], fabs(self.fit[i]) * inverse_level)
        pull, j = largest(m, levels) * TIE, 0
        while j < m - 1 and levels[j] < pull:
            j += 1
        return j

    def lars(
        self, const double[::1] xy, double yy, const signed char[::1] active, double level, Py_ssize_t knots, rule
    ):
        """Follow the path from `level` for at most so many knots. `active` has the signs of the active columns.

        Return the knots' coefficients, the signs that led to each, their levels and residual sums of squares, and
        whether the path has ended.
        """
        cdef double lowest, next_level, distance = 0
        cdef bint lasso, positive, ended = False
        cdef Py_ssize_t i, j, most_active, count = 0, steps = 0, ties = 0
        lowest, lasso, positive, most_active = rule
        results = _room_for(knots, self.size)
        cdef double[:, ::1] coefs = results[0], figures = results[2]
        cdef signed char[:, ::1] signs = results[1]
        with nogil:
            self.resume(&xy[0], yy, &active[0])
            while count < knots and not ended:
                j = self.next_knot(level, lasso, positive)
                next_level = max(self.scratch[j], lowest)
                if next_level > lowest and not self.signs[j]:
                    distance = self.distance(j)
                    if not distance:
                        continue
                ended, ties = next_level == lowest, ties + 1
                if ended:
                    self.recompute()
                # The first step repeats the knot that the path resumes from, with other rounding.
                if next_level < level * (TIE if steps else 1 - 1e-7) or (ended and next_level < level):
                    level, ties = next_level, 0
                    self.record(level, lasso, &coefs[count, 0], &signs[count, 0])
                    figures[count, 0], figures[count, 1] = level, self.unexplained
                    for i in range(self.F.size):
                        figures[count, 1] += (level * self.d[i]) * (level * self.signs[self.F.members[i]])
                    if not ended:
                        coefs[count, j] = 0
                    count += 1
                ended |= ties > 100 + 10 * self.size or (self.F.size == most_active and not self.signs[j])
                if ended:
                    break
                if self.signs[j]:
                    self.leave(j)
                else:
                    self.enter(j, distance, True)
                steps += 1
                if steps % 32 == 0 or distance < 1e-5 * self.row(j)[j]:
                    self.recompute()
        return *(part[:count] for part in results), ended

    cdef inline Py_ssize_t next_atom(self, double tol) noexcept nogil:
        """The column that OMP takes next, or -1 if none is correlated with the residual or `tol` is met."""
        cdef Py_ssize_t j
        cdef int64_t best = 0
        cdef const double* c = self.c
        cdef const double* open = self.open
        for j in range(self.size):
            best = max(best, rank(c[j] * c[j] * open[j], j))
        return ranked_index(best) if best > rank(self.rounding() ** 2, 0) and self.unexplained > tol else -1

    cdef inline bint pursue(self, double tol) except -1 nogil:
        """Take one more atom, if there is one to take."""
        cdef Py_ssize_t j
        cdef double distance
        while (j := self.next_atom(tol)) >= 0:
            if distance := self.distance(j):
                self.enter(j, distance, False)
                return True
        return False

    def omp(self, const double[::1] xy, double yy, const signed char[::1] active, Py_ssize_t atoms, double tol):
        """Take at most so many more atoms. The result is that of `lars`; a level is the next atom's |c| / norm."""
        cdef Py_ssize_t j, count = 0
        results = _room_for(atoms, self.size)
        cdef double[:, ::1] coefs = results[0], figures = results[2]
        cdef signed char[:, ::1] signs = results[1]
        with nogil:
            self.resume(&xy[0], yy, &active[0])
            while count < atoms and self.pursue(tol):
                self.record(0, False, &coefs[count, 0], &signs[count, 0])
                j = self.next_atom(-1)
                figures[count, 0] = fabs(self.c[j]) / self.norms[j] if j >= 0 else 0
                figures[count, 1] = self.unexplained
                count += 1
        return *(part[:count] for part in results), count < atoms

    def omp_each(
        self, const double[:, ::1] yx, const double[::1] yy, Py_ssize_t atoms, double tol, double[:, ::1] coefs,
        double[:, ::1] figures,
    ):
        """Code each row of `yx`. Its figures are the number of atoms and the residual sum of squares."""
        cdef Py_ssize_t i
        with nogil:
            for i in range(yx.shape[0]):
                self.F.size, self.yy, self.unexplained = 0, yy[i], yy[i]
                self.reopen()
                memcpy(self.c, &yx[i, 0], self.size * sizeof(double))
                while self.F.size < atoms and self.pursue(tol):
                    pass
                memset(&coefs[i, 0], 0, self.size * sizeof(double))
                self.record(0, False, &coefs[i, 0], NULL)
                figures[i, 0], figures[i, 1] = self.F.size, self.unexplained


def _room_for(knots, size):
    return np.zeros((knots, size)), np.zeros((knots, size), np.int8), np.empty((knots, 2))
