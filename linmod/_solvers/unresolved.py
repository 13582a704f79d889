"""A second look at elastic-net fits whose Gram matrix is singular to rounding.

Where a penalty is smaller than the rounding of the gradient, the duality gap cannot see a direction along which X
is nearly flat. Least squares, by QR, can: its loss is a lower bound, and its solution may be the better one.
"""

import numpy as np

from linmod._brief import unseen_columns
from linmod._core.base import Data
from linmod._core.typing import Array
from linmod._solvers.descent import CONVERGED, GAP, L1, L2, LOWER, UPPER
from linmod._solvers.direct import LeastSquares
from linmod._solvers.elastic_net import Solutions
from linmod._solvers.factors import cholesky
from linmod._solvers.problems import GramProblem


def reconsider(
    data: Data, problem: GramProblem, terms: Array, l1: float, l2: float, tol: float, found: Solutions
) -> None:
    """Correct the coefficients and outcomes of separate targets, in place."""
    if len(unseen := unseen_columns(terms, l1, found.coefs, problem.yy)) < 2:
        return
    coefs, norms = found.coefs[:, :, 0], np.sqrt(problem.squares)
    columns = np.union1d(unseen, np.flatnonzero(coefs.any(0)))
    if cholesky(problem.xx[columns][:, columns], l2 * terms[L2, columns]).condition < 1e13:
        return
    squares = LeastSquares(data)
    if len(squares.root.R) <= np.linalg.matrix_rank(
        problem.xx / (norms + (norms == 0)) / (norms + (norms == 0))[:, None], 1e-12, hermitian=True
    ):
        return  # the columns are dependent in X too, so nothing is hidden

    def objectives(W: Array) -> tuple[Array, Array]:
        residuals = squares.centred_targets() - squares.design.apply(W.T)
        loss = (squares.design.weigh(residuals) * residuals).sum(0) / 2
        return loss, loss + l1 * np.abs(W) @ terms[L1] + l2 / 2 * W**2 @ terms[L2]

    unpenalised = squares.root.solve(0, np.arange(len(coefs))).T
    (floor, other), (_, own) = objectives(unpenalised), objectives(coefs)
    better = (other < own) & ((terms[LOWER] <= unpenalised) & (unpenalised <= terms[UPPER])).all(1)
    coefs[better] = unpenalised[better]
    found.outcomes[:, GAP] = np.maximum(np.where(better, other, own) - floor, 0)
    found.outcomes[:, CONVERGED] = found.outcomes[:, GAP] <= tol * problem.yy
