# A matrix is a sequence of lines: its rows or its columns, whichever lie contiguous in memory.
# Kernels read X through `Line` alone, so each is written once for dense and sparse, float32 and float64.

from cython cimport floating

from linmod._primitives.simd cimport LANES, add_lanes, load, prefetch, splat, store, vec

# First row, end row, first column, end column.
ctypedef (Py_ssize_t, Py_ssize_t, Py_ssize_t, Py_ssize_t) Window


cdef struct Lines:
    Py_ssize_t count, length
    bint single                   # float32 values
    const char* values
    Py_ssize_t stride             # dense: bytes from one line to the next
    const Py_ssize_t* starts      # sparse: where each line begins; NULL if dense
    const int* indices
    const Py_ssize_t* picks       # the stored lines that this view shows; NULL for all
    const double* line_shift      # subtracted from each stored line, or NULL
    const double* position_shift  # subtracted from each position along a line, or NULL


cdef struct Line:
    # Dense values are shifted as they are read. Sparse ones are not: the caller corrects for `shift`.
    Py_ssize_t size
    bint single
    const char* values
    const int* indices
    double shift
    const double* shifts


cdef inline Line line_of(const Lines* X, Py_ssize_t j) noexcept nogil:
    cdef Line x
    if X.picks:
        j = X.picks[j]
    x.single = X.single
    x.shift = X.line_shift[j] if X.line_shift else 0
    x.shifts = X.position_shift
    if X.starts:
        x.size = X.starts[j + 1] - X.starts[j]
        x.values = X.values + X.starts[j] * (4 if X.single else 8)
        x.indices = X.indices + X.starts[j]
    else:
        x.size = X.length
        x.values = X.values + j * X.stride
        x.indices = NULL
    return x


