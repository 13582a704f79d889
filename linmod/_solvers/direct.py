"""Least squares and ridge by factorisation: the normal equations where they are accurate, and QR where not.

A Cholesky solve loses as many digits as the equilibrated matrix's condition number has. Up to ACCURATE that is
accepted. Up to REFINABLE, corrections computed from X itself win the digits back. Beyond it X is factorised.
"""

from functools import cached_property

import numpy as np

from linmod import _backend
from linmod._core.base import Data
from linmod._core.memory import check_room
from linmod._core.threads import spans
from linmod._core.typing import Array
from linmod._design.design import Design
from linmod._design.moments import moments_of, row_gram
from linmod._design.passes import stored_by
from linmod._matrix import Matrix
from linmod._solvers.factors import EPS, Cholesky, cholesky
from linmod._solvers.problems import GramProblem
from linmod._solvers.roots import Root, root_by_cholesky, root_by_qr

ACCURATE, REFINABLE = 1e5, 1e11
MAX_DENSIFIED = 2**24  # values of a wide sparse X that QR may hold as an array


class LeastSquares:
    """A weighted and centred problem. Each of its forms is made when it is first needed."""

    def __init__(self, data: Data) -> None:
        self.X, self.Y, self.weights, self.centred = data.X, data.Y, data.weights, data.centred
        self.tall = self.X.shape[0] > self.X.shape[1]
        self.rank: int | None = None  # known after a solve with alpha = 0

    @cached_property
    def gram(self) -> GramProblem:
        check_room("The Gram matrix", (self.X.shape[1],) * 2, 8)
        return GramProblem(moments_of(self.X, self.Y, self.weights), self.centred, len(self.Y))

    @cached_property
    def design(self) -> Design:
        return Design(stored_by(self.X, column=False), self.weights, self.centred)

    @cached_property
    def targets(self) -> Design:
        return Design(Matrix(self.Y), self.weights, self.centred, "y")

    def centred_targets(self, targets: Array | slice = slice(None)) -> Array:
        return self.Y[:, targets] - self.targets.centre[targets]

    @property
    def centres(self) -> tuple[Array, Array]:
        if "gram" in vars(self):
            return self.gram.x_centre, self.gram.y_centre
        return self.design.centre, self.targets.centre

    @cached_property
    def row_scale(self) -> Array:
        """The roots of the weights, as a column."""
        return np.ones((len(self.Y), 1)) if self.weights is None else np.sqrt(self.weights)[:, None]

    @cached_property
    def kernel(self) -> Array:
        """The products of the scaled rows with each other."""
        check_room("The matrix of row products", (len(self.Y),) * 2, 8)
        kernel = row_gram(self.design)
        return kernel if self.weights is None else kernel * self.row_scale * self.row_scale.T

    @property
    def has_root(self) -> bool:
        return self.tall or not self.X.sparse or self.X.shape[0] * self.X.shape[1] <= MAX_DENSIFIED

    @cached_property
    def root(self) -> Root:
        root = root_by_cholesky(self.gram, lambda: self.design, 10 * ACCURATE) if self.tall else None
        return root or root_by_qr(self.design, self.targets, self.centred)

    def solve(self, alpha: float, targets: Array) -> Array | None:
        """The coefficients, as features x targets; or None if only an iterative method can find them."""
        coef = self._primal(alpha, targets) if self.tall else self._dual(alpha, targets)
        if coef is None and self.has_root:
            self.rank = len(self.root.R)
            return self.root.solve(alpha, targets)
        return coef

    def _needs_refining(self, factor: Cholesky) -> bool:
        return factor.condition > (ACCURATE if self.X.size > 20_000 else 1e3)

    def _primal(self, alpha: float, targets: Array) -> Array | None:
        factor = cholesky(self.gram.xx, alpha)
        if factor.condition > REFINABLE:
            return None
        self.rank = int(np.count_nonzero(self.gram.squares))
        coef = factor.solve(self.gram.yx[targets].T)
        for _ in range(4 * self._needs_refining(factor)):
            gradient = -alpha * coef
            for start, stop in spans(len(self.Y), min(self.X.size // 2**20, 16)):  # in blocks, to hold few residuals
                part, Y = self.design.rows(slice(start, stop)), self.Y[start:stop, targets]
                gradient += part.correlate(Y - self.gram.y_centre[targets] - part.apply(coef))
            step = factor.solve(gradient)
            coef += step
            if _is_settled(factor, coef, step):
                break
        return coef

    def _dual(self, alpha: float, targets: Array) -> Array | None:
        scale, kernel = self.row_scale, self.kernel
        rank = np.count_nonzero(kernel.diagonal() > 0) - self.centred
        if self.centred:  # this direction is null, and no target has any of it
            kernel = kernel + scale * scale.T * (kernel.trace() / len(scale) / self.design.total_weight)
        factor = cholesky(kernel, alpha)
        if factor.condition > REFINABLE or (kernel.diagonal() == 0)[scale[:, 0] > 0].any():
            return None
        self.rank, Y = max(int(rank), 0), self.centred_targets(targets)
        dual = factor.solve(scale * Y)
        coef = self.combine_rows(dual)
        for _ in range(4 * self._needs_refining(factor)):
            step = factor.solve(scale * (Y - self.design.apply(coef)) - alpha * dual)
            dual += step
            coef += self.combine_rows(step)
            if _is_settled(factor, dual, step):
                break
        return coef

    def combine_rows(self, U: Array) -> Array:
        """The scaled rows' transpose times U."""
        return self.design.correlate(U * self.row_scale, weighted=False)

    def singular_values(self) -> Array:
        """Those of the centred, weighted X, after a solve with alpha = 0."""
        values = np.zeros(min(self.X.shape))
        if "root" not in vars(self):
            matrix = self.gram.xx if self.tall else self.kernel
            squares = _backend.linalg.lapack.dsyevd(matrix, compute_v=False)[0][::-1][: self.rank]
            if not self.rank or squares[-1] > 1e-7 * squares[0]:
                values[: self.rank] = np.sqrt(squares)
                return values
            if self.tall:
                factor = cholesky(matrix)
                values[: self.rank] = np.linalg.svd((factor.R * factor.scale)[self.gram.squares > 0], compute_uv=False)
                return values
        values[: len(self.root.R)] = np.linalg.svd(self.root.R, compute_uv=False)
        return values


def _is_settled(factor: Cholesky, solution: Array, step: Array) -> bool:
    """Each correction is about condition * EPS times the last, so the next would be lost in rounding."""
    scale = factor.scale[:, None]
    return bool(np.all(np.abs(step * scale).max(0) * factor.condition * EPS <= 1e-14 * np.abs(solution * scale).max(0)))
