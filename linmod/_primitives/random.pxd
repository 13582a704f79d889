from libc.stdint cimport uint64_t


cdef inline uint64_t next_random(uint64_t* state) noexcept nogil:
    """SplitMix64 (Steele, Lea and Flood, 2014)."""
    state[0] += 0x9E3779B97F4A7C15ULL
    cdef uint64_t z = state[0]
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9ULL
    z = (z ^ (z >> 27)) * 0x94D049BB133111EBULL
    return z ^ (z >> 31)


cdef inline Py_ssize_t random_below(Py_ssize_t n, uint64_t* state) noexcept nogil:
    """By scaling 53 random bits, which is faster than a remainder."""
    return min(<Py_ssize_t> (<Py_ssize_t> (next_random(state) >> 11) * (n / 9007199254740992.0)), n - 1)


cdef inline void shuffle(Py_ssize_t n, Py_ssize_t* order, uint64_t* state) noexcept nogil:
    cdef Py_ssize_t i, j
    for i in range(1, n):
        j = random_below(i + 1, state)
        order[i], order[j] = order[j], order[i]
