"""Huber regression with a concomitant scale, on the Newton core."""

import numpy as np

from linmod._core.typing import Array
from linmod._design.design import Design
from linmod._solvers.glm import Fitter
from linmod._solvers.losses import Loss
from linmod._solvers.objective import Limits, Objective, Result, Status
from linmod._solvers.penalty import Penalty


def solve_huber(
    design: Design, y: Array, epsilon: float, alpha: float, intercept: bool, limits: Limits, theta: Array | None
) -> tuple[Result, float]:
    """Return the result and its scale. y comes less its median.

    The loss has kinks where the scale is 0, as it is when many rows fit exactly, and Newton's method can stall on
    them. So the scale has a floor, which is lowered for as long as the fit rests on it.
    """
    sizes = np.abs(y if design.weights is None else y[design.weights > 0])
    spread, n_iter = float(np.median(sizes[:: len(sizes) // 1000 + 1]) or sizes.max() or 1), 0
    for floor in spread * 10.0 ** -np.arange(2, 11, 2):
        objective = Objective(design, y, Loss("huber", epsilon, least_scale=floor), Penalty(), intercept)
        fitter = Fitter(objective, "auto", limits)
        if theta is not None:
            fitter.start_at(theta)
        point, status = fitter.fit(0, alpha)
        if (
            theta is not None
            and not n_iter
            and (start := objective.start(theta)).value - point.value <= limits.tol**2 * point.value
        ):
            point, status = start, Status(0, True)  # a warm start that meets tol stays as it is
        theta, n_iter, scale = point.theta, n_iter + status.n_iter, point.rows.scale
        if scale > floor:
            break
    return Result(point, status._replace(n_iter=min(n_iter, limits.max_iter))), scale
