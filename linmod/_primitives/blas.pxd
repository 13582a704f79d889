# BLAS and LAPACK on column-major blocks of a matrix with leading dimension `stride`.
# Their integers have 32 bits, which any square matrix that fits in memory respects.

from scipy.linalg.cython_blas cimport dsyrk, dtrsm
from scipy.linalg.cython_lapack cimport dgeqrt, dpotrf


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
    """Put the R factor of m x n A in its upper triangle. `scratch` holds 2 block n values."""
    cdef int info
    dgeqrt(&m, &n, &block, A, &stride, scratch, &block, scratch + block * n, &info)
