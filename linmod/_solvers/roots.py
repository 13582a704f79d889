"""Square-root forms of a least-squares problem: |y - X w|² = |z - R w|² + rest, with R no taller than X is wide."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from linmod import _backend
from linmod._core.threads import checkpoint, limit_blas, parallel, spans, threads_for
from linmod._core.typing import Array
from linmod._design.design import Design
from linmod._solvers.factors import EPS, equilibrate, graded_qr, r_factor, solve_upper
from linmod._solvers.problems import GramProblem


class Root(NamedTuple):
    """R has full row rank. If that is less than its width, `basis` spans its rows and is orthonormal."""

    R: Array
    z: Array
    rest: Array
    basis: Array | None = None

    def square(self) -> Array:
        """R, for coefficients given in the basis."""
        return self.R if self.basis is None else self.R @ self.basis

    def expand(self, T: Array) -> Array:
        return T if self.basis is None else self.basis @ T

    def solve(self, alpha: float, targets: Array) -> Array:
        """The ridge solutions. With alpha = 0, the least-squares solutions of least norm."""
        rank = len(self.R)
        stacked = np.zeros((rank * (1 + (alpha > 0)), rank + len(targets)))
        stacked[:rank, :rank], stacked[:rank, rank:] = self.square(), self.z[:, targets]
        np.fill_diagonal(stacked[rank:], alpha**0.5)
        T = r_factor(stacked)
        return self.expand(solve_upper(T[:rank, :rank], T[:rank, rank:]))


def _from_pivoted(T: Array, order: Array, scale: Array, z: Array, rest: Array) -> Root:
    """From the leading rows T of a pivoted triangular factor of the scaled columns."""
    rank, p = T.shape
    R = np.empty((rank, p))
    R[:, order] = T * scale[order]
    if rank == p:
        return Root(R, z, rest)
    span = np.zeros((p, rank))
    span[order] = np.hstack([np.eye(rank), _dependence(T)]).T * scale[order, None] / scale[order[:rank]]
    return Root(R, z, rest, graded_qr(span) if rank else span)


def _dependence(T: Array) -> Array:
    """How the leading columns make each of the others. Rounding is cleared, since other units could magnify it."""
    weights = solve_upper(T[:, : len(T)], T[:, len(T) :])
    return np.where(np.abs(weights) > 1e-13 * np.abs(weights).max(0, initial=0), weights, 0)


def rank_tolerance(dtype: Any, p: int) -> float:
    """A column closer than this share of its uncentred norm to the others' span is in it."""
    return max(float(np.finfo(dtype).eps), 32 * EPS * p**0.5)


def _raw_norms(design: Design) -> Array:
    norms = np.sqrt(design.squares + design.total_weight * design.centre**2)
    return np.where(norms > 0, norms, 1)


def root_by_cholesky(problem: GramProblem, design_of: Callable[[], Design], limit: float) -> Root | None:
    """The root from the Gram matrix, if its independent columns have a condition number under `limit`."""
    lapack, p = _backend.linalg.lapack, len(problem.squares)
    scaled, scale = equilibrate(problem.xx)
    scaled[problem.squares == 0, problem.squares == 0] = 0
    norm = lapack.dlange("1", scaled)
    T, order, rank, _ = lapack.dpstrf(scaled, tol=1e-11, overwrite_a=True)
    T, order = np.triu(T[:rank]), order - 1
    if not rank or lapack.dpocon(T[:, :rank], norm)[0] * limit < 1:
        return None
    if (dependent := problem.squares[order[rank:]] > 0).any():
        # The Gram matrix cannot tell dependent from nearly dependent, but X can.
        design, null = design_of(), np.empty((p, p - rank))
        null[order] = np.vstack([-_dependence(T), np.eye(p - rank)]) / scale[order, None]
        null = null[:, dependent]
        if null.shape[1] > 16:
            null = null @ np.random.default_rng(0).standard_normal((null.shape[1], 2))
        for vector in null.T:
            allowed = rank_tolerance(design.X.source.dtype, p) * np.linalg.norm(vector * _raw_norms(design))
            if design.weigh(design.apply(vector[:, None]) ** 2).sum() > allowed**2:
                return None
    z = solve_upper(T[:, :rank], (problem.yx / scale).T[order[:rank]], transposed=True)
    return _from_pivoted(T, order, scale, z, np.maximum(problem.yy - (z**2).sum(0), 0))


def root_by_qr(design: Design, targets: Design, centred: bool) -> Root:
    """The root by Householder reflections, and its rank by pivoting."""
    tolerance = rank_tolerance(design.X.source.dtype, len(design.squares))
    return root_of_rows(reduced_rows(design, targets, centred), _raw_norms(design), tolerance)


def root_of_rows(rows: Array, scale: Array, tolerance: float) -> Root:
    """From a few rows [X Y]. `scale` has the norm of each column of X."""
    p = len(scale)
    if not len(rows):
        return _from_pivoted(np.empty((0, p)), np.arange(p), scale, rows[:, p:], np.zeros(rows.shape[1] - p))
    Q, T, order = _backend.linalg.qr(rows[:, :p] / scale, mode="economic", pivoting=True, check_finite=False)
    rank = int(np.count_nonzero(np.abs(T.diagonal()) > tolerance))
    z = Q[:, :rank].T @ rows[:, p:]
    return _from_pivoted(T[:rank], order, scale, z, ((rows[:, p:] - Q[:, :rank] @ z) ** 2).sum(0))


def reduced_rows(design: Design, targets: Design, centred: bool) -> Array:
    """Rows [X Y] with the same sums of products, no more of them than columns. Tall X is read in blocks."""
    (n, k), p = targets.X.shape, len(design.squares)
    width = centred + p + k  # a first column of ones takes out what rounding left of the means
    block = max(width, min(2**16 // width, n // 128))

    def reduce(span: tuple[int, int]) -> Array:
        stack, filled = np.empty((min(width + block, span[1] - span[0]), width), order="F"), 0
        for start in range(*span, block):
            rows = slice(start, min(start + block, span[1]))
            part = stack[filled : filled + rows.stop - start]
            part[:, : int(centred)] = 1
            targets.copy_rows(rows, part[:, centred + p :])
            design.copy_rows(rows, part[:, int(centred) : centred + p])
            if design.weights is not None:
                part *= np.sqrt(design.weights[rows, None])
            _backend.qr.triangularise(stack, filled + len(part))
            filled = min(filled + len(part), width)
            checkpoint()
        return stack[:filled].copy("F")

    threads = min(threads_for(n * width**2), n // (8 * block) + 1)
    if threads == 1:
        return reduce((0, n))[int(centred) :, int(centred) :]
    with limit_blas(1):
        parts = parallel(reduce, spans(n, threads), threads)
    stack = np.concatenate(parts, out=np.empty((sum(map(len, parts)), width), order="F"))
    _backend.qr.triangularise(stack, len(stack))
    return stack[int(centred) : width, int(centred) :].copy()
