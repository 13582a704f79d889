"""The losses of some rows, with their slopes and curvatures."""

from libc.math cimport fabs

from linmod._primitives.elementary cimport exp, log1p
from linmod._primitives.evaluation cimport Loss, Total, evaluate_rows, loss_of
from linmod._primitives.vectors cimport dot, largest


def evaluate(
    loss, const double[::1] y, const double[::1] weights, const double[:, ::1] z, double[:, ::1] slopes,
    double[:, ::1] curvatures, Py_ssize_t first, Py_ssize_t last,
):
    """Write the weighted slopes and curvatures of some rows. Return their total loss, its size, and Huber's scale.

    For "softmax", y holds class numbers, and `curvatures` gets the probabilities.
    """
    if loss.name == "softmax":
        return softmax(y, weights, z, slopes, curvatures, first, last)
    cdef Loss own = loss_of(loss)
    cdef Total total
    with nogil:
        total = evaluate_rows(
            own, last - first, &y[first], &weights[first], &z[first, 0], &slopes[first, 0], &curvatures[first, 0]
        )
    return total.value, total.size, total.scale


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
    return total, fabs(total), 0.0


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
