"""Factorisations of small dense matrices, with their scale taken out and their conditioning known."""

from typing import NamedTuple

import numpy as np

from linmod import _backend
from linmod._core.typing import Array

EPS = np.finfo(float).eps


class Cholesky(NamedTuple):
    """A = D R'R D, where D is diag(scale). A zero row and column of A counts as one of the identity."""

    R: Array
    scale: Array
    condition: float  # an estimate for R'R; infinite if it is not positive definite

    def solve(self, B: Array) -> Array:
        scale = self.scale[:, None]
        return _backend.linalg.lapack.dpotrs(self.R, B / scale)[0] / scale


def equilibrate(A: Array, ridge: Array | float = 0.0) -> tuple[Array, Array]:
    """A + diag(ridge) scaled to a unit diagonal, in Fortran order; and the scale."""
    scale = np.sqrt(np.maximum(A.diagonal() + ridge, 0))
    scale[scale == 0] = 1
    scaled = A / scale
    scaled /= scale[:, None]
    scaled.flat[:: len(A) + 1] = 1
    return scaled.T, scale


def cholesky(A: Array, ridge: Array | float = 0.0) -> Cholesky:
    lapack = _backend.linalg.lapack
    scaled, scale = equilibrate(A, ridge)
    norm = lapack.dlange("1", scaled)
    R, failed = lapack.dpotrf(scaled, overwrite_a=True)
    inverse_condition = 0 if failed else lapack.dpocon(R, norm)[0]
    return Cholesky(R, scale, 1 / inverse_condition if inverse_condition > 1e-300 else np.inf)


def damped_cholesky(A: Array, ridge: Array) -> Cholesky:
    """For a Newton step, which need only go downhill: the diagonal is raised until the factor is sound."""
    damping = 0.0
    while True:
        scaled, scale = equilibrate(A, ridge)
        scaled.flat[:: len(A) + 1] += damping
        R, failed = _backend.linalg.lapack.dpotrf(scaled, overwrite_a=True) if len(A) else (scaled, 0)
        if damping > 1 or not (failed or R.diagonal().min(initial=1) < 1e-7):
            return Cholesky(R, scale, np.nan)
        damping = 1000 * damping or 1e-12


def independent_columns(gram: Array, intercept: bool) -> Array:
    """Columns that span the rest, from the Gram matrix of X and a column of ones."""
    xx, along = gram[:-1, :-1], gram[-1, :-1]
    xx = xx - along[:, None] * (along / gram[-1, -1]) if intercept else xx
    varying = np.flatnonzero(xx.diagonal() > 1e-12 * gram.diagonal()[:-1])
    if not len(varying):
        return varying
    _, order, rank, _ = _backend.linalg.lapack.dpstrf(equilibrate(xx[varying][:, varying])[0], tol=1e-13)
    return np.sort(varying[order[:rank] - 1])


def solve_upper(R: Array, B: Array, transposed: bool = False) -> Array:
    return _backend.linalg.solve_triangular(R, B, int(transposed), check_finite=False) if len(R) else B


def r_factor(A: Array) -> Array:
    return np.asarray(np.linalg.qr(A, "r"))


def graded_qr(A: Array) -> Array:
    """An orthonormal basis of A's columns, accurate in each row however their sizes differ (Cox and Higham, 1998)."""
    order = np.argsort(-np.abs(A).max(1), kind="stable")
    basis = np.empty_like(A)
    basis[order] = _backend.linalg.qr(A[order], mode="economic", pivoting=True, check_finite=False)[0]
    return basis


def graded_svd(A: Array) -> tuple[Array, Array, Array]:
    """U, s and V of a square A. Small singular values stay accurate however the columns' sizes differ."""
    norms = np.linalg.norm(A, axis=0)
    if not len(A) or norms.max() < 1e4 * norms.min():
        U, values, Vt = np.linalg.svd(A)
        return U, values, Vt.T
    values, U, V, scales, _, _ = _backend.linalg.lapack.dgejsv(A, joba=0, jobp=0, jobr=0)
    return U, values * (scales[0] / scales[1]), V
