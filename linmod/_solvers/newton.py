"""The damped Newton method. A step rule proposes a direction, and the line search works on cached predictors."""

from typing import Protocol

import numpy as np

from linmod._core.threads import checkpoint
from linmod._core.typing import Array
from linmod._solvers.objective import Limits, Objective, Point, Result, Status


class Step(Protocol):
    def __call__(self, objective: Objective, point: Point, gradient: Array, last_gain: float) -> Array:
        """The direction to the minimum of a quadratic model. `last_gain` is relative; it is small near the end."""


def inner(A: Array, B: Array) -> float:
    return float(np.einsum("i,i", A.ravel(), B.ravel()))


def descent_slope(objective: Objective, theta: Array, gradient: Array, direction: Array) -> float:
    """The change of the objective's linear model over a full step. Minus half of it is the step's gain."""
    if objective.smooth:
        return inner(gradient, direction)
    return inner(gradient, direction) + float(
        np.einsum("p,pk->", objective.l1[:, 0], np.abs(theta + direction) - np.abs(theta))
    )


def minimise(objective: Objective, step: Step, point: Point, limits: Limits) -> Result:
    """Stop when a step's gain is small, and so is what it leaves of the gain and of the rows' movement.

    What a step leaves is estimated as its own size times the rate at which the sizes are falling.
    """
    tol, gain, move, settled = limits.tol, np.inf, np.inf, 0
    for n_iter in range(1, limits.max_iter + 1):
        checkpoint()
        gradient = objective.gradient(point)
        direction = step(objective, point, gradient, gain)
        slope, change = descent_slope(objective, point.theta, gradient, direction), objective.apply(direction)
        last_gain, gain = gain, -slope / 2 / (objective.scale(point.value, tol) or 1)
        last_move, move = move, _largest_move(objective, change)
        # In the tail of a logistic or log link, a few rows can keep moving far while they hardly count.
        in_tail = move > max(10 * tol**0.5, 0.1)
        found = _line_search(objective, point, direction, change, slope) if slope < 0 else None
        if found is None:  # nothing is left to gain, or rounding hides it
            converged = gain <= tol**2 or -slope <= 1e-11 * point.rows.size
            return Result(point, Status(n_iter, converged, in_tail and objective.has_unpenalised))
        point = found
        if gain > tol**2 and -slope > 1e-20 * point.rows.size:
            continue
        settled += 1
        polished = gain * gain <= 10 * tol**3 * last_gain and move * move <= max((100 * tol) ** 3, 1e-12) * min(
            last_move, 1
        )
        if not in_tail and (polished or settled > 3):
            return Result(point, Status(n_iter, True))
        if settled > 3 and objective.has_unpenalised:
            return Result(point, Status(n_iter, True, diverging=True))
    return Result(point, Status(limits.max_iter, settled > 0))


def _largest_move(objective: Objective, change: Array) -> float:
    """Of a row's linear predictor; or 0 for the identity link, where that has units."""
    if objective.loss.is_identity:
        return 0.0
    change = change if objective.design.weights is None else change * (objective.weights > 0)[:, None]
    return float(max(change.max(), -change.min()))


def _line_search(objective: Objective, point: Point, direction: Array, change: Array, slope: float) -> Point | None:
    """Backtrack until Armijo's condition holds. If the objective is smooth, then follow its slope's secant."""

    def trial(length: float) -> Point:
        if length == 1:
            theta, predictor = point.theta + direction, point.predictor + change
        else:
            theta, predictor = point.theta + length * direction, point.predictor + length * change
        return objective.at(np.clip(theta, objective.lower, objective.upper) if objective.bounded else theta, predictor)

    length, rounding = 1.0, 1e-14 * (point.rows.size + abs(point.value))
    while not (found := trial(length)).value <= point.value + 1e-4 * length * slope + rounding:
        length *= 0.5 if length > 0.1 else 0.1
        if -length * slope < rounding:
            return None
    last_length, last_slope = 0.0, slope
    for _ in range(3 if objective.smooth and -slope > 1e-4 * point.value else 0):
        new_slope = inner(found.rows.slopes, change) + float(
            np.einsum("p,pk,pk", objective.l2[:, 0], found.theta, direction)
        )
        if abs(new_slope) < -0.08 * slope or (new_slope - last_slope) * (length - last_length) <= 0:
            break
        secant = length - new_slope * (length - last_length) / (new_slope - last_slope)
        last_length, last_slope, length = length, new_slope, min(max(secant, length / 4), 4 * length)
        if not (further := trial(length)).value < found.value:
            break
        found = further
    return found
