"""Coordinate descent for the elastic net, on the columns of X or on their Gram matrix.

A solve stops when the duality gap (see `_primitives/quadratic.pxd`) is at most tol y'y. Sweeps are cheap and
converge linearly; a Newton step on the support is dearer and exact. With a Gram matrix and one task, a step is
taken whenever the sweeps since the last one have cost as much, and the solve goes on to the exact optimum if
its allowance pays for that.
"""

from libc.math cimport INFINITY, fabs, sqrt
from libc.stdint cimport uint64_t
from libc.string cimport memcpy, memset

from linmod._matrix cimport Matrix
from linmod._primitives.anderson cimport MEMORY, extrapolate
from linmod._primitives.cholesky cimport Cholesky, release
from linmod._primitives.interrupt cimport spend
from linmod._primitives.newton cimport Newton, plan_step, take_step
from linmod._primitives.penalty cimport Term, clip, prox
from linmod._primitives.quadratic cimport (
    Quadratic, correlation, duality_gap, move, objective, refresh, rounding, signed_size, term,
)
from linmod._primitives.random cimport shuffle
from linmod._primitives.vectors cimport argmax, dot

import numpy as np


cdef struct Outcome:
    double gap
    Py_ssize_t n_iter
    bint converged


cdef class Factor:
    """A Cholesky factor that outlives a Solver, for the next one on the same slots of a working set."""
    cdef Cholesky factor
    cdef double l2

    def __dealloc__(self):
        release(&self.factor)

    @property
    def members(self):
        members = np.empty(self.factor.size, np.intp)
        cdef Py_ssize_t[::1] view = members
        memcpy(&view[0], self.factor.members, self.factor.size * sizeof(Py_ssize_t))
        return members


