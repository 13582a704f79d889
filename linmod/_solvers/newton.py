"""Newton's method on an objective. A step rule proposes a direction, and the line search uses cached predictors."""

from typing import Protocol

import numpy as np

from linmod._core.typing import Array
from linmod._newton import Delegate
from linmod._solvers.objective import Limits, Objective, Point, Result, Status, Strength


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
    search = _Search(objective, step, point)
    status = Status(*Delegate(search, objective.smooth, objective.first_value).minimise(limits.tol, limits.max_iter))
    return Result(search.point, status)


def minimise_each(
    objective: Objective, step: Step, point: Point, strengths: list[Strength], limits: Limits
) -> list[Result]:
    """Under each penalty in turn."""
    results = []
    for strength in strengths:
        objective.penalise(*strength)
        results.append(minimise(objective, step, objective.revalued(point), limits))
        point = results[-1].point
    return results


class _Search:
    """The vectors behind the numbers that `_newton.Search` works with."""

    def __init__(self, objective: Objective, step: Step, point: Point) -> None:
        self.objective, self.step = objective, step
        self.point = self.start = self.trial = point  # the best so far, the line's start, and the last attempt

    def propose(self, last_gain: float) -> tuple[float, float, float]:
        objective, self.start = self.objective, self.point
        gradient = objective.gradient(self.start)
        self.direction = self.step(objective, self.start, gradient, last_gain)
        self.change = objective.apply(self.direction)
        slope = descent_slope(objective, self.start.theta, gradient, self.direction)
        return self.start.value, self.start.rows.size, slope

    def attempt(self, length: float) -> float:
        objective, start = self.objective, self.start
        theta = start.theta + length * self.direction
        predictor = start.predictor + (self.change if length == 1 else length * self.change)
        self.trial = objective.at(
            np.clip(theta, objective.lower, objective.upper) if objective.bounded else theta, predictor
        )
        return self.trial.value

    def keep(self) -> None:
        self.point = self.trial

    def kept_slope(self) -> float:
        ridge = np.einsum("p,pk,pk", self.objective.l2[:, 0], self.point.theta, self.direction)
        return inner(self.point.rows.slopes, self.change) + float(ridge)

    def largest_move(self) -> float:
        objective, change = self.objective, self.change
        if objective.loss.is_identity:
            return 0.0
        change = change if objective.design.weights is None else change * (objective.weights > 0)[:, None]
        return float(max(change.max(), -change.min()))

    def can_diverge(self) -> bool:
        return self.objective.has_unpenalised
