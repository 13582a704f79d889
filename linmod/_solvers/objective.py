"""A loss plus an elastic-net penalty, as a function of the parameters.

The parameters are an array of (features + 1) x outputs. Its last row is the intercept of the centred design, so
that columns with large means do not tie it to the coefficients.
"""

import copy
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from linmod._brief import freedom
from linmod._core.typing import Array
from linmod._design.design import Design
from linmod._solvers.descent import L1, L2, LOWER, SQUARES, UPPER
from linmod._solvers.losses import Evaluation, Loss
from linmod._solvers.penalty import Penalty

Strength = tuple[float, float]  # of the L1 and L2 terms


class Point(NamedTuple):
    theta: Array
    predictor: Array
    value: float  # half the deviance, plus the penalty
    rows: Evaluation


class Status(NamedTuple):
    n_iter: int
    converged: bool
    diverging: bool = False  # the objective has settled, but some unpenalised coefficients keep growing


class Result(NamedTuple):
    point: Point
    status: Status


class Limits(NamedTuple):
    """A solver stops when its step would gain less than tol² of the objective."""

    tol: float
    max_iter: int
    seed: int = 0  # for the stochastic solvers
    verbose: int = 0  # likewise
    watch: Callable[[Result], bool] | None = None  # hears of each iteration of L-BFGS, and may stop it


def mean_curvatures(weights: Array, curvatures: Array) -> Array:
    """One curvature for each row: for softmax, the mean over directions that sum to 0."""
    if (k := curvatures.shape[1]) == 1:
        return curvatures[:, 0]
    return weights * np.maximum(1 - np.einsum("nk,nk->n", curvatures, curvatures), 1e-15) / (k - 1)


def _column(row: int) -> Any:
    return property(lambda objective: objective.terms[row, :, None])


