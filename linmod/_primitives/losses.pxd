# The loss of one row at the linear predictor z, up to a constant, with its first two derivatives in z.
# Where a loss is not convex, the curvature is kept above a share of its expected value.

from libc.math cimport INFINITY, fabs

from linmod._primitives.elementary cimport exp, log, log1p


cdef struct Local:
    double value, slope, curvature


cdef inline Local squared(double y, double z) noexcept nogil:
    return Local(0.5 * (z - y) * (z - y), z - y, 1)


cdef inline Local logistic(double y, double z) noexcept nogil:
    """y is 0 or 1."""
    cdef double against = 1 - 2 * y, tail = exp(-fabs(z)), larger = 1 / (1 + tail)
    cdef double miss = larger if against * z > 0 else tail * larger
    return Local(max(against * z, 0) + log1p(tail), against * miss, tail * larger * larger)


cdef inline Local poisson(double y, double z) noexcept nogil:
    cdef double mean = exp(z)
    return Local(mean - y * z, mean - y, mean)


cdef inline Local gamma(double y, double z) noexcept nogil:
    cdef double ratio = y * exp(-z)
    return Local(ratio + z, 1 - ratio, ratio)


cdef inline Local tweedie(double y, double z, double power) noexcept nogil:
    """With a log link, for a power other than 1 and 2."""
    cdef double a = exp((2 - power) * z), b = y * exp((1 - power) * z), curvature = (2 - power) * a - (1 - power) * b
    return Local(a / (2 - power) - b / (1 - power), a - b, curvature if 1 < power < 2 else max(curvature, 0.2 * a))


cdef inline Local tweedie_identity(double y, double z, double power) noexcept nogil:
    """With the identity link, for a power other than 0. The mean z must be positive."""
    cdef double log_z = log(max(z, 1e-300)), expected = exp(-power * log_z)
    cdef double a = log_z if power == 2 else z * z * expected / (2 - power)
    cdef double b = log_z if power == 1 else z * expected / (1 - power)
    return Local(a - y * b if z > 0 else INFINITY, (z - y) * expected, expected * max(1 - power + power * y / z, 0.2))


cdef inline Local negative_binomial(double y, double z, double dispersion) noexcept nogil:
    cdef double mean = exp(z), share = 1 / (1 + dispersion * mean)
    cdef double value = (y + 1 / dispersion) * log1p(dispersion * mean) - y * z
    return Local(value, (mean - y) * share, mean * share * share * (1 + dispersion * y))


# The losses above by name, for Newton's method. Each has its own loop, so that the loop vectorises.

cdef enum Kind:
    SQUARED, LOGISTIC, POISSON, GAMMA, TWEEDIE, TWEEDIE_IDENTITY, NEGATIVE_BINOMIAL
    CONCOMITANT  # Huber's, whose scale ties the rows together: see evaluation.pxd

cdef enum:
    CHUNK = 512


cdef struct Chunk:
    double value[CHUNK]
    double slope[CHUNK]
    double curvature[CHUNK]


cdef inline Kind kind_of(name) except *:
    names = "squared", "logistic", "poisson", "gamma", "tweedie", "tweedie_identity", "negative_binomial", "huber"
    return <Kind> <int> names.index(name)


cdef inline void put(Chunk* chunk, Py_ssize_t i, Local row) noexcept nogil:
    chunk.value[i], chunk.slope[i], chunk.curvature[i] = row.value, row.slope, row.curvature


cdef inline void fill(
    Chunk* out, Kind kind, double parameter, Py_ssize_t n, const double* y, const double* z
) noexcept nogil:
    cdef Py_ssize_t i
    if kind == SQUARED:
        for i in range(n):
            put(out, i, squared(y[i], z[i]))
    elif kind == LOGISTIC:
        for i in range(n):
            put(out, i, logistic(y[i], z[i]))
    elif kind == POISSON:
        for i in range(n):
            put(out, i, poisson(y[i], z[i]))
    elif kind == GAMMA:
        for i in range(n):
            put(out, i, gamma(y[i], z[i]))
    elif kind == TWEEDIE:
        for i in range(n):
            put(out, i, tweedie(y[i], z[i], parameter))
    elif kind == TWEEDIE_IDENTITY:
        for i in range(n):
            put(out, i, tweedie_identity(y[i], z[i], parameter))
    elif kind == NEGATIVE_BINOMIAL:
        for i in range(n):
            put(out, i, negative_binomial(y[i], z[i], parameter))


# The losses of the stochastic solvers. Those on margins take y = -1 or 1, and none gives a curvature that varies.

cdef inline Local hinge(double y, double z, double threshold) noexcept nogil:
    return Local(max(threshold - y * z, 0), -y if y * z <= threshold else 0, 0)


cdef inline Local squared_hinge(double y, double z) noexcept nogil:
    cdef double lack = max(1 - y * z, 0)
    return Local(lack * lack, -2 * y * lack, 2)


cdef inline Local modified_huber(double y, double z) noexcept nogil:
    cdef double lack = max(1 - y * z, 0)
    return Local(lack * lack, -2 * y * lack, 0) if lack <= 2 else Local(-4 * y * z, -4 * y, 0)


cdef inline Local huber(double y, double z, double width) noexcept nogil:
    cdef double slope = min(max(z - y, -width), width)
    return Local(slope * (z - y - slope / 2), slope, 0)


cdef inline Local insensitive(double y, double z, double width, bint square) noexcept nogil:
    cdef double excess = max(fabs(z - y) - width, 0), side = 1 if z > y else -1
    return Local(excess * excess, 2 * excess * side, 2) if square else Local(excess, side if excess else 0, 0)
