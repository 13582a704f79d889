"""Newton's method on rows that are elsewhere. One pass gives a point's value, gradient and Hessian together."""

import operator
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from linmod._core.base import Data
from linmod._core.inputs import check_finite
from linmod._core.sources import Source
from linmod._core.typing import Array
from linmod._design.design import Design
from linmod._design.moments import bordered_gram
from linmod._newton import Delegate
from linmod._solvers.losses import Evaluation, Loss, best_dispersion, dispersion_slope
from linmod._solvers.newton import descent_slope, inner
from linmod._solvers.objective import Limits, Objective, Point, Result, Status, mean_curvatures
from linmod._solvers.steps import CholeskyStep, GramDescentStep, diagonal_inverse, hessian_from, truncated_newton

Reader = Callable[[Data], tuple[Array, Array | None, Array | None]]  # a batch's targets, weights and offset


class Sums(NamedTuple):
    """Over rows, at one point."""

    value: float  # half the deviance
    size: float
    gradient: Array
    hessian: Array  # or only its diagonal
    spreads: Array  # for Huber's loss: the weighted squares of the scaled residuals, and the outliers' share of those
    move: float  # the largest of a row's predictor along the step that led here

    @staticmethod
    def merge(first: "Sums | None", second: "Sums", rows: int) -> "Sums":
        if first is None:
            return second
        totals: Any = map(operator.add, first, second)
        return Sums(*totals)._replace(move=max(first.move, second.move))


def add(first: Array | None, second: Array, rows: int) -> Array:
    return second if first is None else first + second


class Reading(NamedTuple):
    """What a worker needs to see a batch as the objective does."""

    reader: Reader
    centre: Array
    far: Array  # the columns whose centre is so large for their spread that it must be taken from sparse X itself

    def at(self, theta: Array, loss: Loss, data: Data) -> tuple[Design, Array, Array, Array, Evaluation]:
        y, weights, offset = self.reader(data)
        design, weights = Design.about(data.X, self.centre, self.far), np.ones(len(y)) if weights is None else weights
        predictor = design.apply(theta[:-1]) + theta[-1]
        if not np.isfinite(predictor).all():
            check_finite(data.X.source, "X")
        predictor += 0 if offset is None else offset[:, None]
        return design, y, weights, predictor, loss.evaluate(y, weights, predictor)

    def sums(self, theta: Array, step: Array | None, loss: Loss, whole: bool, data: Data) -> Sums:
        design, y, weights, _, rows = self.at(theta, loss, data)
        if whole:
            hessian = hessian_from(partial(bordered_gram, design.X), weights, rows.curvatures, len(theta))
        else:
            curvatures = mean_curvatures(weights, rows.curvatures)
            hessian = np.append(design.squares_under(curvatures), curvatures.sum())
        spreads, move = np.zeros(2), 0.0
        if loss.name == "huber":
            squares = np.divide(rows.slopes[:, 0] ** 2, weights, out=np.zeros(len(y)), where=weights > 0)
            spreads[:] = squares.sum(), squares[squares >= (1 - 1e-12) * loss.parameter**2 * weights].sum()
        if step is not None and not loss.is_identity:
            move = float(np.abs(design.apply(step[:-1]) + step[-1]).max(initial=0, where=weights[:, None] > 0))
        return Sums(
            rows.value - loss.least(y, weights), rows.size, _correlate(design, rows.slopes), hessian, spreads, move
        )

    def product(self, theta: Array, V: Array, loss: Loss, data: Data) -> Array:
        design, _, weights, _, rows = self.at(theta, loss, data)
        return _correlate(design, loss.bend(weights, rows.curvatures, design.apply(V[:-1]) + V[-1]))

    def dispersion_sums(self, theta: Array, logs: Array, data: Data) -> Array:
        """The likelihood's slopes at these log dispersions; then the sums that give a moment estimate."""
        _, y, weights, predictor, _ = self.at(theta, Loss("poisson"), data)
        y, weights, means = y[weights > 0], weights[weights > 0], np.exp(predictor[weights > 0, 0])
        slopes = list(map(dispersion_slope(y, weights, means), logs))
        return np.array([*slopes, inner(weights, (y - means) ** 2 - y), inner(weights, means**2)])


def _correlate(design: Design, rows: Array) -> Array:
    return np.vstack([design.correlate(rows, weighted=False), rows.sum(0)])


class _State(NamedTuple):
    point: Point  # with no rows
    scale: float
    sums: Sums


