# Exact steps for one task with a Gram matrix. Where the penalty is smooth at the coefficients, the objective
# is a quadratic in them, and one Cholesky solve finds its minimum.

from libc.string cimport memmove, memset

from linmod._primitives.cholesky cimport Cholesky, extend, remove, solve
from linmod._primitives.interrupt cimport spend
from linmod._primitives.penalty cimport is_smooth, next_kink, slope
from linmod._primitives.quadratic cimport Quadratic, gram_row, term


cdef struct Newton:
    Cholesky* factor
    Py_ssize_t* entrants
    Py_ssize_t entering, leaving
    char* held               # whether the factor holds each coefficient
    double* descent
    double* direction
    double unchecked


cdef inline bint is_free(const Quadratic* Q, Py_ssize_t j) noexcept nogil:
    return is_smooth(term(Q, j), Q.coef[j]) and Q.curvature[j] > 0


cdef inline double plan_step(Newton* N, const Quadratic* Q) noexcept nogil:
    """Compare the factor with the free coefficients. Return the cost of a step, in streamed values."""
    cdef Cholesky* F = N.factor
    cdef Py_ssize_t i, j, entering = 0
    cdef double size, removal = 0
    memset(N.held, 0, Q.size)
    N.leaving = 0
    for i in range(F.size):
        N.held[F.members[i]] = True
        if not is_free(Q, F.members[i]):
            N.leaving += 1
            removal += <double> (F.size - i) * F.size
    for j in range(Q.size):
        if (Q.coef[j] != 0 or Q.l1[j] == 0) and not N.held[j] and is_free(Q, j):
            N.entrants[entering] = j
            entering += 1
    N.entering, size = entering, F.size + entering - N.leaving
    if removal > size ** 3 / 12:
        N.leaving = -1  # cheaper to start afresh
    return min(size ** 3 / 12, removal + entering * size * size / 3) + size * (size + Q.size)


cdef inline int update_factor(Newton* N, const Quadratic* Q) except -1 nogil:
    cdef Cholesky* F = N.factor
    cdef Py_ssize_t i, count
    if N.leaving < 0:
        F.size = 0
        plan_step(N, Q)
    for i in range(F.size - 1 if N.leaving else -1, -1, -1):
        if not is_free(Q, F.members[i]):
            remove(F, i)
            spend(&N.unchecked, F.size * F.size)
    for i in range(0, N.entering, 96):
        count = min(96, N.entering - i)
        # A dependent column gets a tiny pivot, which sends the step along the flat direction to a kink.
        extend(F, count, N.entrants + i, gram_row(Q, 0), Q.X.stride // 8, Q.curvature, 1e-13)
        spend(&N.unchecked, count * F.size * F.size / 4)
    return 0


cdef inline Py_ssize_t take_step(Newton* N, Quadratic* Q) except -1 nogil:
    """Minimise over the free coefficients, holding each one at the first kink that it meets.

    It follows `plan_step`, leaves the state stale, and returns how many coefficients met a kink.
    """
    cdef Cholesky* F = N.factor
    cdef Py_ssize_t i, j, blocked, stopped = 0
    cdef double fraction, room, kink = 0
    update_factor(N, Q)
    for i in range(F.size):
        j = F.members[i]
        N.descent[i] = Q.state[j] - slope(term(Q, j), Q.coef[j])
    while True:
        memmove(N.direction, N.descent, F.size * sizeof(double))
        solve(F, N.direction)
        fraction, blocked = 1, -1
        for i in range(F.size):
            j = F.members[i]
            room = next_kink(term(Q, j), Q.coef[j], N.direction[i]) - Q.coef[j]
            if room * N.direction[i] < fraction * N.direction[i] * N.direction[i]:
                fraction, blocked = room / N.direction[i], i
        for i in range(F.size):
            j = F.members[i]
            kink = next_kink(term(Q, j), Q.coef[j], N.direction[i])
            room = kink - Q.coef[j]
            Q.coef[j] += fraction * N.direction[i]
            if i == blocked or (kink - Q.coef[j]) * room < 0:
                Q.coef[j] = kink
            N.descent[i] *= 1 - fraction
        if blocked < 0:
            return stopped
        for i in range(F.size - 1, -1, -1):  # ties stop together
            if not is_free(Q, F.members[i]):
                remove(F, i)
                memmove(N.descent + i, N.descent + i + 1, (F.size - i) * sizeof(double))
                stopped += 1
        spend(&N.unchecked, 2 * F.size * F.size)
