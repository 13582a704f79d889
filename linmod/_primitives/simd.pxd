# `vec` holds LANES doubles. Cython takes it for a double, and the C compiler does the arithmetic by lane.
# A compiler without vector extensions gets one lane.

from cython cimport floating


cdef extern from * nogil:
    """
    #if defined(__GNUC__)
      #if defined(__AVX512F__)
        #include <immintrin.h>
        #define LANES 8
        #define widen(p) _mm512_cvtps_pd(_mm256_loadu_ps(p))
      #elif defined(__AVX2__)
        #include <immintrin.h>
        #define LANES 4
        #define widen(p) _mm256_cvtps_pd(_mm_loadu_ps(p))
      #else
        #define LANES 2
        #define widen(p) ((vec){(p)[0], (p)[1]})
      #endif
      #define BY_LANE(type) __attribute__((vector_size(LANES * sizeof(type)), aligned(4), may_alias))
      typedef double vec BY_LANE(double);
      typedef long long bits_vec BY_LANE(long long);
      #define splat(x) ((double)(x) - (vec){0})
      #define lane(v, i) ((v)[i])
      #define choose(mask, a, b) ((vec)(((mask) & (bits_vec)(a)) | (~(mask) & (bits_vec)(b))))
      /* Without the asm, GCC takes a function that only prefetches for one that does nothing. */
      #define prefetch(p) do { __builtin_prefetch(p); __asm__ volatile(""); } while (0)
    #else
      #define LANES 1
      typedef double vec;
      #define splat(x) ((double)(x))
      #define lane(v, i) (v)
      #define widen(p) ((double)*(p))
      #define choose(mask, a, b) ((mask) ? (a) : (b))
      #define prefetch(p) ((void)0)
    #endif
    #define larger(a, b) choose((a) > (b), a, b)
    """
    enum: LANES
    ctypedef double vec
    vec splat(double x)
    double lane(vec v, int i)
    vec widen(const float* p)
    vec larger(vec a, vec b)
    void prefetch(const void* p)


cdef inline vec load(const floating* p) noexcept nogil:
    if floating is float:
        return widen(p)
    else:
        return (<const vec*> p)[0]


cdef inline void store(double* p, vec v) noexcept nogil:
    (<vec*> p)[0] = v


cdef inline double add_lanes(vec v) noexcept nogil:
    cdef double parts[LANES]
    cdef int i, half = LANES // 2
    store(parts, v)
    while half:  # a tree, for a short chain of dependent additions
        for i in range(half):
            parts[i] += parts[i + half]
        half //= 2
    return parts[0]
