# What a model makes of its scores.

from libc.math cimport fabs

from linmod._primitives.elementary cimport exp


cdef enum Link:
    IDENTITY, LOG, DECISION, CLASS, SOFTMAX, OVR, MODIFIED_HUBER


cdef inline Py_ssize_t width_of(Link link, Py_ssize_t k) noexcept nogil:
    """The values that a row of k scores gives. One score gives two probabilities."""
    return 1 if link == CLASS else 2 if link >= SOFTMAX and k == 1 else k


cdef inline void apply_link(Link link, Py_ssize_t n, Py_ssize_t k, double* z) noexcept nogil:
    """Replace n rows of finite scores by their results. CLASS gives the number of the class."""
    cdef Py_ssize_t i, c, best
    cdef double top, tail, total
    if link == LOG:
        for i in range(n * k):
            z[i] = exp(z[i]) * (1 if z[i] <= 709 else 1e300) if z[i] > -708 else 0
    for i in range(n if link == CLASS else 0):
        best = 0
        for c in range(1, k):
            best = c if z[i * k + c] > z[i * k + best] else best
        z[i] = best if k > 1 else z[i] > 0
    if link < SOFTMAX:
        return
    if k == 1:
        for i in range(n - 1, -1, -1):
            z[2 * i], z[2 * i + 1] = 0 if link == SOFTMAX else -z[i], z[i]
        k = 2
    if link == MODIFIED_HUBER:
        for i in range(n * k):
            z[i] = min(max(z[i], -1), 1) + 1
    else:
        for i in range(n):
            top = z[i * k]
            for c in range(1, k):
                top = max(top, z[i * k + c])
            # Far out in its tail the logistic function is an exponential, so there too only differences count.
            top = top if link == SOFTMAX else min(top + 40, 0)
            for c in range(k):
                z[i * k + c] -= top
        for i in range(n * k):
            tail = exp(-fabs(z[i])) if z[i] > -708 else 0
            z[i] = tail if link == SOFTMAX else (1 if z[i] > 0 else tail) / (1 + tail)
    for i in range(n):
        total = 0
        for c in range(k):
            total += z[i * k + c]
        top, tail = 1 / total if total else 0, 0 if total else 1. / k
        for c in range(k):
            z[i * k + c] = z[i * k + c] * top + tail
