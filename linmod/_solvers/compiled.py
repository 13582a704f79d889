"""Objectives of one output whose Newton steps all run in the kernel, with no Python between them."""

from typing import Any

import numpy as np

from linmod import _backend
from linmod._core.typing import Array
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
