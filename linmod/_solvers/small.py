"""Objectives so small that Python between Newton's steps would cost more than the steps."""

import numpy as np

from linmod import _backend
from linmod._core.typing import Array
from linmod._matrix import Matrix
from linmod._solvers.descent import FREE_WORK, Stopping
from linmod._solvers.losses import Evaluation
from linmod._solvers.objective import Limits, Objective, Point, Result, Status, Strength


def suits(objective: Objective) -> bool:
    (n, p), loss = objective.design.X.shape, objective.loss
    return loss.outputs == 1 and loss.name != "tweedie_identity" and p <= 200 and (n + 8) * (p + 16) <= 150_000


class Model:
    """The kernel for an objective. It keeps its copy of the columns from one penalty to the next."""

    def __init__(self, objective: Objective) -> None:
        self.objective, self.smooth = objective, objective.smooth
        if self.smooth:
            self.kernel = _backend.small_glm.Model(objective)
            return
        terms = objective.unit_terms.copy()
        hessian, stopping = np.empty((size := terms.shape[1], size)), Stopping(0, 1000, None, FREE_WORK + size**3 / 4)
        solver = _backend.cd.Solver(Matrix(hessian), terms, 1, stopping, factor=_backend.cd.Factor())
        self.kernel = _backend.small_glm.Model(objective, solver, hessian, terms)

    def follow(self, theta: Array | None, strengths: list[Strength], limits: Limits) -> list[Result]:
        """The minimum under each pair of L1 and L2 strengths."""
        start = None if theta is None else np.ascontiguousarray(theta)
        table, figures = self.kernel.follow(start, strengths, limits.tol, limits.max_iter)
        n = len(self.objective.y)
        return [
            Result(
                Point(
                    row[: -3 * n],
                    row[-3 * n : -2 * n],
                    value,
                    Evaluation(loss, size, row[-2 * n : -n], row[-n:], scale),
                ),
                Status(*status),
            )
            for row, (value, loss, size, scale, status) in zip(table, figures, strict=True)
        ]
