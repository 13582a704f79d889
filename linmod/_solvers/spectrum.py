"""The singular value decomposition of a problem, from which ridge fits at any alpha follow at little cost."""

from collections.abc import Callable

import numpy as np

from linmod import _backend
from linmod._core.threads import parallel, serial_blas, spans, threads_for
from linmod._core.typing import Array
from linmod._solvers.direct import LeastSquares
from linmod._solvers.factors import EPS, cholesky, graded_svd


class Spectrum:
    """X = U diag(sqrt(squares)) V' for the weighted, centred X, without the values that are zero.

    `projections` is U'y, and `rest` the sum of squares of y outside U's span. An eigendecomposition of X'X or XX'
    serves if that is well conditioned with `least_alpha` added and `svd` is not demanded.
    """

    def __init__(self, problem: LeastSquares, least_alpha: float = 0.0, svd: bool = False) -> None:
        self.problem = problem
        self._left: Array | None = None
        self._right: Array | None = None
        self._rounding = 1e-13  # in a leverage
        if (svd and problem.has_root) or not self._by_eigenvalues(least_alpha):
            root = problem.root
            U, values, V = graded_svd(root.square())
            self.squares, self.projections, self.rest, self._right = values**2, U.T @ root.z, root.rest, root.expand(V)
        if self.saturated:
            self.rest = np.zeros_like(self.rest)
        elif np.any(self.rest < 1e-7 * (self.projections**2).sum(0)):  # a difference of sums would lose it
            residuals = problem.centred_targets() - problem.design.apply(self.coef(np.zeros(1)))
            self.rest = (problem.design.weigh(residuals) * residuals).sum(0)

    def _by_eigenvalues(self, least_alpha: float) -> bool:
        problem = self.problem
        squares, vectors, _ = _backend.linalg.lapack.dsyevd(problem.gram.xx if problem.tall else problem.kernel)
        known_zeros = int((problem.gram.squares == 0).sum()) if problem.tall else len(squares) - self._free_rows
        lowest = squares[min(known_zeros, len(squares) - 1)]
        if problem.has_root and not lowest + least_alpha > 1e-7 * squares[-1]:
            return False
        kept = (np.arange(len(squares)) >= known_zeros) & (squares > len(squares) * EPS * squares[-1])
        self.squares, vectors = squares[kept], np.ascontiguousarray(vectors[:, kept])
        self._rounding = min(max(1e-13, EPS * squares[-1] / self.squares.min(initial=np.inf)), 1e-9)
        if problem.tall:
            self._right, yy = vectors, problem.gram.yy
            self.projections = (problem.gram.yx @ vectors / np.sqrt(self.squares)).T
        else:
            self._left, yy = vectors, problem.targets.squares
            self.projections = vectors.T @ (problem.row_scale * problem.centred_targets())
        self.rest = np.maximum(yy - (self.projections**2).sum(0), 0)
        return True

    @property
    def _free_rows(self) -> int:
        problem = self.problem
        return (len(problem.Y) if problem.weights is None else int(np.count_nonzero(problem.weights))) - problem.centred

    @property
    def saturated(self) -> bool:
        """Whether X can fit any target exactly."""
        return len(self.squares) >= self._free_rows

    def right(self) -> Array:
        """V."""
        if self._right is None:
            assert self._left is not None
            self._right = self.problem.combine_rows(self._left / np.sqrt(self.squares))
        return self._right

    def coef(self, alphas: Array) -> Array:
        """The ridge coefficients, features x targets, with one alpha for all targets or one for each."""
        shrunk = self.projections / (self.squares[:, None] + alphas)
        if self._right is None:
            assert self._left is not None
            return self.problem.combine_rows(self._left @ shrunk)
        return self._right @ (np.sqrt(self.squares)[:, None] * shrunk)

    def leave_one_out(self, alphas: Array, use: Callable[[slice, Array], None]) -> None:
        """Call `use` on blocks of rows with the residuals, rows x targets x alphas, of the fits without each row.

        Such a residual is the full fit's over 1 - leverage. Both are summed from what alpha shrinks away, so
        that they keep their digits when alpha is small.
        """
        problem, design, k = self.problem, self.problem.design, len(self.rest)
        n, rank = len(problem.Y), len(self.squares)
        lost = alphas / (self.squares[:, None] + alphas)
        lost_targets = (self.projections[:, :, None] * lost[:, None]).reshape(rank, k * len(alphas))
        whitening = np.empty(0) if self._left is not None else self.right() / np.sqrt(self.squares)

        def block(span: tuple[int, int]) -> None:
            rows = slice(*span)
            scale, Y = problem.row_scale[rows], problem.Y[rows] - problem.targets.centre
            if self._left is None:
                U = design.rows(rows).apply(whitening)
            else:  # a row of weight 0 has no row of U, but is predicted like any other
                U = self._left[rows] / np.where(scale > 0, scale, 1)
                if not scale.all():
                    absent = scale[:, 0] == 0
                    U[absent] = design.rows(rows).apply(self.right() / np.sqrt(self.squares))[absent]
            outside, residuals = Y - U @ self.projections, (U @ lost_targets).reshape(len(U), k, len(alphas))
            U *= U
            free = 1 - scale**2 * (U.sum(1, keepdims=True) + problem.centred / design.total_weight)
            alone = (free < self._rounding) | (
                self.saturated & (scale > 0)
            )  # these rows are fitted exactly at alpha = 0
            residuals += np.where(alone, 0, outside)[:, :, None]
            residuals /= np.maximum(np.where(alone, 0, free) + scale**2 * (U @ lost), 1e-300)[:, None]
            use(rows, residuals)

        threads = threads_for(n * rank * rank / 8)
        problem.row_scale, problem.targets  # noqa: B018  (made before the threads want them)
        with serial_blas(n * rank):
            parallel(block, spans(n, max(threads, min(n * max(rank, k * len(alphas)) // 2**18, n // 256))), threads)


class Inverses:
    """What `Spectrum` gives for leave-one-out, from the inverse of the rows' products at each of a few alphas."""

    def __init__(self, problem: LeastSquares, duals: dict[float, Array], residuals: Array) -> None:
        self.problem, self.duals, self.residuals = problem, duals, residuals

    @classmethod
    def of(cls, problem: LeastSquares, alphas: Array) -> "Inverses | None":
        """None unless that is cheaper than an eigendecomposition, and as accurate."""
        n, p = problem.X.shape
        if len(alphas) > 5 or not 30 < n <= 2 * p or not problem.row_scale.all():
            return None
        scale, kernel, duals = problem.row_scale, problem.kernel, {}
        # The direction of the mean is null. It is filled in for the factor, and taken out of the inverse.
        unit, filler = scale * problem.centred / problem.design.total_weight**0.5, kernel.trace() / n
        kernel, Y = kernel + filler * unit * unit.T, scale * problem.centred_targets()
        residuals = np.empty((*Y.shape, len(alphas)))
        for i, alpha in enumerate(alphas.tolist()):
            if (factor := cholesky(kernel, alpha)).condition > 1e7:
                return None
            duals[alpha], half = factor.solve(Y), _backend.linalg.lapack.dtrtri(factor.R)[0]
            diagonal = np.einsum("ij,ij->i", half, half)[:, None] / factor.scale[:, None] ** 2 - unit**2 / (
                alpha + filler
            )
            residuals[:, :, i] = duals[alpha] / diagonal / scale
        return cls(problem, duals, residuals)

    def coef(self, alphas: Array) -> Array:
        each = np.broadcast_to(alphas, self.residuals.shape[1]).tolist()
        return self.problem.combine_rows(np.column_stack([self.duals[alpha][:, t] for t, alpha in enumerate(each)]))

    def leave_one_out(self, alphas: Array, use: Callable[[slice, Array], None]) -> None:
        use(slice(0, len(self.residuals)), self.residuals)
