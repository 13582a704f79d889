# BLAS and LAPACK on column-major blocks of a matrix with leading dimension `stride`.
# Their integers have 32 bits, which any square matrix that fits in memory respects.

from scipy.linalg.cython_blas cimport dsyrk, dtrsm
from scipy.linalg.cython_lapack cimport dgeqrt3, dlarfb, dpotrf


cdef inline void divide_by_transposed(int m, int n, const double* L, double* B, int stride) noexcept nogil:
    """B = B inv(L'), for m x n B and lower triangular L."""
    cdef double one = 1
    dtrsm("R", "L", "T", "N", &m, &n, &one, <double*> L, &stride, B, &stride)


cdef inline void subtract_outer(int m, int n, const double* B, double* C, int stride) noexcept nogil:
    """C -= B B' on the lower triangle, for m x n B."""
    cdef double one = 1, minus_one = -1
    dsyrk("L", "N", &m, &n, &minus_one, <double*> B, &stride, &one, C, &stride)


cdef inline int factorise(int n, double* A, int stride) noexcept nogil:
    """Replace A's lower triangle by its Cholesky factor. Return whether A was positive definite."""
    cdef int info
    dpotrf("L", &n, A, &stride, &info)
    return info == 0


cdef inline void householder(int m, int n, int block, double* A, int stride, double* scratch) noexcept nogil:
    """Triangularise the first `block` columns of m x n A, and reflect the others. `scratch` holds block n values."""
    cdef int info, rest = n - block
    dgeqrt3(&m, &block, A, &stride, scratch, &block, &info)
    if rest:
        dlarfb(
            "L", "T", "F", "C", &m, &rest, &block, A, &stride, scratch, &block, A + <Py_ssize_t> block * stride,
            &stride, scratch + block * block, &rest,
        )
