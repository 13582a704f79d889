"""Proximal Newton steps by sweeps on the columns themselves, for one output or for softmax."""

from cython cimport final
from libc.string cimport memcpy

from linmod._matrix cimport Matrix
from linmod._newton cimport ColumnStep, ModelSolver
from linmod._primitives.buffers cimport doubles
from linmod._primitives.lines cimport Line, Lines, add_line_sums, line_axpy, line_of
from linmod._primitives.penalty cimport can_move
from linmod._primitives.vectors cimport axpy, dot, largest, total_of

from numpy import empty, zeros


@final
cdef class Sweeper(ColumnStep):
    """The `solver` has X less `centres`, with `weights` and `terms`; this class keeps those three up to date."""
    cdef object objective, arrays
    cdef ModelSolver solver
    cdef Lines X
    cdef Py_ssize_t n, p
    cdef const double* weights
    cdef const double* unit_terms
    cdef double* centres
    cdef double* curvatures
    cdef double* squares
    cdef double* residual

    def __init__(self, objective, ModelSolver solver, centres, weights, terms):
        self.objective, self.solver, self.X = objective, solver, (<Matrix?> objective.design.X).lines
        self.n, self.p, self.arrays = len(weights), len(centres), (centres, weights, terms, empty(len(weights)))
        self.weights = doubles(objective.weights, self.n)
        self.unit_terms = doubles(objective.unit_terms, 5 * (self.p + 1))
        self.centres, self.curvatures = doubles(centres, self.p), doubles(weights, self.n)
        self.squares, self.residual = doubles(terms, 5 * self.p), doubles(self.arrays[3], self.n)

    cdef void apply(self, const double* theta, double* out) noexcept nogil:
        cdef Py_ssize_t i, j
        cdef double level = theta[self.p]
        for j in range(self.p if self.X.starts and self.X.line_shift else 0):
            level -= theta[j] * line_of(&self.X, j).shift
        for i in range(self.n):
            out[i] = level
        for j in range(self.p):
            if theta[j]:
                line_axpy(line_of(&self.X, j), theta[j], NULL, out)

    cdef double centre(self, const double* curvatures, const double* wanted) noexcept nogil:
        """Weigh the rows by their curvatures, and centre the columns anew if there is an intercept."""
        cdef Py_ssize_t i, j
        cdef double sums, squares, move, floor = 1e-10 * largest(self.n, curvatures) / largest(self.n, self.weights)
        cdef bint intercept = can_move(self.unit_terms, self.p + 1, self.p)
        cdef Line x
        for i in range(self.n):
            self.curvatures[i] = max(curvatures[i], floor * self.weights[i])
        cdef double total = total_of(self.n, self.curvatures)
        for j in range(self.p):
            x, sums, squares = line_of(&self.X, j), 0, 0
            if can_move(self.unit_terms, self.p + 1, j) and (not wanted or wanted[j]):
                add_line_sums(x, self.curvatures, &sums, &squares)
            if x.indices and squares:
                sums, squares = sums - total * x.shift, squares - x.shift * (2 * sums - total * x.shift)
            move = sums / total if intercept else 0
            self.centres[j] = x.shift + move
            self.squares[j] = squares - sums * move if squares - sums * move > 1e-13 * squares else 0
        return total

    cdef int improve(
        self, const double* theta, const double* slopes, const double* curvatures, const double* wanted, double l1,
        double l2, double rough, double enough, double* direction,
    ) except -1 nogil:
        cdef Py_ssize_t i, j, p = self.p
        cdef double total = self.centre(curvatures, wanted)
        cdef double level = -total_of(self.n, slopes) / total if can_move(self.unit_terms, p + 1, p) else 0
        for i in range(self.n):
            self.residual[i] = -slopes[i] - level * self.curvatures[i]
        memcpy(direction, theta, p * sizeof(double))
        self.solver.improve_model(self.residual, total, l1, l2, rough, enough, direction)
        for j in range(p):
            direction[j] -= theta[j]
            level -= direction[j] * (self.centres[j] - line_of(&self.X, j).shift)
        direction[p] = level
        return 0

    def cycle(
        self, double[:, ::1] theta, const double[:, ::1] wanted, double[:, ::1] slopes, const double[:, ::1] chances,
        double l1, double l2, double rough, double enough,
    ):
        """Improve each output in turn on the quadratic model. Each argument has a row for each output.

        `chances` are the softmax's probabilities; or for one output, its curvatures. `slopes` is overwritten.
        """
        cdef Py_ssize_t i, c, n = self.n, k = theta.shape[0]
        cdef double[:, ::1] rows = zeros((4, n))
        cdef double[::1] step = empty(self.p + 1)
        cdef double* slope = &rows[0, 0]
        cdef double* curvature = &rows[1, 0]
        cdef double* change = &rows[2, 0]
        cdef double* mean_change = &rows[3, 0]
        cdef double gain, first = 0
        with nogil:
            for _ in range(30 if k > 1 else 1):
                gain = 0
                for c in range(k):
                    for i in range(n):
                        slope[i] = slopes[c, i] - self.weights[i] * chances[c, i] * mean_change[i]
                        curvature[i] = self.weights[i] * chances[c, i] * (1 - chances[c, i]) if k > 1 else chances[c, i]
                    self.improve(
                        &theta[c, 0], slope, curvature, &wanted[c, 0], l1, l2, rough if k == 1 else 0.1, enough / k,
                        &step[0],
                    )
                    self.apply(&step[0], change)
                    axpy(self.p + 1, 1, &step[0], &theta[c, 0])
                    for i in range(n):
                        mean_change[i] += chances[c, i] * change[i]
                        slopes[c, i] += self.weights[i] * chances[c, i] * change[i]
                        curvature[i] *= change[i]
                    gain += dot(n, curvature, change)
                first = first or gain
                if gain <= max(max(rough, 1e-3) * first, enough):
                    break
