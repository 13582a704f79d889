"""One vectorised pass for the losses of all rows, their slopes and their curvatures."""

from libc.math cimport INFINITY, fabs, sqrt

from linmod._primitives.elementary cimport exp, log1p
from linmod._primitives.losses cimport (
    Local, gamma, logistic, negative_binomial, poisson, squared, tweedie, tweedie_identity,
)
from linmod._primitives.vectors cimport absolute_dot, dot, largest

cdef enum:
    CHUNK = 512

cdef enum Kind:
    SQUARED, LOGISTIC, POISSON, GAMMA, TWEEDIE, TWEEDIE_IDENTITY, NEGATIVE_BINOMIAL

KINDS = {
    "squared": SQUARED, "logistic": LOGISTIC, "poisson": POISSON, "gamma": GAMMA, "tweedie": TWEEDIE,
    "tweedie_identity": TWEEDIE_IDENTITY, "negative_binomial": NEGATIVE_BINOMIAL,
}


cdef struct Chunk:
    double value[CHUNK]
    double slope[CHUNK]
    double curvature[CHUNK]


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
    else:
        for i in range(n):
            put(out, i, negative_binomial(y[i], z[i], parameter))


def evaluate(
    str name, double parameter, const double[::1] y, const double[::1] weights, const double[:, ::1] z,
    double[:, ::1] slopes, double[:, ::1] curvatures, Py_ssize_t first, Py_ssize_t last,
):
    """Write the weighted slopes and curvatures of some rows. Return their total loss, and its total size.

    For "softmax", y holds class numbers, and `curvatures` gets the probabilities.
    """
    if name == "softmax":
        return softmax(y, weights, z, slopes, curvatures, first, last)
    cdef Kind kind = KINDS[name]
    cdef Chunk chunk
    cdef double total = 0, size = 0, weight
    cdef Py_ssize_t i, n
    with nogil:
        while first < last:
            n = min(<Py_ssize_t> CHUNK, last - first)
            fill(&chunk, kind, parameter, n, &y[first], &z[first, 0])
            for i in range(n):  # a row of weight 0 is absent, even if its loss is infinite
                weight = weights[first + i]
                chunk.value[i] = chunk.value[i] if weight > 0 else 0
                (&slopes[first, 0])[i] = weight * chunk.slope[i] if weight > 0 else 0
                (&curvatures[first, 0])[i] = weight * chunk.curvature[i] if weight > 0 else 0
            total += dot(n, chunk.value, &weights[first])
            size += absolute_dot(n, chunk.value, &weights[first])
            first += n
    return total, size


cdef tuple softmax(
    const double[::1] y, const double[::1] weights, const double[:, ::1] z, double[:, ::1] slopes,
    double[:, ::1] chances, Py_ssize_t first, Py_ssize_t last,
):
    cdef Py_ssize_t i, c, label, k = z.shape[1]
    cdef double top, others, scale, total = 0
    cdef double* flat = &chances[first, 0]
    with nogil:
        for i in range(first, last):
            top = largest(k, &z[i, 0])
            for c in range(k):
                chances[i, c] = z[i, c] - top
        for i in range((last - first) * k):
            flat[i] = exp(flat[i])
        for i in range(first, last):
            # Summing the other classes apart keeps the digits of a loss and a slope near 0.
            label, others = <Py_ssize_t> y[i], 0
            for c in range(k):
                others += chances[i, c] if c != label else 0
            total += weights[i] * (
                log1p(others) if chances[i, label] == 1
                else log1p(others - 1 + chances[i, label]) + largest(k, &z[i, 0]) - z[i, label]
            )
            scale = 1 / (others + chances[i, label])
            for c in range(k):
                chances[i, c] *= scale
                slopes[i, c] = weights[i] * chances[i, c]
            slopes[i, label] = -weights[i] * others * scale
    return total, fabs(total)


def bend_softmax(
    const double[::1] weights, const double[:, ::1] chances, double[:, ::1] Z, Py_ssize_t first, Py_ssize_t last
):
    """Multiply some rows of Z by their Hessians, weight (diag(p) - p p')."""
    cdef Py_ssize_t i, c, k = Z.shape[1]
    cdef double mean
    with nogil:
        for i in range(first, last):
            mean = dot(k, &chances[i, 0], &Z[i, 0])
            for c in range(k):
                Z[i, c] = weights[i] * chances[i, c] * (Z[i, c] - mean)


def huber(
    double epsilon, const double[::1] y, const double[::1] weights, const double[:, ::1] z, double least_scale,
    double[:, ::1] slopes, double[:, ::1] curvatures,
):
    """Half of Huber's loss with a concomitant scale (Owen, 2007), at its best scale. Return the loss and that scale.

    A row's loss is (s + r^2 / s) / 2 if |r| <= epsilon s, and (s (1 - epsilon^2)) / 2 + epsilon |r| beyond. The best s
    solves sum(min(r^2 / s^2, epsilon^2)) = n, which is concave and piecewise linear in 1 / s^2, so Newton's method
    ends on it.
    """
    cdef Py_ssize_t i, n = y.shape[0]
    cdef double* r = &slopes[0, 0]
    cdef double* work = &curvatures[0, 0]
    cdef const double* w = &weights[0]
    cdef double scale, last, limit, inverse, clipped, total, inner, outer
    with nogil:
        for i in range(n):
            r[i], work[i] = (&z[0, 0])[i] - y[i], 1
        total, scale, last = dot(n, w, work), 1e150, INFINITY
        while least_scale < scale < last:
            last, limit = scale, epsilon * scale
            for i in range(n):
                work[i] = r[i] * r[i] if fabs(r[i]) <= limit else 0
            inner = dot(n, w, work)
            for i in range(n):
                work[i] = fabs(r[i]) > limit
            outer = dot(n, w, work) * epsilon * epsilon
            scale = max(sqrt(inner / (total - outer)), least_scale) if outer < total else scale
        inverse = 1 / scale
        for i in range(n):
            clipped = min(max(r[i] * inverse, -epsilon), epsilon)
            work[i] = clipped * (r[i] - 0.5 * clipped * scale)
        total = 0.5 * total * scale + dot(n, w, work)
        for i in range(n):  # an outlier keeps a little curvature, so that the Hessian is never singular
            work[i] = w[i] * (inverse if fabs(r[i]) <= epsilon * scale else 0.01 * epsilon / fabs(r[i]))
            r[i] = w[i] * min(max(r[i] * inverse, -epsilon), epsilon)
    return total, scale
