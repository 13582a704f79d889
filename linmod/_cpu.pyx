"""Which builds of the kernels this processor can run."""

cdef extern from *:
    """
    #if LINMOD_LEVELS > 1
    #define has(feature) __builtin_cpu_supports(feature)
    #else
    #define has(feature) 0
    #endif
    #define HAS_AVX2 (has("avx2") && has("fma") && has("bmi2"))
    #define HAS_AVX512 (has("avx512vl") && has("avx512dq") && has("avx512bw") && has("avx512cd"))
    """
    bint HAS_AVX2, HAS_AVX512


def levels():
    """The usable levels, slowest first."""
    return ["baseline"] + ["avx2"] * bool(HAS_AVX2) + ["avx512"] * bool(HAS_AVX512)
