# Exact steps for one task with a Gram matrix. Where the penalty is smooth at the coefficients, the objective
# is a quadratic in them, and one Cholesky solve finds its minimum.

from libc.math cimport fabs
from libc.string cimport memmove, memset

from linmod._primitives.cholesky cimport Cholesky, accept, accept_block, distance_error, propose, remove, solve
from linmod._primitives.interrupt cimport spend
from linmod._primitives.penalty cimport is_smooth, next_kink, slope
from linmod._primitives.quadratic cimport Quadratic, gram_row, rounding, term


cdef struct Newton:
    Cholesky* factor
    Py_ssize_t* entrants
    Py_ssize_t entering, leaving, changes
    char* held               # whether the factor holds each coefficient
    double* descent
    double* direction
    double noise, unchecked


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
    if removal > size * size * size / 12:
        N.leaving = -1  # cheaper to start afresh
    return min(size * size * size / 12, removal + entering * size * size / 3) + size * (size + Q.size)


cdef inline double descent(const Quadratic* Q, Py_ssize_t j) noexcept nogil:
    return Q.state[j] - slope(term(Q, j), Q.coef[j])


cdef inline double advance(
    Quadratic* Q, Py_ssize_t count, const Py_ssize_t* columns, const double* direction, bint only_to_kink
) noexcept nogil:
    """Add `direction` to some coefficients, or as much of it as brings one to a kink. Return that share."""
    cdef Py_ssize_t i, j, blocked = -1
    cdef double room, kink, fraction = 1
    for i in range(count):
        j = columns[i]
        room = fabs(next_kink(term(Q, j), Q.coef[j], direction[i]) - Q.coef[j])
        if room < fraction * fabs(direction[i]):
            fraction, blocked = room / fabs(direction[i]), i
    for i in range(0 if only_to_kink and blocked < 0 else count):
        j = columns[i]
        kink = next_kink(term(Q, j), Q.coef[j], direction[i])
        if i == blocked or fabs(kink - Q.coef[j]) <= fraction * fabs(direction[i]):
            Q.coef[j] = kink
        else:
            Q.coef[j] += fraction * direction[i]
    return fraction


cdef inline Py_ssize_t drop_stopped(Newton* N, const Quadratic* Q) except -1 nogil:
    """Take the coefficients that are at a kink out of the factor, and out of `N.descent`."""
    cdef Cholesky* F = N.factor
    cdef Py_ssize_t i, before = F.size
    for i in range(F.size - 1, -1, -1):
        if not is_free(Q, F.members[i]):
            remove(F, i)
            memmove(N.descent + i, N.descent + i + 1, (F.size - i) * sizeof(double))
            spend(&N.unchecked, F.size * F.size)
    N.changes += before - F.size
    return before - F.size


cdef inline int admit(Newton* N, Quadratic* Q, Py_ssize_t j) except -1 nogil:
    """Add coefficient j to the factor.

    While its column lies in the members' span, there is a direction that leaves X w alone. Going down the
    penalty along it brings j or a member to a kink, as in a pivot of the simplex method.
    """
    cdef Cholesky* F = N.factor
    cdef Py_ssize_t i
    cdef double distance, error, rate, size
    while is_free(Q, j):
        spend(&N.unchecked, F.size * F.size)
        distance = propose(F, gram_row(Q, j), Q.curvature[j])
        error = distance_error(F, distance, Q.curvature[j], Q.norms)
        if distance > error:
            accept(F, j, distance)
            N.changes += 1
            break
        F.members[F.size], F.combination[F.size], rate, size = j, -1, 0, 0
        for i in range(F.size + 1):
            rate += F.combination[i] * descent(Q, F.members[i])
            size += fabs(F.combination[i]) * Q.norms[F.members[i]]
        if fabs(rate) <= size * N.noise:
            break
        for i in range(F.size + 1):
            F.combination[i] *= rate / (2 * error)  # downhill at any curvature that rounding may hide
        if advance(Q, F.size + 1, F.members, F.combination, True) == 1 or not drop_stopped(N, Q):
            break
    return 0


cdef inline int update_factor(Newton* N, Quadratic* Q) except -1 nogil:
    cdef Cholesky* F = N.factor
    cdef Py_ssize_t i, count, done = 0
    if N.leaving < 0:
        F.size = 0
        plan_step(N, Q)
    if N.leaving:
        drop_stopped(N, Q)
    while N.entering - done >= 24:
        count = min(96, N.entering - done)
        if not accept_block(F, count, N.entrants + done, gram_row(Q, 0), Q.X.stride // 8, Q.curvature):
            break
        done += count
        N.changes += count
        spend(&N.unchecked, count * F.size * F.size / 4)
    for i in range(done, N.entering):
        admit(N, Q, N.entrants[i])
    return 0


cdef inline bint take_step(Newton* N, Quadratic* Q) except -1 nogil:
    """Minimise over the free coefficients, holding each one at the first kink that it meets.

    It follows `plan_step`, leaves the state stale, and returns whether the factor's members changed.
    """
    cdef Cholesky* F = N.factor
    cdef Py_ssize_t i
    cdef double fraction
    N.changes, N.noise = 0, rounding(Q)
    update_factor(N, Q)
    for i in range(F.size):
        N.descent[i] = descent(Q, F.members[i])
    while True:
        memmove(N.direction, N.descent, F.size * sizeof(double))
        solve(F, N.direction)
        fraction = advance(Q, F.size, F.members, N.direction, False)
        if fraction == 1:
            return N.changes > 0
        for i in range(F.size):
            N.descent[i] *= 1 - fraction
        drop_stopped(N, Q)
