"""Coordinate descent for the elastic net, on the columns of X or on their Gram matrix.

A solve stops when the duality gap (see `_primitives/quadratic.pxd`) is at most tol y'y. Sweeps are cheap and
converge linearly; a Newton step on the support is dearer and exact. With a Gram matrix and one task, a step is
taken whenever the sweeps since the last one have cost as much, and the solve goes on to the exact optimum if
its allowance pays for that.
"""

from cython cimport final
from libc.math cimport INFINITY, sqrt
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy

from linmod._matrix cimport Matrix
from linmod._newton cimport ModelSolver
from linmod._primitives.anderson cimport MEMORY, extrapolate
from linmod._primitives.buffers cimport carve, doubles
from linmod._primitives.cholesky cimport Cholesky, release
from linmod._primitives.interrupt cimport spend
from linmod._primitives.newton cimport Newton, is_free, plan_step, take_step
from linmod._primitives.penalty cimport clip, prox
from linmod._primitives.quadratic cimport (
    Quadratic, correlation, duality_gap, move, move_on, objective, refresh, rounding, signed_size, term,
)
from linmod._primitives.random cimport shuffle
from linmod._primitives.vectors cimport dot, rank, ranked_index

import numpy as np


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
        if self.factor.size:
            memcpy(&view[0], self.factor.members, self.factor.size * sizeof(Py_ssize_t))
        return members


