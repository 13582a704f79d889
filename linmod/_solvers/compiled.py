"""Objectives of one output whose Newton steps all run in the kernel, with no Python between them."""

import copy
from typing import Any

import numpy as np

from linmod import _backend
from linmod._core.typing import Array
from linmod._design.design import Design
from linmod._matrix import Matrix
from linmod._solvers.descent import FREE_WORK, Stopping
from linmod._solvers.losses import Evaluation
from linmod._solvers.objective import Limits, Objective, Point, Result, Status, Strength
from linmod._solvers.steps import sweeper_for


def suits(objective: Objective) -> bool:
    return objective.loss.outputs == 1 and objective.loss.name != "tweedie_identity"  # which needs care at its start


def is_small(objective: Objective) -> bool:
    n, p = objective.design.X.shape
    return suits(objective) and p <= 200 and (n + 8) * (p + 16) <= 150_000


def on_hessian(objective: Objective) -> Any:
    """The kernel for a small objective. It serves while the penalty stays smooth, or stays not."""
    if objective.smooth:
        return _backend.glm.OnHessian(objective)
    terms = objective.unit_terms.copy()
    hessian, stopping = np.empty((size := terms.shape[1], size)), Stopping(0, 1000, None, FREE_WORK + size**3 / 4)
    solver = _backend.cd.Solver(Matrix(hessian), terms, 1, stopping, factor=_backend.cd.Factor())
    return _backend.glm.OnHessian(objective, solver, hessian, terms)


def takes_products(objective: Objective) -> bool:
    """Whether X is small, and so wide that a Hessian would cost more than conjugate gradients."""
    n, p = objective.design.X.shape
    return (
        suits(objective)
        and objective.smooth
        and n * p <= 2**20
        and p > max(300, n / 2)
        and 10 * objective.design.X.size >= 0.5 * n * p
    )


def on_products(objective: Objective) -> Any:
    X, objective = objective.design.X, copy.copy(objective)
    if X.sparse or X.by_column:
        objective.design.copy_rows(slice(None), rows := np.empty(X.shape))
        objective.design = Design(Matrix(rows, by_column=False), None, False)
    return _backend.glm.OnProducts(objective)


def on_columns(objective: Objective) -> Any:
    """The kernel for an objective whose design is stored by column."""
    return _backend.glm.OnColumns(objective, sweeper_for(objective))


def follow(
    kernel: Any, theta: Array | None, strengths: list[Strength], limits: Limits, places: Array | None = None
) -> list[Result]:
    """The minimum under each penalty. With `places`, the kernel has only those rows of `theta`."""
    start = None if theta is None else np.ascontiguousarray(theta if places is None else theta[places])
    thetas, rows, figures = kernel.follow(start, strengths, limits.tol, limits.max_iter)
    if theta is not None and places is not None:
        own, thetas = thetas, np.zeros((len(thetas), len(theta), 1))
        thetas[:, places] = own
    return [
        Result(Point(theta, predictor, value, Evaluation(loss, size, slopes, curvatures, scale)), Status(*status))
        for theta, predictor, slopes, curvatures, (value, loss, size, scale, status) in zip(
            thetas, rows[0], rows[1], rows[2], figures, strict=True
        )
    ]
