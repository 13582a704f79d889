"""The damped Newton method. It sees only numbers, so it serves data in a kernel, in NumPy arrays or on a cluster."""

from libc.math cimport INFINITY, fabs, isfinite, sqrt

from linmod._core.threads import checkpoint


cdef class Search:
    """A subclass holds the parameters and the data."""

    cdef int propose(self, double last_gain) except -1 nogil:
        """Begin a line at the point last kept, towards the minimum of a quadratic model. Set value, size and slope."""

    cdef double attempt(self, double length) except? -1 nogil:
        """The objective at so many full steps along the line."""

    cdef int keep(self) except -1 nogil:
        """Keep the last attempt."""

    cdef double kept_slope(self) except? -1 nogil:
        """The slope along the line at the point kept."""

    cdef double largest_move(self) except? -1 nogil:
        """That of a row's linear predictor in a full step; or 0 for the identity link, where it has units."""

    cdef bint can_diverge(self) except -1 nogil:
        """Whether some parameter could go to infinity."""

    cdef int run(self, double tol, Py_ssize_t max_iter, Outcome* outcome) except -1 nogil:
        """Stop when a step's gain is small, and so is what it leaves of the gain and of the rows' movement.

        What a step leaves is estimated as its own size times the rate at which the sizes are falling.
        """
        cdef double gain = INFINITY, move = INFINITY, last_gain, last_move, scale
        cdef Py_ssize_t n_iter, settled = 0
        cdef bint found, in_tail, polished
        for n_iter in range(1, max_iter + 1):
            self.propose(gain)
            scale = max(self.value, 0) + (tol * self.first_value if isfinite(self.first_value) else 0)
            last_gain, gain = gain, -self.slope / 2 / (scale or 1)
            found = self.slope < 0 and self.line_search()
            last_move, move = move, self.largest_move()
            # In the tail of a logistic or log link, a few rows can keep moving far while they hardly count.
            in_tail = move > max(10 * sqrt(tol), 0.1)
            outcome[0] = Outcome(n_iter, gain <= tol * tol or -self.slope <= 1e-11 * self.size, False)
            if not found:  # nothing is left to gain, or rounding hides it
                outcome.diverging = in_tail and self.can_diverge()
                return 0
            if gain > tol * tol and -self.slope > 1e-20 * self.size:
                continue
            settled += 1
            polished = gain * gain <= 10 * tol * tol * tol * last_gain
            polished &= move * move <= max(1e6 * tol * tol * tol, 1e-12) * min(last_move, 1)
            outcome.diverging = in_tail and settled > 3 and self.can_diverge()
            if outcome.diverging or (not in_tail and (polished or settled > 3)):
                return 0
        outcome[0] = Outcome(max_iter, settled > 0, False)
        return 0

    cdef bint line_search(self) except -1 nogil:
        """Backtrack until Armijo's condition holds. If the objective is smooth, then follow its slope's secant."""
        cdef double length = 1, rounding = 1e-14 * (self.size + fabs(self.value)), best = self.attempt(1)
        cdef double last_length = 0, last_slope = self.slope, slope, secant, value
        while not best <= self.value + 1e-4 * length * self.slope + rounding:
            length *= 0.5 if length > 0.1 else 0.1
            if not -length * self.slope > rounding:
                return False
            best = self.attempt(length)
        self.keep()
        for _ in range(3 if self.smooth and -self.slope > 1e-4 * self.value else 0):
            slope = self.kept_slope()
            if fabs(slope) < -0.08 * self.slope or (slope - last_slope) * (length - last_length) <= 0:
                break
            secant = length - slope * (length - last_length) / (slope - last_slope)
            last_length, last_slope, length = length, slope, min(max(secant, length / 4), 4 * length)
            value = self.attempt(length)
            if not value < best:
                break
            best = value
            self.keep()
        return True


cdef class Delegate(Search):
    """A search whose methods are those of a Python object. Its `propose` returns the value, size and slope."""
    cdef object other

    def __init__(self, other, bint smooth, double first_value):
        self.other, self.smooth, self.first_value = other, smooth, first_value

    def minimise(self, double tol, Py_ssize_t max_iter):
        """Return the number of steps, whether they converged, and whether the parameters keep growing."""
        cdef Outcome outcome
        self.run(tol, max_iter, &outcome)
        return outcome.n_iter, outcome.converged, outcome.diverging

    cdef int propose(self, double last_gain) except -1 with gil:
        checkpoint()
        self.value, self.size, self.slope = self.other.propose(last_gain)

    cdef double attempt(self, double length) except? -1 with gil:
        return self.other.attempt(length)

    cdef int keep(self) except -1 with gil:
        self.other.keep()

    cdef double kept_slope(self) except? -1 with gil:
        return self.other.kept_slope()

    cdef double largest_move(self) except? -1 with gil:
        return self.other.largest_move()

    cdef bint can_diverge(self) except -1 with gil:
        return self.other.can_diverge()


cdef class ModelSolver:
    """What minimises a quadratic model plus an elastic-net penalty. It is declared here, where all levels see it."""

    cdef int solve_model(
        self, const double* target, double squares, double l1, double l2, double tol, bint renewed, double* coef
    ) except -1 nogil:
        """Improve `coef` in place. `renewed` says that the matrix has changed since the last call."""

    cdef int improve_model(
        self, const double* residual, double total_weight, double l1, double l2, double rough, double enough,
        double* coef,
    ) except -1 nogil:
        """The same on the columns themselves, from the weighted residual.

        It stops when a sweep gains `rough` times as little as the first did, or no more than `enough`.
        """


cdef class ColumnStep:
    """What finds a step from the rows' slopes and curvatures. It too is declared here for all levels."""

    cdef void apply(self, const double* theta, double* out) noexcept nogil:
        """Write the columns' combination, with the intercept."""

    cdef int improve(
        self, const double* theta, const double* slopes, const double* curvatures, const double* wanted, double l1,
        double l2, double rough, double enough, double* direction,
    ) except -1 nogil:
        """Write a step for one output, on the columns where `wanted` is not 0, or on all."""
