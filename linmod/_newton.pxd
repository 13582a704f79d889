cdef struct Outcome:
    Py_ssize_t n_iter
    bint converged, diverging


cdef class Search:
    cdef double value, size, slope  # at the start of the line: the objective, the size of its terms, and its slope
    cdef double first_value
    cdef bint smooth

    cdef int propose(self, double last_gain) except -1 nogil
    cdef double attempt(self, double length) except? -1 nogil
    cdef int keep(self) except -1 nogil
    cdef double kept_slope(self) except? -1 nogil
    cdef double largest_move(self) except? -1 nogil
    cdef bint can_diverge(self) except -1 nogil

    cdef int run(self, double tol, Py_ssize_t max_iter, Outcome* outcome) except -1 nogil
    cdef bint line_search(self) except -1 nogil


cdef class ModelSolver:
    cdef int solve_model(
        self, const double* target, double squares, double l1, double l2, double tol, bint renewed, double* coef
    ) except -1 nogil
    cdef int improve_model(
        self, const double* residual, double total_weight, double l1, double l2, double rough, double enough,
        double* coef,
    ) except -1 nogil


cdef class ColumnStep:
    cdef void apply(self, const double* theta, double* out) noexcept nogil
    cdef int improve(
        self, const double* theta, const double* slopes, const double* curvatures, const double* wanted, double l1,
        double l2, double rough, double enough, double* direction,
    ) except -1 nogil
