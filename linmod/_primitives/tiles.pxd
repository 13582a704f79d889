# A'B for dense matrices, in register tiles over packed panels (Goto and van de Geijn, 2008).
#
# Packing is where X is shifted, weighted and widened to float64, so that none of these costs a pass or
# a copy. BLAS cannot fuse them, and is far from its peak on the thin products that linear models need.

from linmod._primitives.lines cimport Line, Lines, entries, entry, line_of, segment
from linmod._primitives.simd cimport LANES, load, prefetch, splat, store, vec


cdef extern from *:
    """
    #define TILE_ROWS (LANES > 4 ? LANES : 4)
    #define PANEL (LANES > 2 ? 2 * LANES : 4)
    #define PANEL_VECS (PANEL / LANES)
    #define DEPTH 128
    #define PANEL_SIZE (PANEL * (DEPTH + 1))
    """
    enum:
        TILE_ROWS
        PANEL  # columns in a panel, which is stored row by row
        PANEL_VECS
        DEPTH  # rows in a panel
        PANEL_SIZE  # with a spare row, or the same row of every panel would fall in one cache set


cdef struct Slab:
    # Up to DEPTH rows, which are `rows[first:first + depth]`, or that range if `rows` is NULL.
    Py_ssize_t first, depth
    const Py_ssize_t* rows
    double scale[DEPTH]


cdef inline Py_ssize_t row_of(const Slab* slab, Py_ssize_t i) noexcept nogil:
    return slab.rows[slab.first + i] if slab.rows else slab.first + i


cdef inline double* column_of(double* panels, size_t column) noexcept nogil:
    return panels + column // PANEL * PANEL_SIZE + column % PANEL


cdef inline void pack_rows(
    const Lines* X, const Slab* slab, Py_ssize_t start, Py_ssize_t stop, double* panels, Py_ssize_t offset
) noexcept nogil:
    """Pack columns start to stop of a matrix stored by row, as columns `offset` onwards."""
    cdef Py_ssize_t i, j, size = 4 if X.single else 8
    cdef Line x
    cdef const char* ahead
    cdef double scale
    cdef double* row
    for i in range(slab.depth):
        x = segment(line_of(X, row_of(slab, i)), start, stop)
        ahead = line_of(X, row_of(slab, min(i + 4, slab.depth - 1))).values + start * size
        scale, row, j = slab.scale[i], panels + i * PANEL, 0
        while j < x.size and (offset + j) % LANES:
            column_of(row, offset + j)[0] = scale * entry(x, j)
            j += 1
        while j + LANES <= x.size:
            prefetch(ahead + j * size)
            store(column_of(row, offset + j), splat(scale) * entries(x, j))
            j += LANES
        while j < x.size:
            column_of(row, offset + j)[0] = scale * entry(x, j)
            j += 1


cdef inline void pack_columns(
    const Lines* X, const Slab* slab, Py_ssize_t start, Py_ssize_t stop, double* panels, Py_ssize_t offset
) noexcept nogil:
    """The same for a matrix stored by column."""
    cdef Py_ssize_t i, j, size = 4 if X.single else 8
    cdef Line x
    cdef const char* ahead
    cdef double* column
    for j in range(start, stop):
        x, column = line_of(X, j), column_of(panels, offset + j - start)
        if slab.rows:
            for i in range(slab.depth):
                column[i * PANEL] = slab.scale[i] * entry(x, slab.rows[slab.first + i])
            continue
        ahead = line_of(X, min(j + 4, stop - 1)).values + slab.first * size
        for i in range(DEPTH * size // 64):
            prefetch(ahead + 64 * i)
        x = segment(x, slab.first, slab.first + slab.depth)
        for i in range(slab.depth):
            column[i * PANEL] = slab.scale[i] * entry(x, i)


cdef inline void copy_columns(
    const Lines* X, const Slab* slab, Py_ssize_t start, Py_ssize_t stop, double* out
) noexcept nogil:
    """Copy a range of rows of some stored columns, each whole: a left factor need not be transposed."""
    cdef Py_ssize_t i, j, size = 4 if X.single else 8
    cdef Line x
    cdef const char* ahead
    for j in range(start, stop):
        x, i = segment(line_of(X, j), slab.first, slab.first + slab.depth), 0
        ahead = line_of(X, min(j + 16, X.count - 1)).values + slab.first * size
        while i + LANES <= x.size:
            prefetch(ahead + i * size)
            store(out + i, load(slab.scale + i) * entries(x, i))
            i += LANES
        for i in range(i, x.size):
            out[i] = slab.scale[i] * entry(x, i)
        out += DEPTH + 1


cdef inline void add_tile(
    Py_ssize_t depth, const double* a, bint whole, const double* b, Py_ssize_t vecs, double* out, Py_ssize_t stride,
    Py_ssize_t height, Py_ssize_t width,
) noexcept nogil:
    """Add a'b to the height x width corner of `out`.

    `a` is TILE_ROWS columns, packed or `whole`, and `b` is the first `vecs` vectors of a panel's rows.
    """
    cdef vec sums[TILE_ROWS][PANEL_VECS]
    cdef double edge[TILE_ROWS][PANEL]
    cdef Py_ssize_t i, j, k, across = DEPTH + 1 if whole else 1, along = 1 if whole else PANEL
    for i in range(TILE_ROWS):
        for j in range(vecs):
            sums[i][j] = splat(0)
            prefetch(out + i * stride + j * LANES)
    for k in range(depth):
        for i in range(TILE_ROWS):
            for j in range(vecs):
                sums[i][j] += splat(a[i * across + k * along]) * load(b + k * PANEL + j * LANES)
    for j in range(vecs):
        for i in range(TILE_ROWS):
            if height >= TILE_ROWS and width >= (j + 1) * LANES:
                store(out + i * stride + j * LANES, load(out + i * stride + j * LANES) + sums[i][j])
            else:
                store(&edge[i][j * LANES], sums[i][j])
    for j in range(width // LANES * LANES if height >= TILE_ROWS else 0, min(width, vecs * LANES)):
        for i in range(min(height, TILE_ROWS)):
            out[i * stride + j] += edge[i][j]


cdef inline void add_tiles(
    Py_ssize_t depth, double* left, bint whole, Py_ssize_t height, double* right, Py_ssize_t width, Py_ssize_t band,
    double* out, Py_ssize_t stride,
) noexcept nogil:
    """out += left' right. Tiles in which every column > row + band are skipped."""
    cdef Py_ssize_t i, j = 0
    cdef const double* a
    while j < width:
        i = max(j - band, 0) // TILE_ROWS * TILE_ROWS
        while i < height:
            a = left + i * (DEPTH + 1) if whole else column_of(left, i)
            if width - j <= LANES:
                add_tile(depth, a, whole, column_of(right, j), 1, out + i * stride + j, stride, height - i, width - j)
            else:
                add_tile(
                    depth, a, whole, column_of(right, j), PANEL_VECS, out + i * stride + j, stride, height - i,
                    width - j,
                )
            i += TILE_ROWS
        j += PANEL
