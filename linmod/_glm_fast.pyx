"""Newton's method for one output along a path of penalties, with no Python between its steps."""

from cython cimport final
from libc.math cimport INFINITY, fabs, log, sqrt
from libc.string cimport memcpy, memset

from linmod._matrix cimport Matrix
from linmod._newton cimport ColumnStep, ModelSolver, Outcome, Search
from linmod._primitives.buffers cimport carve, doubles
from linmod._primitives.cholesky cimport Cholesky, accept, propose as distance_from, release, solve
from linmod._primitives.evaluation cimport Loss, Total, evaluate_rows, loss_of
from linmod._primitives.fours cimport add_four_lines, dot_four_lines, four_lines, groups
from linmod._primitives.interrupt cimport spend
from linmod._primitives.lines cimport Line, Lines, Window, entry, line_dot, line_of, shift_at, stored
from linmod._primitives.penalty cimport can_move, clip
from linmod._primitives.simd cimport LANES, add_lanes, load, splat, vec
from linmod._primitives.vectors cimport add_rows, axpy, dot, largest

from numpy import empty, zeros

cdef enum:
    SIDE = 4  # of a tile of the Hessian


cdef struct Point:
    double* theta
    double* predictor
    double* slopes
    double* curvatures
    double value
    Total rows


cdef class Model(Search):
    """An objective's parameters and predictors. A subclass holds the columns, and finds each step."""
    cdef object objective, memory
    cdef Loss loss
    cdef Point points[3]
    cdef Point* start
    cdef Point* kept
    cdef Point* trial
    cdef Py_ssize_t n, m, stride  # rows, parameters, and the rows with padding
    cdef const double* y
    cdef const double* weights
    cdef const double* offset
    cdef const double* unit_terms
    cdef double* direction
    cdef double* change  # of the predictor, along the direction
    cdef double* scratch
    cdef double* free  # the memory that is left for a subclass
    cdef double l1, l2, least, tol, unchecked
    cdef double drift  # how far a row's predictor may have moved since a subclass set this to 0
    cdef bint identity

    def __init__(self, objective, Py_ssize_t extra_by_row, Py_ssize_t extra_by_parameter):
        cdef Py_ssize_t i, n = len(objective.y), m = len(objective.origin), stride = (n + 7) // 8 * 8
        cdef Py_ssize_t size = (11 + extra_by_row) * stride + (4 + extra_by_parameter) * (m + 8) + 8
        self.objective, self.n, self.m, self.stride, self.memory = objective, n, m, stride, zeros(size)
        self.loss, self.least, self.identity = loss_of(objective.loss), objective.least, objective.loss.is_identity
        self.y, self.weights = doubles(objective.y, n), doubles(objective.weights, n)
        self.offset, self.unit_terms = doubles(objective.offset, n), doubles(objective.unit_terms, 5 * m)
        self.free = <double*> ((<size_t> doubles(self.memory, size) + 63) // 64 * 64)
        self.change, self.scratch = carve(&self.free, stride), carve(&self.free, stride)
        self.direction = carve(&self.free, (m + 7) // 8 * 8)
        for i in range(3):
            self.points[i].predictor, self.points[i].slopes = carve(&self.free, stride), carve(&self.free, stride)
            self.points[i].curvatures = carve(&self.free, stride)
            self.points[i].theta = carve(&self.free, (m + 7) // 8 * 8)
        self.start = self.kept = self.points

    cdef void apply(self, const double* theta, double* out) noexcept nogil:
        """Write the columns' combination, with the intercept."""

    cdef int step(self, double last_gain) except -1 nogil:
        """Set the direction from `start`."""

    def follow(self, theta, list strengths, double tol, Py_ssize_t max_iter):
        """Minimise under each (l1, l2) in turn, from `theta` if that is given and beats the constant fit.

        Return the parameters; the rows' predictors, slopes and curvatures; and a list of the objective, the loss,
        its size, Huber's scale and the status.
        """
        cdef Py_ssize_t n = self.n, m = self.m, count = len(strengths)
        cdef double reach, before = 0, last = 0
        cdef Outcome outcome
        thetas, rows, figures = empty((count, m, 1)), empty((3, count, n, 1)), []
        cdef double* out = doubles(thetas, count * m)
        cdef double* row = doubles(rows, 3 * count * n)
        self.l1, self.l2 = strengths[0]
        self.tol = tol
        self.begin(doubles(self.objective.origin, m), doubles(theta, m))
        for self.l1, self.l2 in strengths:
            reach = log((self.l1 + self.l2) / last) / log(last / before) if before > last > self.l1 + self.l2 > 0 else 0
            before, last = last, self.l1 + self.l2
            with nogil:
                self.kept.value = self.kept.rows.value - self.least + self.penalty(self.kept)
                if reach:
                    self.extrapolate(out - 2 * m, min(reach, 2))
                self.run(tol, max_iter, &outcome)
                memcpy(carve(&out, m), self.kept.theta, m * sizeof(double))
                memcpy(row + count * n, self.kept.slopes, n * sizeof(double))
                memcpy(row + 2 * count * n, self.kept.curvatures, n * sizeof(double))
                memcpy(carve(&row, n), self.kept.predictor, n * sizeof(double))
            figures.append((
                self.kept.value, self.kept.rows.value, self.kept.rows.size, self.kept.rows.scale,
                (outcome.n_iter, outcome.converged, outcome.diverging),
            ))
        return thetas, rows, figures

    cdef void begin(self, const double* origin, const double* theta) noexcept nogil:
        self.place(self.kept, origin)
        self.first_value, self.start, self.drift = self.kept.rows.value - self.least, self.kept, INFINITY
        if theta:
            self.try_point(theta)

    cdef void try_point(self, const double* theta) noexcept nogil:
        self.trial = self.spare()
        self.place(self.trial, theta)
        if self.trial.value <= self.kept.value:
            self.kept, self.drift = self.trial, INFINITY

    cdef void extrapolate(self, const double* before, double reach) noexcept nogil:
        """A path is nearly straight in the logarithm of the penalty, until a coefficient gets to 0."""
        cdef Py_ssize_t j
        for j in range(self.m):
            self.direction[j] = self.kept.theta[j] + reach * (self.kept.theta[j] - before[j])
            if self.l1 * self.unit_terms[self.m + j] and self.direction[j] * self.kept.theta[j] <= 0:
                self.direction[j] = 0
        self.try_point(self.direction)

    cdef inline Point* spare(self) noexcept nogil:
        cdef Point* point = self.points
        while point == self.start or point == self.kept:
            point += 1
        return point

    cdef inline bint is_free(self, Py_ssize_t j) noexcept nogil:
        return can_move(self.unit_terms, self.m, j)

    cdef inline double bounded(self, Py_ssize_t j, double value) noexcept nogil:
        return clip(value, self.unit_terms[3 * self.m + j], self.unit_terms[4 * self.m + j])

    cdef double penalty(self, const Point* point) noexcept nogil:
        cdef Py_ssize_t j
        cdef double w, total = 0
        for j in range(self.m):
            w = fabs(point.theta[j])
            total += w * (self.l1 * self.unit_terms[self.m + j] + 0.5 * self.l2 * self.unit_terms[2 * self.m + j] * w)
        return total

    cdef void evaluate(self, Point* point) noexcept nogil:
        point.rows = evaluate_rows(
            self.loss, self.n, self.y, self.weights, point.predictor, point.slopes, point.curvatures
        )
        point.value = point.rows.value - self.least + self.penalty(point)

    cdef void place(self, Point* point, const double* theta) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.m):
            point.theta[i] = self.bounded(i, theta[i] if self.is_free(i) else 0)
        self.apply(point.theta, point.predictor)
        for i in range(self.n if self.offset else 0):
            point.predictor[i] += self.offset[i]
        self.evaluate(point)

    cdef double slope_at(self, const Point* point) noexcept nogil:
        """That of all but the L1 term, along the direction."""
        cdef Py_ssize_t j
        cdef double slope = dot(self.n, point.slopes, self.change)
        for j in range(self.m):
            slope += self.l2 * self.unit_terms[2 * self.m + j] * point.theta[j] * self.direction[j]
        return slope

    cdef int propose(self, double last_gain) except -1 nogil:
        cdef Py_ssize_t j
        cdef const double* theta = self.kept.theta
        self.start, self.value, self.size = self.kept, self.kept.value, self.kept.rows.size
        self.step(last_gain)
        self.apply(self.direction, self.change)
        self.slope = self.slope_at(self.start)
        for j in range(0 if self.smooth else self.m):
            self.slope += self.l1 * self.unit_terms[self.m + j] * (fabs(theta[j] + self.direction[j]) - fabs(theta[j]))
        return spend(&self.unchecked, self.n * (20 + self.m))

    cdef double attempt(self, double length) except? -1 nogil:
        cdef Py_ssize_t i
        self.trial = self.spare()
        for i in range(self.m):
            self.trial.theta[i] = self.bounded(i, self.start.theta[i] + length * self.direction[i])
        for i in range(self.n):
            self.trial.predictor[i] = self.start.predictor[i] + length * self.change[i]
        self.evaluate(self.trial)
        return self.trial.value

    cdef int keep(self) except -1 nogil:
        self.kept = self.trial

    cdef double kept_slope(self) except? -1 nogil:
        return self.slope_at(self.kept)

    cdef double largest_move(self) except? -1 nogil:
        cdef Py_ssize_t i
        if self.identity:
            return 0
        for i in range(self.n):
            self.scratch[i] = fabs(self.change[i]) if self.weights[i] > 0 else 0
        cdef double move = largest(self.n, self.scratch)
        self.drift += move + 1e-9
        return move

    cdef bint can_diverge(self) except -1 with gil:
        return self.objective.has_unpenalised


@final
cdef class OnHessian(Model):
    """For columns that fit in cache. It copies them, centred, and adds one of ones.

    With a `solver`, the steps are its solutions for `hessian` and `terms`, which this class keeps up to date.
    Otherwise they are by Cholesky.
    """
    cdef object arrays
    cdef ModelSolver solver
    cdef Cholesky factor
    cdef double* columns
    cdef double* bent  # SIDE columns times the curvatures
    cdef double* hessian
    cdef double* squares  # the Hessian's diagonal, or 0 where a parameter cannot move
    cdef double* gradient
    cdef double* values
    cdef Py_ssize_t* used
    cdef bint factored

    def __init__(self, objective, ModelSolver solver=None, hessian=None, terms=None):
        cdef Py_ssize_t m = len(objective.origin)
        Model.__init__(self, objective, m + 2 * SIDE, m + 4)
        self.solver, self.smooth, self.arrays = solver, solver is None, (hessian, terms)
        self.columns, self.bent = carve(&self.free, (m + SIDE) * self.stride), carve(&self.free, SIDE * self.stride)
        self.gradient, self.values = carve(&self.free, m), carve(&self.free, m)
        self.used = <Py_ssize_t*> carve(&self.free, m)
        self.hessian = carve(&self.free, m * m) if solver is None else doubles(hessian, m * m)
        self.squares = carve(&self.free, m) if solver is None else doubles(terms, 5 * m)
        self.copy_columns(objective.design.X)

    def __dealloc__(self):
        release(&self.factor)

    cdef void copy_columns(self, Matrix X) except *:
        cdef Py_ssize_t i, j, p = self.m - 1
        cdef Py_ssize_t across = self.stride if X.by_column else 1, along = 1 if X.by_column else self.stride
        cdef Line x
        with nogil:
            for j in range(X.lines.count):
                x = line_of(&X.lines, j)
                for i in range(X.lines.length):
                    self.columns[j * across + i * along] = -shift_at(x, i) if X.sparse else entry(x, i)
                for i in range(x.size if X.sparse else 0):
                    self.columns[j * across + x.indices[i] * along] += stored(x, i)
            for i in range(self.n):
                self.columns[p * self.stride + i] = 1

    cdef void apply(self, const double* theta, double* out) noexcept nogil:
        cdef Py_ssize_t j, count = 0
        for j in range(self.m):
            self.used[count], self.values[count] = j, theta[j]
            count += theta[j] != 0
        memset(out, 0, self.stride * sizeof(double))
        add_rows(count, self.used, self.values, self.columns, self.stride, self.stride, out)

    cdef int step(self, double last_gain) except -1 nogil:
        cdef Py_ssize_t j, m = self.m
        for j in range(m):
            self.gradient[j] = dot(self.stride, self.columns + j * self.stride, self.start.slopes)
            self.gradient[j] += self.l2 * self.unit_terms[2 * m + j] * self.start.theta[j]
            self.gradient[j] = self.gradient[j] if self.is_free(j) else 0
        # A curvature changes by about the share that its row's predictor has moved.
        if self.drift > 0.01 or self.identity:
            self.renew_hessian()
        self.factored &= last_gain < INFINITY  # else the penalty is new
        return self.cholesky_step() if self.smooth else self.descent_step(last_gain)

    cdef void renew_hessian(self) noexcept nogil:
        cdef Py_ssize_t a, b, i, j, m = self.m, stride = self.stride
        cdef double tile[SIDE][SIDE]
        for a in range(0, m, 4):
            for j in range(SIDE):
                for i in range(stride):
                    self.bent[j * stride + i] = self.columns[(a + j) * stride + i] * self.start.curvatures[i]
            for b in range(0, a + 1, 4):
                dot_tile(stride, self.bent, self.columns + b * stride, tile)
                for i in range(a, min(a + SIDE, m)):
                    for j in range(b, min(b + SIDE, i + 1)):
                        self.hessian[i * m + j] = self.hessian[j * m + i] = tile[i - a][j - b]
        for j in range(m):
            self.squares[j] = self.hessian[j * m + j] if self.is_free(j) else 0
        self.drift, self.factored = 0, False

    cdef int cholesky_step(self) except -1 nogil:
        """A step need only go downhill, so the diagonal is raised until the factor is sound."""
        cdef Cholesky* F = &self.factor
        cdef Py_ssize_t j
        cdef double diagonal, distance, damping = 0
        while not self.factored:
            F.size, self.factored = 0, True
            for j in range(self.m):
                diagonal = self.squares[j] + self.l2 * self.unit_terms[2 * self.m + j]
                if not (self.is_free(j) and 0 < diagonal < INFINITY):
                    continue
                distance = distance_from(F, self.hessian + j * self.m, diagonal * (1 + damping))
                if distance > 1e-14 * diagonal:
                    accept(F, j, distance)
                elif damping < 1:
                    damping, self.factored = 1000 * damping or 1e-12, False
                    break
        for j in range(F.size):
            self.values[j] = -self.gradient[F.members[j]]
        solve(F, self.values)
        memset(self.direction, 0, self.m * sizeof(double))
        for j in range(F.size):
            self.direction[F.members[j]] = self.values[j]
        return 0

    cdef int descent_step(self, double last_gain) except -1 nogil:
        """As `GramDescentStep` takes it."""
        cdef Py_ssize_t j, m = self.m
        cdef const double* theta = self.start.theta
        cdef double fitted, squares = 0
        for j in range(m):
            fitted = dot(m, self.hessian + j * m, theta)
            self.values[j] = fitted - self.gradient[j] + self.l2 * self.unit_terms[2 * m + j] * theta[j]
            squares += theta[j] * (2 * self.values[j] - fitted)
        memcpy(self.direction, theta, m * sizeof(double))
        self.solver.solve_model(
            self.values, max(squares, 0) + 2 * fabs(self.value), self.l1, self.l2, 1e-2 * clip(last_gain, 1e-7, 0.01),
            self.drift == 0, self.direction,
        )
        for j in range(m):
            self.direction[j] -= theta[j]
        return 0


@final
cdef class OnColumns(Model):
    """For X stored by column. Each step is by sweeps on a weighted least-squares problem."""
    cdef ColumnStep sweeper

    def __init__(self, objective, ColumnStep sweeper):
        Model.__init__(self, objective, 0, 0)
        self.sweeper, self.smooth = sweeper, objective.smooth

    cdef void apply(self, const double* theta, double* out) noexcept nogil:
        self.sweeper.apply(theta, out)

    cdef int step(self, double last_gain) except -1 nogil:
        return self.sweeper.improve(
            self.start.theta, self.start.slopes, self.start.curvatures, NULL, self.l1, self.l2,
            clip(last_gain, 1e-7, 0.01), 0.03 * min(self.tol, 0.01) ** 3 * self.value, self.direction,
        )


@final
cdef class OnProducts(Model):
    """For a smooth objective on dense X stored by row. Each step is conjugate gradients, scaled by the diagonal."""
    cdef Lines X
    cdef double* scales
    cdef double* residual
    cdef double* search
    cdef double* image

    def __init__(self, objective):
        Model.__init__(self, objective, 0, 4)
        self.X, self.smooth = (<Matrix?> objective.design.X).lines, True
        self.scales, self.residual = carve(&self.free, (self.m + 7) // 8 * 8), carve(&self.free, (self.m + 7) // 8 * 8)
        self.search, self.image = carve(&self.free, (self.m + 7) // 8 * 8), carve(&self.free, (self.m + 7) // 8 * 8)

    cdef void apply(self, const double* theta, double* out) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.n):
            out[i] = line_dot(line_of(&self.X, i), theta) + theta[self.m - 1]

    cdef void sum_rows(self, const double* weights, const double* v, double* sums, double* squares) noexcept nogil:
        """The rows' weighted sum, with the intercept's; each times its product with v, if that is given."""
        cdef Line x[4]
        cdef double u[4]
        cdef Py_ssize_t numbers[4]
        cdef Window window = (0, self.n, 0, self.m - 1)
        cdef Py_ssize_t i, group, count
        memset(sums, 0, self.m * sizeof(double))
        for group in range(groups(window)):
            count = four_lines(&self.X, window, group, x, numbers)
            if v:
                dot_four_lines(x, v, u)
            for i in range(4):
                u[i] = 0 if i >= count else weights[numbers[i]] * (u[i] + v[self.m - 1] if v else 1)
                sums[self.m - 1] += u[i]
            if squares:
                add_four_lines(x, u, sums, squares)
            else:
                add_four_lines(x, u, sums, NULL)

    cdef int step(self, double last_gain) except -1 nogil:
        cdef Py_ssize_t i, j, m = self.m
        cdef const double* ridge = self.unit_terms + 2 * m
        cdef double size, length, last = 1, total = 0, forcing = 0.1 * min(3 * sqrt(sqrt(max(last_gain, 1e-8))), 1)
        memset(self.scales, 0, m * sizeof(double))
        self.sum_rows(self.start.curvatures, NULL, self.image, self.scales)
        self.sum_rows(self.start.slopes, NULL, self.residual, NULL)
        self.scales[m - 1] = self.image[m - 1]
        for j in range(m):
            size = self.scales[j] + 5 * self.l2 * ridge[j]
            self.scales[j] = 1 / size if self.is_free(j) and size > 0 else 0
            self.residual[j] = -self.residual[j] - self.l2 * ridge[j] * self.start.theta[j]
            self.direction[j] = self.search[j] = 0
        for i in range(1, 1001):
            for j in range(m):
                self.image[j] = self.scales[j] * self.residual[j]
            size = dot(m, self.image, self.residual)
            for j in range(m):
                self.search[j] = self.image[j] + size / last * self.search[j]
            self.sum_rows(self.start.curvatures, self.search, self.image, NULL)
            for j in range(m):
                self.image[j] += self.l2 * ridge[j] * self.search[j]
            length, last = dot(m, self.search, self.image), size
            length = size / length if length > 0 else 0
            axpy(m, length, self.search, self.direction)
            axpy(m, -length, self.image, self.residual)
            total += length * size
            spend(&self.unchecked, 2 * self.n * m)
            if i * length * size <= forcing * total:
                break
        return 0


cdef inline void dot_tile(Py_ssize_t n, const double* A, const double* B, double[SIDE][SIDE] out) noexcept nogil:
    """The products of SIDE columns of A with as many of B. n is a multiple of LANES."""
    cdef vec sums[SIDE][SIDE]
    cdef Py_ssize_t a, b, i = 0
    for a in range(SIDE):
        for b in range(SIDE):
            sums[a][b] = splat(0)
    while i < n:
        for a in range(SIDE):
            for b in range(SIDE):
                sums[a][b] += load(A + a * n + i) * load(B + b * n + i)
        i += LANES
    for a in range(SIDE):
        for b in range(SIDE):
            out[a][b] = add_lanes(sums[a][b])