cdef inline Line segment(Line x, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    """Positions start to stop of a dense line."""
    x.size = stop - start
    x.values += start * (4 if x.single else 8)
    if x.shifts:
        x.shifts += start
    return x


cdef inline double stored(Line x, Py_ssize_t i) noexcept nogil:
    return (<const float*> x.values)[i] if x.single else (<const double*> x.values)[i]


cdef inline double shift_at(Line x, Py_ssize_t i) noexcept nogil:
    return x.shifts[i] if x.shifts else x.shift


cdef inline double entry(Line x, Py_ssize_t i) noexcept nogil:
    """The shifted value at position i of a dense line."""
    return stored(x, i) - shift_at(x, i)


cdef inline vec entries(Line x, Py_ssize_t i) noexcept nogil:
    """The shifted values from position i of a dense line."""
    cdef vec values = load(<const float*> x.values + i) if x.single else load(<const double*> x.values + i)
    return values - (load(x.shifts + i) if x.shifts else splat(x.shift))


cdef inline double _sparse_dot(Line x, const floating* values, const double* v) noexcept nogil:
    cdef double even = 0, odd = 0
    cdef Py_ssize_t i = 0
    while i + 2 <= x.size:
        even += values[i] * v[x.indices[i]]
        odd += values[i + 1] * v[x.indices[i + 1]]
        i += 2
    if i < x.size:
        even += values[i] * v[x.indices[i]]
    return even + odd


cdef inline double line_dot(Line x, const double* v) noexcept nogil:
    if x.indices:
        if x.single:
            return _sparse_dot(x, <const float*> x.values, v)
        return _sparse_dot(x, <const double*> x.values, v)
    cdef vec a = splat(0), b = splat(0), c = splat(0), d = splat(0)
    cdef double rest = 0
    cdef Py_ssize_t i = 0
    while i + 4 * LANES <= x.size:
        a += entries(x, i) * load(v + i)
        b += entries(x, i + LANES) * load(v + i + LANES)
        c += entries(x, i + 2 * LANES) * load(v + i + 2 * LANES)
        d += entries(x, i + 3 * LANES) * load(v + i + 3 * LANES)
        i += 4 * LANES
    while i + LANES <= x.size:
        a += entries(x, i) * load(v + i)
        i += LANES
    while i < x.size:
        rest += entry(x, i) * v[i]
        i += 1
    return add_lanes((a + b) + (c + d)) + rest if x.size >= LANES else rest


cdef inline void line_axpy(Line x, double a, const double* weights, double* v) noexcept nogil:
    """v += a x, times the weights unless they are NULL."""
    cdef Py_ssize_t i = 0
    if x.indices:
        for i in range(x.size):
            v[x.indices[i]] += (a * weights[x.indices[i]] if weights else a) * stored(x, i)
        return
    while i + LANES <= x.size:
        store(v + i, load(v + i) + (splat(a) * load(weights + i) if weights else splat(a)) * entries(x, i))
        i += LANES
    while i < x.size:
        v[i] += (a * weights[i] if weights else a) * entry(x, i)
        i += 1


cdef inline double dense_axpy_dot(Line x, double a, const double* weights, double* v, Line y) noexcept nogil:
    """`line_axpy` of x and then `line_dot` of y, for two columns. y streams in while x is still in cache."""
    cdef vec low = splat(0), high = splat(0), first, second
    cdef double rest = 0
    cdef Py_ssize_t i = 0, j
    y.single, x.shifts, y.shifts = x.single, NULL, NULL  # so that the compiler drops their branches
    while i + 2 * LANES <= x.size:
        j = i + LANES
        first = load(v + i) + (splat(a) * load(weights + i) if weights else splat(a)) * entries(x, i)
        second = load(v + j) + (splat(a) * load(weights + j) if weights else splat(a)) * entries(x, j)
        store(v + i, first)
        store(v + j, second)
        low += first * entries(y, i)
        high += second * entries(y, j)
        i += 2 * LANES
    while i < x.size:
        v[i] += (a * weights[i] if weights else a) * entry(x, i)
        rest += v[i] * entry(y, i)
        i += 1
    return add_lanes(low + high) + rest


cdef inline double line_squares(Line x) noexcept nogil:
    """The sum of squares of the values: shifted if dense, and as stored if sparse."""
    cdef vec total = splat(0)
    cdef double rest = 0
    cdef Py_ssize_t i = 0
    if x.indices:
        x.shift, x.shifts = 0, NULL
    while i + LANES <= x.size:
        total += entries(x, i) * entries(x, i)
        i += LANES
    for i in range(i, x.size):
        rest += entry(x, i) * entry(x, i)
    return add_lanes(total) + rest if x.size >= LANES else rest


cdef inline void add_line_sums(Line x, const double* weights, double* total, double* squares) noexcept nogil:
    cdef vec totals = splat(0), squared = splat(0), values, weighted
    cdef Py_ssize_t i = 0
    cdef double value, weight
    while not x.indices and i + LANES <= x.size:
        values = entries(x, i)
        weighted = values * load(weights + i) if weights else values
        totals += weighted
        squared += weighted * values
        i += LANES
    cdef double first = add_lanes(totals), second = add_lanes(squared)
    while i < x.size:
        value = stored(x, i) if x.indices else entry(x, i)
        weight = weights[x.indices[i] if x.indices else i] if weights else 1
        first += weight * value
        second += weight * value * value
        i += 1
    total[0] += first
    squares[0] += second


cdef inline void prefetch_line(
    const Lines* X, Py_ssize_t soon, Py_ssize_t later, const double* y, const double* weights
) noexcept nogil:
    """For rows in a random order: fetch the start of one that is needed `soon`, and where a `later` one lies."""
    cdef Line x = line_of(X, soon)
    cdef Py_ssize_t i
    for i in range(min(x.size * (4 if x.single else 8) // 64 + 1, 32)):
        prefetch(x.values + 64 * i)
    if X.starts:
        for i in range(min(x.size // 16 + 1, 16)):
            prefetch(x.indices + 16 * i)
        prefetch(X.starts + later)
    prefetch(y + later)
    if weights:
        prefetch(weights + later)
