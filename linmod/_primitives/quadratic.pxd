# The state of a penalised least-squares problem, and its duality gap.
#
# Primal:  P(w) = |r|^2 / 2 + sum_j h_j(w_j), where r = y - X w. With several tasks, h_j sees the norm of row j.
# Dual:    D(t) = y't - |t|^2 / 2 - sum_j h_j*(x_j't).
# At t = s r the gap is (1 - s)^2 |r|^2 / 2 + sum_j [h_j(w_j) + h_j*(s x_j'r) - s w_j x_j'r], with no term negative.

from libc.float cimport DBL_EPSILON
from libc.math cimport fabs, sqrt
from libc.string cimport memcpy

from linmod._primitives.lines cimport Line, Lines, dense_axpy_dot, line_axpy, line_dot, line_of
from linmod._primitives.penalty cimport Term, clip, fenchel_gap, slope, value
from linmod._primitives.vectors cimport absolute_dot, add_rows, axpy, dot


cdef struct Quadratic:
    Lines X                    # the columns of X, or of X'X if `gram`
    bint gram
    Py_ssize_t size, tasks, length
    Py_ssize_t stride          # between the tasks of `state`
    const double* weights      # of the rows, or NULL
    double total_weight
    const double* squares      # x_j'x_j
    const double* lower
    const double* upper
    double* l1
    double* l2
    double* norms
    double* curvature          # squares + l2
    double* inverse            # of the curvature, or 0
    const double* target       # tasks x length: the state at w = 0
    double target_squares      # y'y
    double* coef               # size x tasks
    double* state              # tasks x length: X'r if `gram`, else the weighted residual
    double* state_sums         # by task. Sparse columns are not centred, so the state carries a sum.
    double* gradient           # size x tasks: X'r, as of the last `duality_gap`


cdef inline Term term(const Quadratic* Q, Py_ssize_t j) noexcept nogil:
    return Term(Q.l1[j], Q.l2[j], Q.lower[j], Q.upper[j])


cdef inline double* gram_row(const Quadratic* Q, Py_ssize_t j) noexcept nogil:
    return <double*> (Q.X.values + j * Q.X.stride)


cdef inline double signed_size(const Quadratic* Q, const double* rows, Py_ssize_t j) noexcept nogil:
    """What h_j sees of row j: its value for one task, its norm for several."""
    return rows[j] if Q.tasks == 1 else sqrt(dot(Q.tasks, rows + j * Q.tasks, rows + j * Q.tasks))


cdef inline double correlation(const Quadratic* Q, Py_ssize_t j, Py_ssize_t task) noexcept nogil:
    """x_j'r."""
    if Q.gram:
        return Q.state[task * Q.stride + j]
    cdef Line x = line_of(&Q.X, j)
    return line_dot(x, Q.state + task * Q.stride) - x.shift * Q.state_sums[task]


cdef inline void move(Quadratic* Q, Py_ssize_t j, Py_ssize_t task, double to) noexcept nogil:
    """Set a coefficient, and keep the state true."""
    cdef double fall = Q.coef[j * Q.tasks + task] - to
    cdef Line x
    if fall == 0:
        return
    Q.coef[j * Q.tasks + task] = to
    if Q.gram:
        axpy(Q.length, fall, gram_row(Q, j), Q.state + task * Q.stride)
        return
    x = line_of(&Q.X, j)
    line_axpy(x, fall, Q.weights, Q.state + task * Q.stride)
    if x.indices:
        Q.state_sums[task] += fall * x.shift * Q.total_weight


cdef inline double move_on(Quadratic* Q, Py_ssize_t j, Py_ssize_t task, double to, Py_ssize_t next) noexcept nogil:
    """`move` coefficient j, and return the `correlation` of the next."""
    cdef double fall = Q.coef[j * Q.tasks + task] - to
    if fall == 0 or Q.gram or Q.X.starts:
        move(Q, j, task, to)
        return correlation(Q, next, task)
    Q.coef[j * Q.tasks + task] = to
    return dense_axpy_dot(line_of(&Q.X, j), fall, Q.weights, Q.state + task * Q.stride, line_of(&Q.X, next))


