"""Passes over a Matrix, shared between threads."""

from collections.abc import Callable
from typing import Any

import numpy as np

from linmod import _backend
from linmod._core.threads import parallel, spans, threads_for
from linmod._core.typing import Array
from linmod._matrix import Matrix

Window = tuple[int, int, int, int]
Kernel = Callable[[Array, Window], None]


def aligned(rows: int, columns: int, dtype: Any = float) -> Array:
    """An empty matrix whose rows each begin a cache line, and do not all fall in one cache set."""
    stride = (columns * np.dtype(dtype).itemsize + 63) // 64 | 1
    raw = np.empty((rows * stride + 1) * 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + rows * stride * 64].reshape(rows, -1).view(dtype)[:, :columns]


def sum_over_rows(kernel: Kernel, shape: tuple[int, ...], n: int, p: int, threads: int) -> Array:
    """Each thread adds its rows to its own array."""

    def part(rows: tuple[int, int]) -> Array:
        out = np.zeros(shape)
        kernel(out, (*rows, 0, p))
        return out

    if threads == 1:
        return part((0, n))
    total, *others = parallel(part, spans(n, threads), threads)
    with np.errstate(all="ignore"):
        for other in others:
            total += other
    return total


def _share(kernel: Kernel, shape: tuple[int, ...], X: Matrix, work: float) -> Array:
    """Run a kernel that has separate outputs for each column of X."""
    n, p = X.shape
    threads = threads_for(work * (4 if X.sparse else 1))
    if threads == 1 or (not X.by_column if X.sparse else n > p):
        return sum_over_rows(kernel, shape, n, p, threads)
    out = np.zeros(shape)
    parallel(lambda columns: kernel(out, (0, n, *columns)), spans(p, threads), threads)
    return out


def cross(X: Matrix, V: Array) -> Array:
    """X'V, for a C-ordered float64 V. A sparse X counts without its shift."""
    k = V.shape[1]
    if k == 1 or X.sparse:
        return _share(lambda *a: _backend.products.add_product(X, V, *a), (X.shape[1], k), X, X.size * (1 + k / 8))
    return dense_cross(X, Matrix(V), None)


def dense_cross(A: Matrix, B: Matrix, weights: Array | None) -> Array:
    """A' diag(weights) B."""
    shape = A.shape[1], B.shape[1]
    return _share(lambda *a: _backend.products.add_cross(A, B, weights, *a), shape, A, A.size * (1 + shape[1] / 16))


def column_sums(X: Matrix, weights: Array | None) -> Array:
    """Two rows: the columns' weighted sums, and their weighted sums of squares."""
    return _share(lambda *a: _backend.products.add_column_sums(X, weights, *a), (2, X.shape[1]), X, X.size)


def gather(X: Matrix, columns: Array, block: Matrix, slots: Array) -> None:
    """Copy columns of a dense X, stored by row, into a block stored by column."""
    n, count = X.shape[0], len(columns)
    threads = threads_for(16 * n * count)
    parallel(lambda rows: _backend.products.gather(X, columns, block, slots, (*rows, 0, count)), spans(n, threads), threads)
