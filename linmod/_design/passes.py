"""Passes over a Matrix, shared between threads."""

import math
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from linmod import _backend
from linmod._core.threads import parallel, spans, threads_for
from linmod._core.typing import Array, Window
from linmod._matrix import Matrix

Kernel = Callable[[Array, Window], None]


def aligned(rows: int, columns: int, dtype: Any = float) -> Array:
    """An empty matrix whose rows each begin a cache line, and do not all fall in one cache set."""
    stride = (columns * np.dtype(dtype).itemsize + 63) // 64 | 1
    raw = np.empty((rows * stride + 1) * 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + rows * stride * 64].reshape(rows, -1).view(dtype)[:, :columns]


def _cleared(shape: tuple[int, ...]) -> Array:
    """Zeros for a kernel to add to.

    They are written now, since the lazy pages of `np.zeros` would fault twice. The margins keep another thread's
    array out of their cache lines.
    """
    padded = np.empty(math.prod(shape) + 128)
    padded.fill(0)
    return padded[64:-64].reshape(shape)


def sum_over_rows(kernel: Kernel, shape: tuple[int, ...], n: int, p: int, threads: int) -> Array:
    """Each thread adds its rows to its own array."""

    def part(rows: tuple[int, int]) -> Array:
        out = _cleared(shape)
        kernel(out, (*rows, 0, p))
        return out

    if threads == 1:
        kernel(out := np.zeros(shape) if n * p < 50_000 else _cleared(shape), (0, n, 0, p))
        return out
    total, *others = parallel(part, spans(n, threads), threads)
    with np.errstate(all="ignore"):
        for other in others:
            total += other
    return total


def _share(kernel: Kernel, shape: tuple[int, ...], X: Matrix, work: float, onto: Array | None = None) -> Array:
    """Run a kernel that has separate outputs for each column of X."""
    n, p = X.shape
    threads = threads_for(work * (4 if X.sparse else 1))
    if (threads == 1 and onto is None) or (threads > 1 and (not X.by_column if X.sparse else n > p)):
        total = sum_over_rows(kernel, shape, n, p, threads)
        return total if onto is None else np.add(onto, total, out=onto)
    large = onto is None and threads > 1 and shape[0] == p > 1000  # then each thread clears its own part
    out = np.empty(shape) if large else _cleared(shape) if onto is None else onto

    def part(columns: tuple[int, int]) -> None:
        if large:
            out[slice(*columns)].fill(0)
        kernel(out, (0, n, *columns))

    parallel(part, spans(p, threads), threads)
    return out


def cross(X: Matrix, V: Array, onto: Array | None = None) -> Array:
    """X'V for a C-ordered float64 V, added `onto` an array if one is given. A sparse X counts without its shift."""
    k = V.shape[1]
    shape, work = (X.shape[1], k), X.size * (1 + k / 12)
    if not V.size:
        return np.zeros(shape)
    if k == 1 or X.sparse:
        return _share(partial(_backend.products.add_product, X, V), shape, X, work, onto)
    return _share(partial(_backend.grams.add_cross, X, Matrix(V), None, k), shape, X, work, onto)


def dense_cross(A: Matrix, B: Matrix, weights: Array | None, lower: bool = False) -> Array:
    """A' diag(weights) B. With `lower`, A is the last columns of B, and its square is filled to the diagonal."""
    n, (height, width) = A.shape[0], (shape := (A.shape[1], B.shape[1]))
    work = A.size * (1 + width / 16) + B.size

    def kernel(out: Array, window: Window) -> None:
        _backend.grams.add_cross(A, B, weights, width - height if lower else width, out, window)

    if not lower or n > 4 * height:
        return _share(kernel, shape, A, work)
    threads, out = threads_for(work), _cleared(shape)
    cuts = np.sqrt(np.linspace((width - height) ** 2, width**2, threads + 1)).round().astype(int) - width + height
    parallel(lambda columns: kernel(out, (0, n, *columns)), list(pairwise(cuts)), threads)  # of equal area
    return out


def normal_product(X: Matrix, weights: Array | None, w: Array, offset: float) -> Array:
    """X'u followed by the sum of u, where u = weights (X w + offset) and X is stored by row."""
    (n, p), w = X.shape, np.ascontiguousarray(w)
    kernel = partial(_backend.products.add_normal_product, X, weights, w, offset)
    return sum_over_rows(kernel, (p + 1,), n, p, threads_for(X.size * (8 if X.sparse else 2)))


def column_sums(X: Matrix, weights: Array | None) -> Array:
    """Two rows: the columns' weighted sums, and their weighted sums of squares."""
    return _share(partial(_backend.products.add_column_sums, X, weights), (2, X.shape[1]), X, X.size)


def gather(X: Matrix, columns: Array, block: Matrix, slots: Array) -> None:
    """Copy columns of a dense X, stored by row, into a block stored by column."""
    n, count = X.shape[0], len(columns)
    threads = threads_for(16 * n * count)
    parallel(
        lambda rows: _backend.layouts.gather(X, columns, block, slots, (*rows, 0, count)), spans(n, threads), threads
    )


def stored_by(X: Matrix, column: bool) -> Matrix:
    """Sparse X as CSC or as CSR. Dense X is used as it lies."""
    if not X.sparse or X.by_column == column:
        return X
    count, length = X.shape if column else X.shape[::-1]
    parts = list(enumerate(spans(count, min(threads_for(16 * X.size), X.size // length + 1))))
    ends, kernels = np.zeros((len(parts) + 1, length), np.intp), _backend.layouts
    parallel(lambda part: kernels.count_positions(X, *part[1], ends[part[0] + 1]), parts, len(parts))
    starts = np.concatenate([[0], ends.sum(0).cumsum()]).astype(np.intc if X.size < 2**31 else np.intp)
    ends[0] = starts[:-1]
    for i in range(1, len(parts)):  # `cumsum` is slow down a few long rows
        ends[i] += ends[i - 1]
    values, indices = np.empty(X.size, X.source.dtype), np.empty(X.size, np.intc)
    parallel(lambda part: kernels.transpose(X, *part[1], ends[part[0]], values, indices), parts, len(parts))
    layout = _backend.sparse.csc_array if column else _backend.sparse.csr_array
    return Matrix(layout((values, indices, starts), X.shape))


def by_row(X: Matrix) -> Matrix:
    """X with its shift, stored by row. That copies it if it is not."""
    if not X.by_column:
        return X
    return (stored_by(X, column=False) if X.sparse else Matrix(X.source.copy("C"), by_column=False)).minus(X.shift)
