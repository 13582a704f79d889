# The Cholesky factor of G[members, members] + diag(ridge[members]), kept up to date as members come and go.
# The elastic net's Newton step, LARS and OMP all stand on it.

from libc.float cimport DBL_EPSILON
from libc.math cimport fabs, sqrt
from libc.stdlib cimport free, malloc, realloc
from libc.string cimport memcpy, memmove

from linmod._primitives.blas cimport divide_by_transposed, factorise, subtract_outer
from linmod._primitives.simd cimport LANES, load, splat, store, vec
from linmod._primitives.vectors cimport axpy4, dot


cdef extern from *:
    # A squared distance from a span that is above this share of the squared norm is not rounding error.
    const double CLEAR "1e-5"


cdef struct Cholesky:  # all zeros is the empty factor
    Py_ssize_t size, capacity
    double* L                # lower triangle, column by column, `capacity` apart
    double* inverse          # of the diagonal
    double* work
    double* combination      # see `distance_error`
    Py_ssize_t* members


cdef inline void release(Cholesky* F) noexcept nogil:
    free(F.L)
    free(F.members)


cdef inline int reserve(Cholesky* F, Py_ssize_t size) except -1 nogil:
    if size <= F.capacity:
        return 0
    # An odd number of cache lines between columns keeps a row out of a single cache set.
    cdef Py_ssize_t j, capacity = (size + size // 2 + 32) // 16 * 16 + 8
    cdef Py_ssize_t* members = <Py_ssize_t*> realloc(F.members, capacity * sizeof(Py_ssize_t))
    if members:
        F.members = members
    cdef double* L = <double*> malloc(capacity * (capacity + 3) * sizeof(double)) if members else NULL
    if not L:
        with gil:
            raise MemoryError
    for j in range(F.size):
        memcpy(L + j * capacity + j, F.L + j * F.capacity + j, (F.size - j) * sizeof(double))
        L[capacity * capacity + j] = F.inverse[j]
    free(F.L)
    F.L, F.capacity = L, capacity
    F.inverse = L + capacity * capacity
    F.work, F.combination = F.inverse + capacity, F.inverse + 2 * capacity
    return 0


cdef inline void solve_lower(const Cholesky* F, double* x) noexcept nogil:
    """x = inv(L) x."""
    cdef Py_ssize_t i, c, j = 0, n = F.size
    cdef const double* below[4]
    cdef double minus_x[4]
    cdef double value
    while j + 4 <= n:
        for c in range(4):
            value = x[j + c]
            for i in range(c):
                value += minus_x[i] * F.L[(j + i) * F.capacity + j + c]
            x[j + c] = value * F.inverse[j + c]
            minus_x[c], below[c] = -x[j + c], F.L + (j + c) * F.capacity + j + 4
        j += 4
        axpy4(n - j, minus_x, below, x + j)
    while j < n:
        x[j] *= F.inverse[j]
        for i in range(j + 1, n):
            x[i] -= x[j] * F.L[j * F.capacity + i]
        j += 1


cdef inline void solve_upper(const Cholesky* F, double* x) noexcept nogil:
    """x = inv(L') x."""
    cdef Py_ssize_t i, c, j = F.size, n = F.size, width
    cdef double values[4]
    while j:
        # The dot products of four columns with the known part of x do not wait for each other.
        width = min(j, 4)
        for c in range(width):
            values[c] = x[j - 1 - c] - dot(n - j, F.L + (j - 1 - c) * F.capacity + j, x + j)
        for c in range(width):
            for i in range(c):
                values[c] -= values[i] * F.L[(j - 1 - c) * F.capacity + j - 1 - i]
            values[c] *= F.inverse[j - 1 - c]
            x[j - 1 - c] = values[c]
        j -= width


cdef inline void solve(const Cholesky* F, double* x) noexcept nogil:
    solve_lower(F, x)
    solve_upper(F, x)


cdef inline double propose(Cholesky* F, const double* gram_row, double diagonal) except? -1 nogil:
    """Return the squared distance of a column from the members' span, given its row of G.

    `accept` may follow.
    """
    cdef Py_ssize_t i
    reserve(F, F.size + 1)
    for i in range(F.size):
        F.work[i] = gram_row[F.members[i]]
    solve_lower(F, F.work)
    return diagonal - dot(F.size, F.work, F.work)


cdef inline double distance_error(Cholesky* F, double distance, double diagonal, const double* norms) noexcept nogil:
    """A bound on the rounding in the `distance` from `propose`. Within it, the column lies in the span.

    Unless the distance is clear, this leaves in `F.combination` the weights of the members that make the column.
    """
    if distance > CLEAR * diagonal:
        return 0
    cdef Py_ssize_t i
    cdef double size = sqrt(diagonal)
    memcpy(F.combination, F.work, F.size * sizeof(double))
    solve_upper(F, F.combination)
    for i in range(F.size):
        size += fabs(F.combination[i]) * norms[F.members[i]]
    return 8 * DBL_EPSILON * size * size


cdef inline void accept(Cholesky* F, Py_ssize_t member, double squared_distance) noexcept nogil:
    cdef Py_ssize_t j, n = F.size
    cdef double pivot = sqrt(squared_distance)
    for j in range(n):
        F.L[j * F.capacity + n] = F.work[j]
    F.L[n * F.capacity + n], F.inverse[n], F.members[n] = pivot, 1 / pivot, member
    F.size += 1


cdef inline bint accept_block(
    Cholesky* F, Py_ssize_t count, const Py_ssize_t* entrants, const double* G, Py_ssize_t stride,
    const double* diagonal,
) except -1 nogil:
    """Add many members at BLAS's speed; or none, if one may be dependent. `diagonal` replaces that of G."""
    cdef Py_ssize_t i, j, n = F.size
    cdef double pivot
    reserve(F, n + count)
    cdef double* corner = F.L + n * F.capacity + n
    memcpy(F.members + n, entrants, count * sizeof(Py_ssize_t))
    for j in range(n + count):
        for i in range(max(j, n), n + count):
            F.L[j * F.capacity + i] = G[F.members[j] * stride + F.members[i]]
    for i in range(count):
        corner[i * F.capacity + i] = diagonal[entrants[i]]
    if n:
        divide_by_transposed(count, n, F.L, F.L + n, F.capacity)
        subtract_outer(count, n, F.L + n, corner, F.capacity)
    if not factorise(count, corner, F.capacity):
        return False
    for i in range(count):
        pivot = corner[i * F.capacity + i]
        if pivot * pivot < CLEAR * diagonal[entrants[i]]:
            return False
        F.inverse[n + i] = 1 / pivot
    F.size += count
    return True


cdef inline void remove(Cholesky* F, Py_ssize_t position) noexcept nogil:
    """Drop a member. Givens rotations fold its column of L into the later ones."""
    cdef Py_ssize_t i, j, rest, n = F.size - 1
    cdef double* column
    cdef const double* source
    cdef double* spike
    cdef double c, s, pivot, value
    cdef vec values, spikes
    memmove(F.members + position, F.members + position + 1, (n - position) * sizeof(Py_ssize_t))
    memcpy(F.work, F.L + position * F.capacity + position + 1, (n - position) * sizeof(double))
    for j in range(position):
        column = F.L + j * F.capacity + position
        memmove(column, column + 1, (n - position) * sizeof(double))
    for j in range(position, n):
        column, spike, rest = F.L + j * F.capacity + j, F.work + j - position, n - j
        source = column + F.capacity + 1
        pivot = sqrt(source[0] * source[0] + spike[0] * spike[0])
        F.inverse[j] = 1 / pivot
        c, s = source[0] * F.inverse[j], spike[0] * F.inverse[j]
        column[0], i = pivot, 1
        while i + LANES <= rest:
            values, spikes = load(source + i), load(spike + i)
            store(column + i, splat(c) * values + splat(s) * spikes)
            store(spike + i, splat(c) * spikes - splat(s) * values)
            i += LANES
        while i < rest:
            value = source[i]
            column[i], spike[i] = c * value + s * spike[i], c * spike[i] - s * value
            i += 1
    F.size = n
