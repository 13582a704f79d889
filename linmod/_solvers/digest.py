"""The moments of many rows in square-root form, which merges as they do but keeps the digits of ill-conditioned X.

From a digest comes a small data set with the same moments. Least squares cannot tell it from the whole.
"""

from typing import NamedTuple

import numpy as np

from linmod import _backend
from linmod._core.base import Data
from linmod._core.typing import Array
from linmod._solvers.direct import ACCURATE, REFINABLE, LeastSquares
from linmod._solvers.factors import cholesky, equilibrate, r_factor, solve_upper
from linmod._solvers.roots import Root, rank_tolerance, reduced_rows, root_by_cholesky, root_of_rows


class Digest(NamedTuple):
    """The products of [X Y] about `mean` are rows' rows, plus `gram`. Those of two different targets are not kept."""

    weight: float
    mean: Array
    rows: Array
    gram: Array | float = 0.0

    def merge(self, other: "Digest") -> "Digest":
        """As `Moments.merge`, whose correction is one more row."""
        weight, gap = self.weight + other.weight, other.mean - self.mean
        rows = np.vstack([self.rows, other.rows, gap * (self.weight / weight * other.weight) ** 0.5])
        rows = r_factor(rows) if len(rows) > 3 * len(gap) + 64 else rows
        return Digest(weight, self.mean + other.weight / weight * gap, rows, self.gram + other.gram)

    def widened(self, places: Array, width: int) -> "Digest":
        """With its columns in these places, and others that are 0."""
        if width == len(self.mean):
            return self
        mean, rows, gram = np.zeros(width), np.zeros((len(self.rows), width)), np.zeros((width,) * np.ndim(self.gram))
        mean[places], rows[:, places] = self.mean, self.rows
        if gram.ndim:
            gram[np.ix_(places, places)] = self.gram
        return Digest(self.weight, mean, rows, gram)

    def factor(self, p: int, dtype: type) -> Array:
        """A square factor of the products. What is lost in the rounding of X is no part of its rank."""
        rows, width = self.rows, len(self.mean)
        if isinstance(self.gram, np.ndarray) and self.gram.ndim:
            scaled, scale = equilibrate(self.gram[:p, :p])
            np.fill_diagonal(scaled, self.gram.diagonal()[:p] > 0)
            T, order, rank, _ = _backend.linalg.lapack.dpstrf(scaled, tol=1e-13, overwrite_a=True)
            T, order, R = np.triu(T[:rank]), order - 1, np.empty((rank, p))
            R[:, order] = T * scale[order]
            z = solve_upper(T[:, :rank], (self.gram[p:, :p] / scale).T[order[:rank]], transposed=True)
            rows = np.vstack([rows, _stacked(Root(R, z, np.maximum(self.gram.diagonal()[p:] - (z**2).sum(0), 0)))])
        norms = np.sqrt((rows[:, :p] ** 2).sum(0) + self.weight * self.mean[:p] ** 2)
        if dtype == np.float32 and cholesky(rows[:, :p].T @ rows[:, :p]).condition <= REFINABLE:
            dtype = float  # as in `LeastSquares.solve`, which asks about the rank only when Cholesky will not do
        factor = _stacked(root_of_rows(rows, np.where(norms > 0, norms, 1), rank_tolerance(dtype, p)))
        return np.vstack([factor, np.zeros((width - len(factor), width))])

    def stand_in(self, p: int, dtype: type, origin: Array) -> tuple[Array, Array]:
        """Rows of [X Y] less `origin`, and their weights. They lie in pairs on each side of the mean."""
        half = self.factor(p, dtype) * (len(self.mean) / self.weight) ** 0.5
        return np.vstack([half, -half]) + (self.mean - origin), np.full(2 * len(half), self.weight / (2 * len(half)))


def _stacked(root: Root) -> Array:
    (rank, p), k = root.R.shape, len(root.rest)
    rows = np.zeros((rank + k, p + k))
    rows[:rank, :p], rows[:rank, p:], rows[rank:, p:] = root.R, root.z, np.diag(np.sqrt(root.rest))
    return rows


def digest_of(data: Data) -> Digest:
    problem, (n, p), k = LeastSquares(data._replace(centred=True)), data.X.shape, data.Y.shape[1]
    if data.X.sparse and p > 200:  # a factor for each batch would cost far more than its pass
        gram = np.diag(np.append(np.zeros(p), problem.gram.yy))
        gram[:p, :p], gram[p:, :p] = problem.gram.xx, problem.gram.yx
        return Digest(problem.gram.weight, np.concatenate(problem.centres), np.empty((0, p + k)), gram)
    if n <= 2 * (p + k):
        rows = np.empty((n, p + k))
        problem.design.copy_rows(slice(None), rows[:, :p])
        rows[:, p:] = problem.centred_targets()
        rows *= problem.row_scale
    else:
        root = root_by_cholesky(problem.gram, lambda: problem.design, 10 * ACCURATE)
        rows = _stacked(root) if root else reduced_rows(problem.design, problem.targets, True)
    return Digest(float(n if data.weights is None else data.weights.sum()), np.concatenate(problem.centres), rows)