class Objective:
    def __init__(
        self, design: Design, y: Array, loss: Loss, penalty: Penalty, intercept: bool, offset: Array | None = None
    ) -> None:
        self.design, self.y, self.loss, self.intercept, self.offset = design, y, loss, intercept, offset
        self.weights = np.ones(len(y)) if design.weights is None else design.weights
        self.least, p, reach = loss.least(y, self.weights), len(design.squares), np.inf if intercept else 0.0
        self.unit_terms = np.empty((5, p + 1))
        self.unit_terms[:, :p] = penalty.terms(design.squares, design.variance)
        self.unit_terms[:, p] = design.total_weight, 0, 0, -reach, reach
        self.origin = np.zeros((p + 1, loss.outputs))
        if intercept:
            self.origin[-1] = loss.constant_fit(y, self.weights, offset)

    @cached_property
    def first_value(self) -> float:
        """That of the model with no features."""
        constant = self.origin[-1]
        if self.loss.name == "tweedie_identity":  # its loss is infinite at 0
            constant = self.loss.constant_fit(self.y, self.weights, self.offset)
        predictor = np.tile(constant, (len(self.y), 1))
        predictor += 0 if self.offset is None else self.offset[:, None]
        return self.loss.evaluate(self.y, self.weights, predictor).value - self.least

    def penalise(self, l1: float, l2: float) -> None:
        """It must come before anything else."""
        self.terms, self.strengths = self.unit_terms.copy(), (l1, l2)
        self.terms[L1] *= l1
        self.terms[L2] *= l2
        self.free, self.bounded, shrunk = freedom(self.terms)
        self.smooth = not self.bounded and not shrunk

    l1, l2, lower, upper = _column(L1), _column(L2), _column(LOWER), _column(UPPER)

    @property
    def has_unpenalised(self) -> bool:
        """Whether some parameter could go to infinity. The intercept can if y lacks a class, or is all 0."""
        if self.intercept and self.loss.classifies:
            lacking = not np.bincount(self.y.astype(np.intp), self.weights, max(self.loss.outputs, 2)).all()
        else:
            lacking = self.intercept and not (self.y * self.weights).any()
        return lacking or not (self.terms[L1, :-1] + self.terms[L2, :-1])[self.free[:-1]].all()

    def on(self, design: Design, columns: Array) -> Self:
        """The objective on a design that stands for some of the columns, with the others at 0."""
        self.first_value  # noqa: B018  (made once for all such copies)
        other, kept = copy.copy(self), np.append(columns, -1)
        other.design, other.unit_terms, other.origin = design, self.unit_terms.take(kept, 1), self.origin[kept]
        other.unit_terms[SQUARES, :-1] = design.squares
        other.penalise(*self.strengths)
        return other

    def under(self, loss: Loss) -> Self:
        """The objective with another loss that has the same link."""
        other = copy.copy(self)
        other.loss, other.least = loss, loss.least(self.y, self.weights)
        vars(other).pop("first_value", None)
        return other

    def holding(self, held: Array) -> Self:
        """The unpenalised objective with some parameters held as near 0 as their bounds allow."""
        other = copy.copy(self)
        other.unit_terms = terms = self.unit_terms.copy()
        terms[LOWER:, held] = np.clip(0, terms[LOWER, held], terms[UPPER, held])
        other.penalise(0, 0)
        return other

    def scale(self, value: float, tol: float) -> float:
        """What gains are measured against: the objective, unless a perfect fit takes that to 0."""
        return max(value, 0) + tol * (self.first_value if np.isfinite(self.first_value) else 0)

    def apply(self, theta: Array) -> Array:
        if not theta[0].any() and not theta[:-1].any():
            return np.tile(theta[-1], (len(self.y), 1))
        predictor = self.design.apply(theta[:-1])
        predictor += theta[-1]
        return predictor

    def correlate(self, rows: Array, theta: Array) -> Array:
        """The transpose of `apply`, plus the L2 term's gradient at `theta`."""
        total = np.multiply(self.l2, theta, order="C")
        self.design.correlate(rows, weighted=False, onto=total[:-1])
        total[-1] = np.einsum("nk->k", rows)
        return total

    def at(self, theta: Array, predictor: Array | None = None) -> Point:
        if predictor is None:
            predictor = self.apply(theta) if self.offset is None else self.apply(theta) + self.offset[:, None]
        rows = self.loss.evaluate(self.y, self.weights, predictor)
        return Point(theta, predictor, rows.value - self.least + self.penalty(theta), rows)

    def revalued(self, point: Point) -> Point:
        """After a change of the penalty."""
        return point._replace(value=point.rows.value - self.least + self.penalty(point.theta))

    def start(self, theta: Array | None = None) -> Point:
        """A point within the bounds, near `theta` unless that is worse than the constant fit."""
        given = theta is not None
        theta = self.origin if theta is None else theta * self.free[:, None]
        if self.smooth and self.loss.outputs > 1:  # adding the same to all classes can only raise the penalty
            theta = theta - theta.mean(1, keepdims=True)
        point = self.at(np.clip(theta, self.lower, self.upper))
        if given and not point.value <= self.first_value:
            plain = self.start()
            return point if point.value <= plain.value else plain
        if not np.isfinite(point.value):
            raise ValueError("The loss is infinite at the start. Fit an intercept, or loosen the bounds.")
        return point

    def penalty(self, theta: Array) -> float:
        ridge = np.einsum("p,p", self.terms[L2], np.einsum("pk,pk->p", theta, theta)) / 2
        return float(ridge if self.smooth else ridge + np.einsum("p,pk->", self.terms[L1], np.abs(theta)))

    def gradient(self, point: Point) -> Array:
        """That of all but the L1 term, and 0 for the parameters that cannot move."""
        gradient = self.correlate(point.rows.slopes, point.theta)
        gradient[~self.free] = 0
        return gradient

    def mean_curvatures(self, point: Point) -> Array:
        return mean_curvatures(self.weights, point.rows.curvatures)

    def diagonal(self, curvatures: Array) -> Array:
        """The Hessian's diagonal under these row weights, as a column; 1 where a parameter cannot move."""
        diagonal = np.append(self.design.squares_under(curvatures), curvatures.sum()) + self.terms[L2]
        return np.where(self.free & (diagonal > 0), diagonal, 1)[:, None]
