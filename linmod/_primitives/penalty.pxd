# The penalty on one coefficient: h(w) = l1 |w| + l2 w^2 / 2 for w in [lower, upper], and infinity outside.

from libc.math cimport INFINITY, copysign, fabs


cdef struct Term:
    double l1, l2, lower, upper


cdef inline bint can_move(const double* terms, Py_ssize_t m, Py_ssize_t j) noexcept nogil:
    """From the solvers' table of terms for m parameters."""
    return terms[j] > 0 and terms[3 * m + j] < terms[4 * m + j]


cdef inline double clip(double x, double lower, double upper) noexcept nogil:
    return min(max(x, lower), upper)


cdef inline double sign(double x) noexcept nogil:
    return (x > 0) - (x < 0)


cdef inline double value(Term h, double w) noexcept nogil:
    return h.l1 * fabs(w) + 0.5 * h.l2 * w * w


cdef inline double slope(Term h, double w) noexcept nogil:
    return h.l1 * sign(w) + h.l2 * w


cdef inline double prox(Term h, double pull, double inverse_curvature) noexcept nogil:
    """The w that minimises q w^2 / 2 - pull w + h(w), given 1 / (q + l2)."""
    return clip((pull - clip(pull, -h.l1, h.l1)) * inverse_curvature, h.lower, h.upper)


cdef inline bint is_smooth(Term h, double w) noexcept nogil:
    return h.lower < w < h.upper and (w != 0 or h.l1 == 0)


cdef inline double next_kink(Term h, double w, double direction) noexcept nogil:
    """Where h stops being smooth, going from w in a direction."""
    if direction > 0:
        return min(h.upper, 0) if w < 0 and h.l1 > 0 else h.upper
    return max(h.lower, 0) if w > 0 and h.l1 > 0 else h.lower


cdef inline double fenchel_gap(Term h, double w, double u, double reach) noexcept nogil:
    """h(w) + h*(u) - u w, which is 0 when u is a subgradient at w.

    With no penalty the conjugate h* is infinite for any u but 0, so it is taken within `reach` of w.
    """
    cdef double best, excess = u - clip(u, -h.l1, h.l1)
    if h.l2 > 0:
        best = excess / h.l2
    elif h.l1 > 0:
        best = copysign(INFINITY, u) if excess else 0
    else:
        best = w + sign(u) * reach
    best = clip(best, h.lower, h.upper)
    if fabs(best) == INFINITY:
        return INFINITY
    return max(u * (best - w) - value(h, best) + value(h, w), 0)
