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

    Huge outliers would hide the other rows' loss in rounding. So y is clipped, which changes nothing for as long as
    the clipped rows stay outliers on the same side.
    """
    sizes = np.abs(y if design.weights is None else y[design.weights > 0])
    bound = spread = float(np.median(sizes[:: len(sizes) // 1000 + 1]) or sizes.min(initial=np.inf, where=sizes > 0))
    if spread == np.inf:
        bound = spread = 1.0
    while True:
        bound *= 1e4
        far = np.flatnonzero(np.abs(y) > bound) if sizes.max() > bound else np.arange(0)
        clipped = np.clip(y, -bound, bound) if len(far) else y
        result = _with_falling_floor(design, clipped, epsilon, alpha, intercept, limits, theta, spread)
        point = result.point
        margins = (clipped[far] - point.predictor[far, 0]) * np.sign(y[far])
        if (
            (margins > 1.01 * epsilon * point.rows.scale) | (design.weights is not None and design.weights[far] == 0)
        ).all():
            return result, point.rows.scale
        spread = max(spread, point.rows.scale)


def _with_falling_floor(
    design: Design,
    y: Array,
    epsilon: float,
    alpha: float,
    intercept: bool,
    limits: Limits,
    theta: Array | None,
    spread: float,
) -> Result:
    """The loss has kinks where the scale is 0, as it is when many rows fit exactly, and Newton's method can stall on
    them. So the scale has a floor, which is lowered for as long as the fit rests on it."""
    n_iter, warm = 0, theta is not None
    for floor in spread * 10.0 ** -np.arange(2, 11, 2):
        objective = Objective(design, y, Loss("huber", epsilon, least_scale=floor), Penalty(), intercept)
        fitter = Fitter(objective, "auto", limits)
        if theta is not None:
            fitter.start_at(theta)
        point, status = fitter.fit(0, alpha)
        if warm and (start := objective.start(theta)).value - point.value <= limits.tol**2 * point.value:
            point, status = start, Status(0, True)  # a start that meets tol stays as it is
        theta, n_iter, warm = point.theta, n_iter + status.n_iter, False
        if point.rows.scale > floor:
            break
    return Result(point, status._replace(n_iter=min(n_iter, limits.max_iter)))
