# Anderson extrapolation of a fixed-point iteration (Bertrand and Massias, 2021).

from linmod._primitives.cholesky cimport Cholesky, accept, propose, solve
from linmod._primitives.vectors cimport axpy, dot


cdef enum:
    MEMORY = 5


cdef inline bint extrapolate(Py_ssize_t n, double* iterates, Cholesky* scratch) except -1 nogil:
    """Combine MEMORY + 1 iterates of n entries, leaving the guess in the last. Return whether there is one.

    The weights sum to 1, and make the same combination of the steps between iterates as short as it can be.
    """
    cdef double products[MEMORY]
    cdef double weights[MEMORY]
    cdef double distance, total = 0, earlier = 0
    cdef Py_ssize_t i, j
    scratch.size = 0
    for i in range(MEMORY):  # iterate i becomes minus the step that leaves it
        axpy(n, -1, iterates + (i + 1) * n, iterates + i * n)
        for j in range(i + 1):
            products[j] = dot(n, iterates + i * n, iterates + j * n)
        distance = propose(scratch, products, products[i] * (1 + 1e-12))
        if not distance > 0:
            return False
        accept(scratch, i, distance)
        weights[i] = 1
    solve(scratch, weights)
    for i in range(MEMORY):
        total += weights[i]
    for i in range(1, MEMORY):
        earlier += weights[i - 1] / total
        axpy(n, earlier, iterates + i * n, iterates + MEMORY * n)
    return True
