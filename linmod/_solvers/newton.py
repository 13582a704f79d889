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


def minimise(objective: Objective, step: Step, point: Point, limits: Limits) -> Result:
    gain, settled = np.inf, 0
    for n_iter in range(1, limits.max_iter + 1):
        checkpoint()
        gradient = objective.gradient(point)
        direction = step(objective, point, gradient, gain)
        slope = inner(gradient, direction)
        if not objective.smooth:
            slope += float(
                np.einsum("p,pk->", objective.l1[:, 0], np.abs(point.theta + direction) - np.abs(point.theta))
            )
        last_gain, gain = gain, -slope / 2 / (objective.scale(point.value, limits.tol) or 1)
        change = objective.apply(direction)
        found = _line_search(objective, point, direction, change, slope) if slope < 0 else None
        if found is None:  # nothing is left to gain, or rounding hides it
            converged = gain <= limits.tol**2 or -slope <= 1e-11 * point.rows.size
            return Result(
                point, Status(n_iter, converged, _is_long(objective, change, limits) and objective.has_unpenalised)
            )
        point = found
        # What an inexact step leaves is about its gain times the rate at which gains are falling.
        small = gain <= limits.tol**2 and (
            settled or gain * gain <= 10 * limits.tol**3 * last_gain or gain <= limits.tol**3
        )
        if small or -slope <= 1e-20 * point.rows.size:
            if not _is_long(objective, change, limits):
                return Result(point, Status(n_iter, True))
            settled += 1
            if settled > 2 and objective.has_unpenalised:
                return Result(point, Status(n_iter, True, diverging=True))
    return Result(point, Status(limits.max_iter, settled > 0))


def _is_long(objective: Objective, change: Array, limits: Limits) -> bool:
    """In the tail of a logistic or log link, a few rows can still be moving far while they hardly count."""
    if objective.loss.is_identity:
        return False
    change = change if objective.design.weights is None else change * (objective.weights > 0)[:, None]
    return bool(max(change.max(), -change.min()) > max(10 * limits.tol**0.5, 0.1))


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
