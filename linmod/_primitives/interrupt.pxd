cdef inline int spend(double* unchecked, double work) except -1 nogil:
    """Count `work` multiply-adds, and now and then let Ctrl-C stop the kernel."""
    unchecked[0] += work
    if unchecked[0] > 5e7:
        unchecked[0] = 0
        with gil:
            from linmod._core.threads import checkpoint  # no-cython-lint
            checkpoint()
    return 0
