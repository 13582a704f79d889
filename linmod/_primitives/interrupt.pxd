cdef inline int _check() except -1 with gil:
    from linmod._core.threads import checkpoint
    checkpoint()
    return 0


cdef inline int spend(double* unchecked, double work) except -1 nogil:
    """Count `work` streamed values, and now and then let Ctrl-C stop the kernel."""
    unchecked[0] += work
    if unchecked[0] < 5e7:
        return 0
    unchecked[0] = 0
    return _check()