cdef class Solver:
    """Solves problems that share their columns.

    `terms` has five rows: each column's squared norm, L1 and L2 factors, and lower and upper bound.
    `columns` holds X by column, with `weights` on its rows; or X'X if there is a `factor`.
    `allowance` is the work, in streamed values, that a solve may spend beyond `tol`.
    With `rough` above 0, a solve stops once its gap has shrunk to that fraction.
    """
    cdef Quadratic Q
    cdef Newton newton
    cdef Cholesky small
    cdef Factor factor
    cdef const double[:, ::1] terms
    cdef object arrays
    cdef double* iterates
    cdef double* saved
    cdef double* gains
    cdef double* pulls
    cdef Py_ssize_t* order
    cdef Py_ssize_t movable, max_iter
    cdef double tol, rough, allowance, column_cost, unchecked
    cdef bint shuffled
    cdef uint64_t seed

    def __init__(
        self, Matrix columns, const double[:, ::1] terms, Py_ssize_t tasks, stopping, *,
        Factor factor=None, const double[::1] weights=None, double total_weight=1,
    ):
        cdef Py_ssize_t j, m = terms.shape[1], n = columns.lines.length
        cdef Quadratic* Q = &self.Q
        self.tol, self.max_iter, seed, self.allowance, self.rough = stopping
        self.shuffled, self.seed = seed is not None, seed or 0
        self.terms, self.factor = terms, factor
        self.column_cost = tasks * (<double> columns.size / m * (4 if columns.sparse else 1) + 64)

        cdef double[::1] reals = np.empty((7 + (MEMORY + 3) * tasks) * m + 2 * tasks * (n + 2) + 8)
        cdef Py_ssize_t[::1] integers = np.empty(3 * m, np.intp)
        self.arrays = columns, weights, reals, integers
        Q.X, Q.gram, Q.size, Q.tasks, Q.length = columns.lines, factor is not None, m, tasks, n
        Q.weights, Q.total_weight = NULL if weights is None else &weights[0], total_weight
        Q.squares, Q.lower, Q.upper = &terms[0, 0], &terms[3, 0], &terms[4, 0]
        cdef double* free = <double*> ((<size_t> &reals[0] + 63) // 64 * 64)
        Q.state, Q.state_sums = carve(&free, tasks * n), carve(&free, tasks)
        self.saved, self.pulls = carve(&free, tasks * (n + 1)), carve(&free, tasks)
        Q.l1, Q.l2, Q.norms = carve(&free, m), carve(&free, m), carve(&free, m)
        Q.curvature, Q.inverse = carve(&free, m), carve(&free, m)
        Q.coef, Q.gradient = carve(&free, m * tasks), carve(&free, m * tasks)
        self.gains = self.newton.descent = carve(&free, m)
        self.newton.direction, self.iterates = carve(&free, m), carve(&free, (MEMORY + 1) * m * tasks)
        self.order, self.newton.entrants, self.newton.held = &integers[0], &integers[m], <char*> &integers[2 * m]
        self.newton.factor = &factor.factor if Q.gram and tasks == 1 else NULL
        for j in range(m):
            Q.norms[j] = sqrt(Q.squares[j])

    def __dealloc__(self):
        release(&self.small)

    def follow(
        self, const double[:, ::1] target, double target_squares, const double[::1] alphas, double l1_ratio,
        const double[:, ::1] start, double[:, :, ::1] coefs, double[:, ::1] outcomes,
    ):
        """Solve for each alpha, from the solution before. Each outcome is (gap, iterations, converged, objective).

        `target` is X'y for a Gram matrix, and otherwise y times the weights, with a row for each task.
        """
        cdef Py_ssize_t i, j, size = self.Q.size * self.Q.tasks
        cdef double ratio
        with nogil:
            self.begin(&target[0, 0], target_squares, &start[0, 0])
            for i in range(alphas.shape[0]):
                self.penalise(alphas[i] * l1_ratio, alphas[i] * (1 - l1_ratio))
                if i >= 2 and not self.newton.factor and alphas[i - 1] != alphas[i - 2]:
                    ratio = (alphas[i] - alphas[i - 1]) / (alphas[i - 1] - alphas[i - 2])
                    for j in range(size):  # the lasso path is piecewise linear
                        self.iterates[j] = self.Q.coef[j] + ratio * (self.Q.coef[j] - (&coefs[i - 2, 0, 0])[j])
                    self.try_guess(self.iterates)
                self.finish(self.solve(), &coefs[i, 0, 0], &outcomes[i, 0])

    def each(
        self, const double[:, ::1] targets, const double[::1] target_squares, double alpha, double l1_ratio,
        double[:, ::1] coefs, double[:, ::1] outcomes,
    ):
        """Solve a separate problem for each row of `targets`, from its row of `coefs`."""
        cdef Py_ssize_t i
        with nogil:
            self.penalise(alpha * l1_ratio, alpha * (1 - l1_ratio))
            for i in range(targets.shape[0]):
                self.newton.factor.size = 0
                self.begin(&targets[i, 0], target_squares[i], &coefs[i, 0])
                self.finish(self.solve(), &coefs[i, 0], &outcomes[i, 0])

    cdef void begin(self, const double* target, double target_squares, const double* start) noexcept nogil:
        cdef Quadratic* Q = &self.Q
        cdef Py_ssize_t j
        Q.target, Q.target_squares = target, target_squares
        memcpy(Q.coef, start, Q.size * Q.tasks * sizeof(double))
        for j in range(Q.size if Q.tasks == 1 else 0):
            Q.coef[j] = clip(Q.coef[j], Q.lower[j], Q.upper[j])
        refresh(Q, self.order, self.gains)

    cdef void finish(self, Outcome outcome, double* coef, double* report) noexcept nogil:
        memcpy(coef, self.Q.coef, self.Q.size * self.Q.tasks * sizeof(double))
        report[0], report[1], report[2] = outcome.gap, outcome.n_iter, outcome.converged
        report[3] = objective(&self.Q)

    cdef void penalise(self, double l1, double l2) noexcept nogil:
        cdef Quadratic* Q = &self.Q
        cdef Py_ssize_t j
        for j in range(Q.size):
            Q.l1[j], Q.l2[j] = l1 * self.terms[1, j], l2 * self.terms[2, j]
            Q.curvature[j] = Q.squares[j] + Q.l2[j]
            Q.inverse[j] = 1 / Q.curvature[j] if Q.curvature[j] > 0 else 0
        if self.newton.factor and l2 != self.factor.l2:
            self.newton.factor.size, self.factor.l2 = 0, l2

    cdef Outcome solve(self) except * nogil:
        cdef Quadratic* Q = &self.Q
        cdef Outcome result = Outcome(INFINITY, 0, False)
        cdef double goal = self.tol * Q.target_squares, allowance = 0 if self.rough else self.allowance
        cdef double step_cost = INFINITY, credit = 0, cost, last_gap
        cdef Py_ssize_t idle = 0
        if self.rough:
            goal = max(goal, self.rough * duality_gap(Q, self.order, &self.movable))
        while result.n_iter < self.max_iter and idle < 3:
            if self.newton.factor:
                step_cost = plan_step(&self.newton, Q)
                cost = self.column_cost * (self.newton.factor.size + self.newton.entering)
            if self.newton.factor and step_cost <= credit + STEP_SWEEPS * cost:
                result.n_iter += 1
                idle = 0 if self.newton.entering else idle + 1  # refinement that rounding does not let end
                take_step(&self.newton, Q)
                refresh(Q, self.order, self.gains)
                spend(&self.unchecked, step_cost)
                credit = 0
                if self.rough and duality_gap(Q, self.order, &self.movable) <= goal:
                    break
                if not self.enter():
                    return Outcome(duality_gap(Q, self.order, &self.movable), result.n_iter, True)
                continue
            last_gap, result.gap = result.gap, duality_gap(Q, self.order, &self.movable)
            if result.gap > goal:
                credit += self.sweeps(&result, goal)
            elif step_cost <= allowance:
                credit = step_cost
                allowance -= step_cost
            elif not self.newton.factor and 0 < result.gap < last_gap and allowance > 0:
                allowance -= self.sweeps(&result, 0) + self.column_cost * Q.size
            else:
                return Outcome(result.gap, max(result.n_iter, 1), True)
        result.gap = duality_gap(Q, self.order, &self.movable)
        result.converged = result.gap <= goal
        return result

    cdef bint enter(self) noexcept nogil:
        """After a Newton step, move the coefficients that gain the most. Return whether any can gain."""
        cdef Quadratic* Q = &self.Q
        cdef Cholesky* F = self.newton.factor
        cdef Py_ssize_t i, j, count, m = Q.size
        cdef double step, noise = rounding(Q) ** 2
        cdef double* gains = self.gains
        cdef Quadratic local = Q[0]  # tells the compiler that no store moves its pointers
        for count in range(1 + F.size // ENTER_SHARE):
            for j in range(m):
                step = best_value(&local, j, local.state[j]) - local.coef[j]
                gains[j] = step * step * local.curvature[j]
            j = argmax(m, gains)
            if gains[j] <= noise:
                return count > 0
            move(Q, j, 0, best_value(Q, j, Q.state[j]))
        return True

    cdef double sweeps(self, Outcome* result, double goal) except -1 nogil:
        """Sweep until the gap is likely to be under `goal`, or MEMORY times and extrapolate. Return the cost."""
        cdef Quadratic* Q = &self.Q
        cdef Py_ssize_t i, j, size = Q.size * Q.tasks
        cdef double gain, first_gain = 0, cost = self.column_cost * self.movable
        cdef double* guess = self.iterates + MEMORY * size
        if self.shuffled:
            shuffle(self.movable, self.order, &self.seed)
        for i in range(MEMORY + 1):
            if i:
                gain = self.sweep()
                first_gain = first_gain or gain
                result.n_iter += 1
                if result.n_iter >= self.max_iter or i < MEMORY and result.gap * sqrt(gain) <= goal * sqrt(first_gain):
                    return i * cost
            for j in range(size):  # scaled, so that units do not decide the extrapolation
                self.iterates[i * size + j] = Q.coef[j] * Q.norms[j // Q.tasks if Q.tasks > 1 else j]
        if extrapolate(size, self.iterates, &self.small):
            for j in range(size):
                guess[j] = guess[j] / Q.norms[j // Q.tasks if Q.tasks > 1 else j] if guess[j] else 0
            self.try_guess(guess)
        return (MEMORY + 1) * cost

    cdef double sweep(self) except -1 nogil:
        """Minimise over each movable coefficient, or row of them, in turn. Return about twice the gain."""
        cdef Quadratic* Q = &self.Q
        cdef Py_ssize_t i, j, task, k = Q.tasks
        cdef double new, pull, gain = 0
        for i in range(self.movable):
            j = self.order[i]
            spend(&self.unchecked, self.column_cost)
            if k == 1:
                new = best_value(Q, j, correlation(Q, j, 0))
                gain += (new - Q.coef[j]) ** 2 * Q.curvature[j]
                move(Q, j, 0, new)
                continue
            for task in range(k):
                self.pulls[task] = correlation(Q, j, task) + Q.squares[j] * Q.coef[j * k + task]
            pull = sqrt(dot(k, self.pulls, self.pulls))
            pull = prox(term(Q, j), pull, Q.inverse[j]) / pull if pull else 0
            for task in range(k):
                new = pull * self.pulls[task]
                gain += (new - Q.coef[j * k + task]) ** 2 * Q.curvature[j]
                move(Q, j, task, new)
        return gain

    cdef void try_guess(self, const double* guess) noexcept nogil:
        """Move to the guess, stopping at the penalty's kinks, unless that raises the objective."""
        cdef Quadratic* Q = &self.Q
        cdef Py_ssize_t j, task, k = Q.tasks, state_size = k * (Q.length + 1) * sizeof(double)
        cdef double before = objective(Q)
        cdef bint crosses
        memcpy(self.saved, Q.state, state_size)
        memcpy(Q.gradient, Q.coef, Q.size * k * sizeof(double))
        for j in range(Q.size):
            crosses = Q.l1[j] > 0 and dot(k, guess + j * k, Q.coef + j * k) <= 0
            for task in range(k):
                move(Q, j, task, clip(0 if crosses else guess[j * k + task], Q.lower[j], Q.upper[j]))
        if not objective(Q) <= before * (1 + 1e-15):
            memcpy(Q.state, self.saved, state_size)
            memcpy(Q.coef, Q.gradient, Q.size * k * sizeof(double))


cdef double STEP_SWEEPS = 4
cdef Py_ssize_t ENTER_SHARE = 3

def tune(a, b):
    global STEP_SWEEPS, ENTER_SHARE
    STEP_SWEEPS, ENTER_SHARE = a, b


cdef inline double* carve(double** free, Py_ssize_t size) noexcept nogil:
    free[0] += size
    return free[0] - size


cdef inline double best_value(const Quadratic* Q, Py_ssize_t j, double correlation) noexcept nogil:
    return prox(term(Q, j), correlation + Q.squares[j] * Q.coef[j], Q.inverse[j])


def pressure(
    const double[:, :, ::1] correlations, const double[:, ::1] sides, const double[::1] l1,
    const unsigned char[::1] inside,
):
    """How hard each column is pulled from zero, as a multiple of its L1 penalty; above 1 it must move.

    `correlations` is columns x alphas x tasks. `sides` holds each column's 1 / L1 factor for a rise and
    for a fall, or 0 where a bound forbids that. Return the largest pressure on each column, and for each alpha
    the largest on a column that is not `inside`.
    """
    cdef Py_ssize_t i, j, count = correlations.shape[1], k = correlations.shape[2]
    cdef double[::1] by_column = np.empty(correlations.shape[0]), by_alpha = np.zeros(count)
    cdef double[::1] inverse = 1 / np.maximum(l1, 1e-300), row = np.empty(count)
    cdef const double* g
    cdef double rise, fall, outside
    with nogil:
        for j in range(correlations.shape[0]):
            g, rise, fall, outside = &correlations[j, 0, 0], sides[0, j], -sides[1, j], not inside[j]
            if k > 1:
                for i in range(count):
                    row[i] = sqrt(dot(k, g + i * k, g + i * k))
                g = &row[0]
            for i in range(count):
                row[i] = max(g[i] * rise, g[i] * fall) * inverse[i]
                by_alpha[i] = max(by_alpha[i], row[i] if outside else 0)
            by_column[j] = row[argmax(count, &row[0])] if count > 1 else row[0]
    return np.asarray(by_column), np.asarray(by_alpha)
