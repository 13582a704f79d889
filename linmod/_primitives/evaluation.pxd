# One vectorised pass for the losses of many rows, their slopes and their curvatures.

from libc.math cimport INFINITY, fabs, sqrt

from linmod._primitives.losses cimport CHUNK, CONCOMITANT, Chunk, Kind, fill, kind_of
from linmod._primitives.vectors cimport absolute_dot, dot

cdef struct Loss:
    Kind kind
    double parameter, least_scale, most_scale


cdef struct Total:
    double value
    double size  # of the terms in the value, which bounds its rounding
    double scale  # for Huber's loss


cdef inline Loss loss_of(loss) except *:
    """From the solvers' `Loss`."""
    return Loss(kind_of(loss.name), loss.parameter, loss.least_scale, loss.most_scale)


cdef inline Total evaluate_rows(
    Loss loss, Py_ssize_t count, const double* y, const double* weights, const double* z, double* slopes,
    double* curvatures,
) noexcept nogil:
    """Write the weighted slopes and curvatures."""
    cdef Chunk chunk
    cdef Total total = Total(0, 0, 0)
    cdef Py_ssize_t i, n, first = 0
    cdef double weight
    if loss.kind == CONCOMITANT:
        return concomitant_huber(loss, count, y, weights, z, slopes, curvatures)
    while first < count:
        n = min(<Py_ssize_t> CHUNK, count - first)
        fill(&chunk, loss.kind, loss.parameter, n, y + first, z + first)
        for i in range(n):  # a row of weight 0 is absent, even if its loss is infinite
            weight = weights[first + i]
            chunk.value[i] = chunk.value[i] if weight > 0 else 0
            slopes[first + i] = weight * chunk.slope[i] if weight > 0 else 0
            curvatures[first + i] = weight * chunk.curvature[i] if weight > 0 else 0
        total.value += dot(n, chunk.value, weights + first)
        total.size += absolute_dot(n, chunk.value, weights + first)
        first += n
    return total


cdef inline Total concomitant_huber(
    Loss loss, Py_ssize_t n, const double* y, const double* w, const double* z, double* r, double* work
) noexcept nogil:
    """Half of Huber's loss with a concomitant scale (Owen, 2007), at its best scale.

    A row's loss is (s + r^2 / s) / 2 if |r| <= epsilon s, and (s (1 - epsilon^2)) / 2 + epsilon |r| beyond. The best s
    solves sum(min(r^2 / s^2, epsilon^2)) = n, which is concave and piecewise linear in 1 / s^2, so Newton's method
    ends on it.
    """
    cdef Py_ssize_t i
    cdef double epsilon = loss.parameter, least_scale = loss.least_scale
    cdef double scale, last, limit, inverse, clipped, total, inner, outer
    for i in range(n):
        r[i], work[i] = z[i] - y[i], 1
    total, scale, last = dot(n, w, work), loss.most_scale, INFINITY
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
    return Total(total, total, scale)
