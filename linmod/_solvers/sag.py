"""Stochastic average gradient methods, for least squares and logistic regression."""

import numpy as np

from linmod import _backend
from linmod._core.progress import progress
from linmod._core.threads import checkpoint
from linmod._design.passes import by_row
from linmod._solvers.descent import L1, L2, LOWER, SQUARES, UPPER
from linmod._solvers.objective import Limits, Objective, Point, Result, Status


def average_gradient(objective: Objective, point: Point, limits: Limits, unbiased: bool) -> Result:
    """SAGA if `unbiased`, else SAG. It stops when an epoch changes the scaled parameters by under tol of the largest.

    Each column's step is scaled by the size of its entries, so that units do not matter.
    """
    X, terms, loss, n = by_row(objective.design.X), objective.terms, objective.loss, len(objective.y)
    shift = X.shift if X.sparse and X.shift is not None else np.zeros(X.shape[1])  # the kernel does not centre these
    counts = np.append(
        np.bincount(X.source.indices[: X.size], minlength=X.shape[1]) if X.sparse else np.full(X.shape[1], n), n
    )
    total = objective.design.total_weight
    squares = terms[SQUARES] + np.append(total * shift**2, 0)
    metric = np.divide(total * counts / n, squares, out=np.zeros_like(squares), where=objective.free)
    if n <= X.shape[1] and not terms[L1 : L2 + 1].any() and metric[:-1].any():
        metric[:-1] = (
            metric[:-1][metric[:-1] > 0].min() * objective.free[:-1]
        )  # equal steps find the solution of least norm
    bound = {"squared": 1, "logistic": 0.25, "softmax": 0.5}[loss.name]  # on a row's curvature
    stiffness = bound * (objective.weights * (_backend.sag.row_norms(X, metric) + metric[-1])).max()
    steps, shares = metric / ((stiffness or 1) * (2 if unbiased else 1)), 1 / np.maximum(counts, 1)
    table = np.array(
        [steps, shares, steps * shares * terms[L1], 1 / (1 + steps * shares * terms[L2]), terms[LOWER], terms[UPPER]]
    )
    theta, memory = point.theta.T.copy(), point.rows.slopes.copy()
    theta[:, -1] -= theta[:, :-1] @ shift
    totals = objective.correlate(memory, np.zeros_like(point.theta)).T.copy()
    totals[:, :-1] += totals[:, -1:] * shift
    seed, scale, converged, n_iter = limits.seed, np.sqrt(squares), False, 0
    with progress(limits.max_iter, "epoch", limits.verbose) as advance:
        while n_iter < limits.max_iter and not converged:
            checkpoint()  # a short epoch never reaches one in the kernel
            before, n_iter = theta.copy(), n_iter + 1
            seed = _backend.sag.epoch(
                X, objective.y, objective.weights, loss.classifies, unbiased, table, theta, totals, memory, seed
            )
            converged = bool(np.abs((theta - before) * scale).max() <= limits.tol * np.abs(theta * scale).max())
            advance(1)
    theta[:, -1] += theta[:, :-1] @ shift
    return Result(objective.at(theta.T.copy()), Status(n_iter, converged))