cdef inline void refresh(Quadratic* Q, Py_ssize_t* support, double* values) noexcept nogil:
    """Compute the state afresh from the coefficients. The arguments are scratch, of `size` entries."""
    cdef Py_ssize_t i, j, task, count
    for task in range(Q.tasks):
        memcpy(Q.state + task * Q.stride, Q.target + task * Q.length, Q.length * sizeof(double))
        Q.state_sums[task], count = 0, 0
        for j in range(Q.size):
            support[count], values[count] = j, -Q.coef[j * Q.tasks + task]
            count += values[count] != 0
        if Q.gram:
            add_rows(count, support, values, gram_row(Q, 0), Q.X.stride // 8, Q.length, Q.state + task * Q.stride)
        for i in range(0 if Q.gram else count):
            Q.coef[support[i] * Q.tasks + task] = 0
            move(Q, support[i], task, -values[i])


cdef inline double residual_squares(const Quadratic* Q) noexcept nogil:
    cdef Py_ssize_t i, task, start
    cdef double total = Q.target_squares if Q.gram else 0
    for task in range(Q.tasks):
        start = task * Q.stride
        if Q.gram:
            for i in range(Q.size):
                total -= Q.coef[i * Q.tasks + task] * (Q.target[task * Q.length + i] + Q.state[start + i])
            continue
        total -= Q.state_sums[task] ** 2 / Q.total_weight
        if not Q.weights:
            total += dot(Q.length, Q.state + start, Q.state + start)
        for i in range(Q.length if Q.weights else 0):
            total += Q.state[start + i] * (Q.state[start + i] / Q.weights[i]) if Q.weights[i] else 0
    return max(total, 0)


cdef inline double objective(const Quadratic* Q) noexcept nogil:
    cdef Py_ssize_t j
    cdef double w, total = 0.5 * residual_squares(Q)
    for j in range(Q.size):
        if w := signed_size(Q, Q.coef, j):
            total += value(term(Q, j), w)
    return total


cdef inline double rounding(const Quadratic* Q) noexcept nogil:
    """A bound on the rounding error in x_j'r / |x_j|. Nothing smaller counts as a violation."""
    cdef Py_ssize_t j
    cdef double total = sqrt(Q.target_squares)
    if Q.tasks == 1:
        return 16 * DBL_EPSILON * (total + absolute_dot(Q.size, Q.norms, Q.coef))
    for j in range(Q.size):
        total += Q.norms[j] * signed_size(Q, Q.coef, j)
    return 16 * DBL_EPSILON * total


cdef inline double duality_gap(Quadratic* Q, Py_ssize_t* movable, Py_ssize_t* count) noexcept nogil:
    """Return the gap at the better of two dual points, and list the coefficients that may want to move.

    One point is r itself. The other shrinks r until no free coefficient is pulled harder than its L1 term.
    """
    cdef Py_ssize_t i, j, task, k = Q.tasks, n = 0
    cdef double g, w, excess, scale = 1, noise = rounding(Q), squares = residual_squares(Q)
    for j in range(Q.size):
        for task in range(k):
            Q.gradient[j * k + task] = correlation(Q, j, task)
        g, w = signed_size(Q, Q.gradient, j), signed_size(Q, Q.coef, j)
        movable[n] = j
        n += w != 0 or fabs(g) > Q.l1[j]
        excess = fabs(g) - noise * Q.norms[j]
        if 0 < Q.l1[j] < excess * scale and w != (Q.upper[j] if g > 0 else Q.lower[j]):
            scale = Q.l1[j] / excess
    count[0] = n

    cdef double[2] scales = [1, scale]
    cdef double[2] gaps = [0, 0.5 * (1 - scale) ** 2 * squares]
    cdef double u, skew, slack, radius = sqrt(squares)
    cdef Term h
    for i in range(n):
        j = movable[i]
        h, g, w = term(Q, j), signed_size(Q, Q.gradient, j), signed_size(Q, Q.coef, j)
        skew = 0 if k == 1 else max(g * w - dot(k, Q.gradient + j * k, Q.coef + j * k), 0)
        slack = 2 * noise * Q.norms[j]
        for task in range(2):
            u = scales[task] * g
            u = slope(h, w) if fabs(u - slope(h, w)) <= slack else u - clip(u - slope(h, w), -slack, slack)
            gaps[task] += fenchel_gap(h, w, u, radius / Q.norms[j] if Q.norms[j] else 0) + scales[task] * skew
    return min(gaps[0], gaps[1])