@final
cdef class Solver(ModelSolver):
    """Solves problems that share their columns.

    `terms` has five rows: each column's squared norm, L1 and L2 factors, and lower and upper bound.
    `columns` holds X by column, with `weights` on its rows; or X'X if there is a `factor`.
    `allowance` is the work, in streamed values, that a solve may spend beyond `tol`.
    With `rough` above 0, a solve only improves the coefficients: see `improve`.
    """
    cdef Quadratic Q
    cdef Newton newton
    cdef Cholesky small
    cdef Factor factor
    cdef const double* terms
    cdef object arrays
    cdef double* iterates
    cdef double* saved
    cdef double* gains
    cdef double* pulls
    cdef Py_ssize_t* order
    cdef Py_ssize_t movable, n_iter, max_iter
    cdef Py_ssize_t idle  # Newton steps in a row on the same support
    cdef double tol, rough, enough, allowance, column_cost, gap, first_gain, noise, unchecked
    cdef bint shuffled
    cdef uint64_t seed

    def __init__(
        self, Matrix columns, terms, Py_ssize_t tasks, stopping, *,
        Factor factor=None, weights=None, double total_weight=1,
    ):
        cdef Py_ssize_t j, m = terms.shape[1], n = columns.lines.length
        cdef Quadratic* Q = &self.Q
        self.tol, self.max_iter, seed, self.allowance, self.rough = stopping
        self.shuffled, self.seed = seed is not None, seed or 0
        self.terms, self.factor = doubles(terms, 5 * m), factor
        self.column_cost = tasks * (<double> columns.size / m * (4 if columns.sparse else 1) + 64)

        cdef Py_ssize_t size = (10 + (MEMORY + 3) * tasks) * m + 2 * tasks * (n + 9) + 8
        self.arrays = columns, terms, weights, np.empty(size)
        Q.X, Q.gram, Q.size, Q.tasks, Q.length = columns.lines, factor is not None, m, tasks, n
        Q.weights, Q.total_weight = doubles(weights, n), total_weight
        Q.squares, Q.lower, Q.upper = self.terms, self.terms + 3 * m, self.terms + 4 * m
        cdef double* free = <double*> ((<size_t> doubles(self.arrays[3], size) + 63) // 64 * 64)
        Q.stride = (n + 7) // 8 * 8
        Q.state, Q.state_sums = carve(&free, tasks * Q.stride), carve(&free, tasks)
        self.saved, self.pulls = carve(&free, tasks * (Q.stride + 1)), carve(&free, tasks)
        Q.l1, Q.l2, Q.norms = carve(&free, m), carve(&free, m), carve(&free, m)
        Q.curvature, Q.inverse = carve(&free, m), carve(&free, m)
        Q.coef, Q.gradient = carve(&free, m * tasks), carve(&free, m * tasks)
        self.gains = self.newton.descent = carve(&free, m)
        self.newton.direction, self.iterates = carve(&free, m), carve(&free, (MEMORY + 1) * m * tasks)
        self.order, self.newton.entrants = <Py_ssize_t*> carve(&free, m), <Py_ssize_t*> carve(&free, m)
        self.newton.held = <char*> carve(&free, m)
        self.newton.factor = &factor.factor if Q.gram and tasks == 1 else NULL
        for j in range(m):
            Q.norms[j] = sqrt(Q.squares[j])

    def __dealloc__(self):
        release(&self.small)

    def follow(
        self, const double[:, ::1] target, double target_squares, const double[::1] alphas, double l1_ratio,
        const double[:, ::1] start,
    ):
        """Solve for each alpha, from the solution before. Return the coefficients and the outcomes.

        An outcome is (gap, iterations, converged, objective).
        `target` is X'y for a Gram matrix, and otherwise y times the weights, with a row for each task.
        """
        cdef Py_ssize_t i, j, size = self.Q.size * self.Q.tasks
        cdef double ratio
        results = np.empty((len(alphas), self.Q.size, self.Q.tasks)), np.empty((len(alphas), 4))
        cdef double[:, :, ::1] coefs = results[0]
        cdef double[:, ::1] outcomes = results[1]
        with nogil:
            self.begin(&target[0, 0], target_squares, &start[0, 0])
            for i in range(alphas.shape[0]):
                self.penalise(alphas[i] * l1_ratio, alphas[i] * (1 - l1_ratio))
                if i >= 2 and not self.newton.factor and alphas[i - 1] != alphas[i - 2]:
                    ratio = (alphas[i] - alphas[i - 1]) / (alphas[i - 1] - alphas[i - 2])
                    for j in range(size):  # the lasso path is piecewise linear
                        self.iterates[j] = self.Q.coef[j] + ratio * (self.Q.coef[j] - (&coefs[i - 2, 0, 0])[j])
                    self.try_guess(self.iterates)
                self.solve(&coefs[i, 0, 0], &outcomes[i, 0])
        return results

    def each(self, targets, target_squares, double alpha, double l1_ratio, coefs, outcomes):
        """Solve a separate problem for each row of `targets`, from its row of `coefs`."""
        cdef Py_ssize_t i, count = len(targets), m = self.Q.size
        cdef const double* target = doubles(targets, count * m)
        cdef const double* squares = doubles(target_squares, count)
        cdef double* coef = doubles(coefs, count * m)
        cdef double* outcome = doubles(outcomes, count * 4)
        with nogil:
            self.penalise(alpha * l1_ratio, alpha * (1 - l1_ratio))
            for i in range(count):
                self.newton.factor.size = 0
                self.begin(target + i * m, squares[i], coef + i * m)
                self.solve(coef + i * m, outcome + i * 4)

    cdef int solve_model(
        self, const double* target, double squares, double l1, double l2, double tol, bint renewed, double* coef
    ) except -1 nogil:
        cdef Py_ssize_t j
        cdef double outcome[4]
        for j in range(self.Q.size if renewed else 0):
            self.Q.norms[j], self.newton.factor.size = sqrt(self.Q.squares[j]), 0
        self.tol = tol
        self.penalise(l1, l2)
        self.begin(target, squares, coef)
        return self.solve(coef, outcome)

    cdef int improve_model(
        self, const double* residual, double total_weight, double l1, double l2, double rough, double enough,
        double* coef,
    ) except -1 nogil:
        cdef Quadratic* Q = &self.Q
        cdef Py_ssize_t j
        for j in range(Q.size):
            Q.norms[j], Q.coef[j] = sqrt(Q.squares[j]), coef[j]
        memcpy(Q.state, residual, Q.length * sizeof(double))
        Q.total_weight, Q.state_sums[0], self.rough, self.enough, self.n_iter = total_weight, 0, rough, enough, 0
        self.penalise(l1, l2)
        self.improve()
        memcpy(coef, Q.coef, Q.size * sizeof(double))
        return 0

    def gap_at(self, double[::1] coef, double[::1] correlations, double squares, double l1, double l2):
        """The duality gap of another method's coefficients, from X'r and r'r. It needs a `factor`, but no matrix."""
        cdef Quadratic Q = self.Q
        cdef double[::1] target = np.negative(correlations)
        self.penalise(l1, l2)
        Q.coef, Q.state, Q.target, Q.target_squares = &coef[0], &correlations[0], &target[0], squares
        return duality_gap(&Q, self.order, &self.movable)

    cdef void begin(self, const double* target, double target_squares, const double* start) noexcept nogil:
        cdef Quadratic* Q = &self.Q
        cdef Py_ssize_t j
        Q.target, Q.target_squares = target, target_squares
        memcpy(Q.coef, start, Q.size * Q.tasks * sizeof(double))
        for j in range(Q.size if Q.tasks == 1 else 0):
            Q.coef[j] = clip(Q.coef[j], Q.lower[j], Q.upper[j])
        refresh(Q, self.order, self.gains)

    cdef void penalise(self, double l1, double l2) noexcept nogil:
        cdef Quadratic* Q = &self.Q
        cdef Py_ssize_t j
        for j in range(Q.size):
            Q.l1[j], Q.l2[j] = l1 * self.terms[Q.size + j], l2 * self.terms[2 * Q.size + j]
            Q.curvature[j] = Q.squares[j] + Q.l2[j]
            Q.inverse[j] = 1 / Q.curvature[j] if Q.curvature[j] > 0 else 0
        if self.newton.factor and l2 != self.factor.l2:
            self.newton.factor.size, self.factor.l2 = 0, l2

    cdef int solve(self, double* coef, double* outcome) except -1 nogil:
        self.n_iter = 0
        cdef bint converged = self.improve() if self.rough else self.minimise()
        memcpy(coef, self.Q.coef, self.Q.size * self.Q.tasks * sizeof(double))
        outcome[0], outcome[1], outcome[2], outcome[3] = self.gap, self.n_iter, converged, objective(&self.Q)
        return 0

    cdef bint improve(self) except -1 nogil:
        """Sweep until a sweep gains `rough` times as little as the first did. It certifies nothing."""
        cdef Py_ssize_t j
        self.gap, self.movable, self.first_gain = INFINITY, 0, 0
        for j in range(self.Q.size):
            self.order[self.movable] = j
            self.movable += self.Q.squares[j] > 0 or signed_size(&self.Q, self.Q.coef, j) != 0
        while self.sweeps(self.rough) > MEMORY:
            self.movable = 0
            for j in range(self.Q.size):
                self.order[self.movable] = j
                self.movable += signed_size(&self.Q, self.Q.coef, j) != 0
        return False

    cdef bint minimise(self) except -1 nogil:
        """Return whether the gap has reached its goal."""
        cdef Quadratic* Q = &self.Q
        cdef double goal = self.tol * Q.target_squares, allowance = self.allowance
        cdef double step_cost, credit = 0, cost, last_gap
        cdef bint exact = self.newton.factor != NULL
        self.gap, self.idle = INFINITY, 0
        while self.n_iter < self.max_iter and self.idle < 4:  # rounding can keep refinement from ending
            step_cost = INFINITY
            if exact:
                step_cost = plan_step(&self.newton, Q)
                cost = self.column_cost * (self.newton.factor.size + self.newton.entering)
            if exact and step_cost <= credit + 8 * cost:
                spend(&self.unchecked, step_cost)
                credit, exact = 0, self.step()
                if not exact or self.enter():
                    continue
                self.gap = duality_gap(Q, self.order, &self.movable)
                return True
            last_gap, self.gap = self.gap, duality_gap(Q, self.order, &self.movable)
            cost, self.first_gain = self.column_cost * self.movable, 0
            if self.gap > goal:
                credit += cost * self.sweeps((goal / self.gap) ** 2)  # the gap falls as the root of the gain
            elif step_cost <= allowance:
                credit = step_cost
                allowance -= step_cost
            elif not exact and 1e-17 * Q.target_squares < self.gap < last_gap and allowance > MEMORY * cost:
                allowance -= cost * self.sweeps(0) + self.column_cost * Q.size
            else:
                self.n_iter = max(self.n_iter, 1)
                return True
        self.gap = duality_gap(Q, self.order, &self.movable)
        return self.gap <= goal

    cdef bint step(self) except -1 nogil:
        """Take a Newton step, unless it makes coefficients so large that rounding hides the objective."""
        cdef Quadratic* Q = &self.Q
        self.n_iter += 1
        memcpy(self.iterates, Q.coef, Q.size * sizeof(double))
        self.idle = 0 if take_step(&self.newton, Q) else self.idle + 1
        self.noise = rounding(Q)
        cdef bint sound = self.noise <= max(2 * self.newton.noise, 1e-8 * sqrt(Q.target_squares))
        if not sound:
            memcpy(Q.coef, self.iterates, Q.size * sizeof(double))
            self.newton.factor.size = self.idle = 0
        refresh(Q, self.order, self.gains)
        return sound

    cdef bint enter(self) noexcept nogil:
        """After a Newton step, move the coefficients that gain the most. Return whether any can gain."""
        cdef Quadratic Q = self.Q  # a copy, so that the compiler knows its pointers stay put
        cdef Py_ssize_t j, count
        cdef int64_t best, noise = rank(self.noise * self.noise, 0)
        cdef double step
        for count in range(1 + self.newton.factor.size // 2):
            best = 0
            for j in range(Q.size):
                step = best_value(&Q, j, Q.state[j]) - Q.coef[j]
                best = max(best, rank(step * step * Q.curvature[j], j))
            if best <= noise:
                return count > 0
            j = ranked_index(best)
            self.idle *= is_free(&Q, j)
            move(&Q, j, 0, best_value(&Q, j, Q.state[j]))
        return True

    cdef Py_ssize_t sweeps(self, double fall) except -1 nogil:
        """Sweep until the gain is `fall` times the first, or MEMORY times and then extrapolate.

        Return the number of passes over the movable columns.
        """
        cdef Quadratic* Q = &self.Q
        cdef Py_ssize_t i, j, task, k = Q.tasks, size = Q.size * k
        cdef double gain
        cdef double* guess = self.iterates + MEMORY * size
        if self.shuffled:
            shuffle(self.movable, self.order, &self.seed)
        for i in range(MEMORY + 1):
            if i:
                gain = self.sweep()
                self.first_gain = self.first_gain or gain
                self.n_iter += 1
                if self.n_iter >= self.max_iter or gain <= max(fall * self.first_gain, self.enough):
                    return i
            for j in range(Q.size):  # scaled, so that units do not decide the extrapolation
                for task in range(k):
                    self.iterates[i * size + j * k + task] = Q.coef[j * k + task] * Q.norms[j]
        if extrapolate(size, self.iterates, &self.small):
            for j in range(Q.size):
                for task in range(k):
                    guess[j * k + task] *= 1 / Q.norms[j] if Q.norms[j] else 0
            self.try_guess(guess)
        return MEMORY + 1

    cdef double sweep(self) except -1 nogil:
        """Minimise over each movable coefficient, or row of them, in turn. Return about twice the gain."""
        cdef Quadratic* Q = &self.Q
        cdef Py_ssize_t i, j, task, k = Q.tasks
        cdef double new, size, shrink = 0, gain = 0
        cdef double* pulls = self.pulls
        for task in range(k if self.movable else 0):
            pulls[task] = correlation(Q, self.order[0], task)
        for i in range(self.movable):
            j = self.order[i]
            for task in range(k):
                pulls[task] += Q.squares[j] * Q.coef[j * k + task]
            if k > 1:
                size = sqrt(dot(k, pulls, pulls))
                shrink = prox(term(Q, j), size, Q.inverse[j]) / size if size else 0
            for task in range(k):
                new = prox(term(Q, j), pulls[0], Q.inverse[j]) if k == 1 else shrink * pulls[task]
                gain += (new - Q.coef[j * k + task]) ** 2 * Q.curvature[j]
                pulls[task] = move_on(Q, j, task, new, self.order[min(i + 1, self.movable - 1)])
            spend(&self.unchecked, self.column_cost)
        return gain

    cdef void try_guess(self, const double* guess) noexcept nogil:
        """Move to the guess, stopping at the penalty's kinks, unless that raises the objective."""
        cdef Quadratic* Q = &self.Q
        cdef Py_ssize_t j, task, k = Q.tasks, state_size = k * (Q.stride + 1) * sizeof(double)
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


cdef inline double best_value(const Quadratic* Q, Py_ssize_t j, double gradient) noexcept nogil:
    return prox(term(Q, j), gradient + Q.squares[j] * Q.coef[j], Q.inverse[j])