class RemoteSearch:
    """`objective` is on a few rows that have the whole's means and variances. It supplies the penalty and the start.

    Huber's `scale` is one more parameter, and each step also moves it towards its best value for the last residuals.
    """

    def __init__(self, source: Source, reader: Reader, objective: Objective, whole: bool, scale: float = 0.0) -> None:
        design = objective.design
        self.source, self.objective, self.whole, self.scale, self.floor = source, objective, whole, scale, 1e-10 * scale
        self.reading = Reading(reader, design.centre, np.flatnonzero(design.centre**2 > 100 * design.variance))

    def minimise(self, theta: Array | None, limits: Limits) -> Result:
        objective, origin = self.objective, np.clip(self.objective.origin, self.objective.lower, self.objective.upper)
        start = origin if theta is None else np.clip(theta * objective.free[:, None], objective.lower, objective.upper)
        self.kept = self._at(start, self.scale, None)
        if theta is not None and not np.isfinite(self.kept.point.value):
            self.kept = self._at(origin, self.scale, None)
        if not np.isfinite(self.kept.point.value):
            raise ValueError("The loss is infinite at the start. With the identity link, fit an intercept.")
        # It does not count as smooth, since refining a step along its line would take as many passes as new steps.
        status = Status(*Delegate(self, False, self.kept.sums.value).minimise(limits.tol, limits.max_iter))
        self.scale = self.kept.scale
        return Result(self.kept.point, status)

    def _loss(self, scale: float) -> Loss:
        return self.objective.loss._replace(least_scale=scale, most_scale=scale) if scale else self.objective.loss

    def _at(self, theta: Array, scale: float, step: Array | None) -> _State:
        sums = self.source.reduce(partial(self.reading.sums, theta, step, self._loss(scale), self.whole), Sums.merge)
        none = np.empty((0, theta.shape[1]))
        rows = Evaluation(sums.value, sums.size, none, none, scale)
        return _State(Point(theta, none, sums.value + self.objective.penalty(theta), rows), scale, sums)

    def propose(self, last_gain: float) -> tuple[float, float, float]:
        objective, (point, scale, sums), self.start = self.objective, self.kept, self.kept
        gradient = (sums.gradient + objective.l2 * point.theta) * objective.free[:, None]
        if self.whole:
            step = CholeskyStep() if objective.smooth else GramDescentStep()
            self.direction = step.minimiser_for(objective, sums.hessian)(point, gradient, 0.0)
        else:
            diagonal = np.where(objective.free & (sums.hessian > 0), sums.hessian + objective.l2[:, 0], 1)[:, None]
            # Each product is a pass, and so is each step, so a few accurate steps are best.
            self.direction = truncated_newton(
                self._product, gradient, diagonal_inverse(objective, diagonal), min(last_gain, 1e-4)
            )
        slope, self.rescale, self.move = descent_slope(objective, point.theta, gradient, self.direction), 0.0, 0.0
        if scale:
            (squares, outer), total = sums.spreads, objective.design.total_weight
            best = scale * (np.sqrt(max(squares - outer, 0) / (total - outer)) if outer < total else 2)
            self.rescale = np.clip(best, max(scale / 100, self.floor), 10 * scale) - scale
            slope += (total - squares) / 2 * self.rescale
        return point.value, sums.size, slope

    def _product(self, V: Array) -> Array:
        function = partial(self.reading.product, self.start.point.theta, V, self._loss(self.start.scale))
        return self.source.reduce(function, add) + self.objective.l2 * V

    def attempt(self, length: float) -> float:
        theta = np.clip(self.start.point.theta + length * self.direction, self.objective.lower, self.objective.upper)
        self.trial = self._at(theta, self.start.scale + length * self.rescale, self.direction)
        self.move = self.trial.sums.move
        return self.trial.point.value

    def keep(self) -> None:
        self.kept = self.trial

    def largest_move(self) -> float:
        return self.move

    def can_diverge(self) -> bool:
        return self.objective.has_unpenalised

    def best_dispersion(self, point: Point) -> float:
        """The slope is smooth, so one pass gives it on a whole interval, as a Chebyshev series."""

        def sums(logs: Array) -> Array:
            return self.source.reduce(partial(self.reading.dispersion_sums, point.theta, logs), add)

        @cache
        def series(interval: int) -> Any:
            return np.polynomial.Chebyshev.interpolate(
                lambda logs: sums(logs)[:-2], 15, guess + 3 * interval + np.array([-1.5, 1.5])
            )

        excess, squares = (dispersion, 1) if (dispersion := self.objective.loss.parameter) else sums(np.empty(0))
        guess, mean = (
            np.log(max(excess / squares, 1e-300)),
            float(np.average(self.objective.y, weights=self.objective.weights)),
        )
        return best_dispersion(excess / squares, lambda log: series(round((log - guess) / 3))(log), 10 * mean)
