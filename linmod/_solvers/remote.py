"""Newton's method on rows that are elsewhere. One pass gives a point's value, gradient and Hessian together."""

import operator
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from linmod._brief import surely_finite
from linmod._core.base import Data
from linmod._core.inputs import as_matrix, check_finite
from linmod._core.sources import Source
from linmod._core.typing import Array
from linmod._design.design import Design
from linmod._design.moments import Moments, bordered_gram, moments_of
from linmod._matrix import Matrix
from linmod._newton import Delegate
from linmod._solvers.glm import Fitter
from linmod._solvers.losses import Evaluation, Loss, best_dispersion, dispersion_slope
from linmod._solvers.newton import descent_slope, inner
from linmod._solvers.objective import Limits, Objective, Point, Result, Status, mean_curvatures
from linmod._solvers.penalty import Penalty
from linmod._solvers.steps import CholeskyStep, GramDescentStep, diagonal_inverse, hessian_from, truncated_newton

Reader = Callable[[Data], tuple[Array, Array | None, Array | None]]  # a batch's targets, weights and offset


class Sums(NamedTuple):
    """Over rows, at one point."""

    value: float  # half the deviance
    size: float
    gradient: Array
    hessian: Array  # or only its diagonal
    spreads: Array  # for Huber's loss: the weighted squares of the scaled residuals, and the outliers' share of those
    plain: float  # the value of the constant fit, where a start is judged against it
    move: float  # the largest of a row's predictor along the step that led here

    @staticmethod
    def merge(first: "Sums", second: "Sums", rows: int) -> "Sums":
        totals: Any = map(operator.add, first, second)
        return Sums(*totals)._replace(move=max(first.move, second.move))


def add(first: Array, second: Array, rows: int) -> Array:
    return first + second


class Reading(NamedTuple):
    """What a worker needs to see a batch as the objective does."""

    reader: Reader
    centre: Array
    far: Array  # the columns whose centre is so large for their spread that it must be taken from sparse X itself

    def view(self, data: Data) -> tuple[Design, Array, Array, Array | float]:
        """The design, targets, weights and offset."""
        y, weights, offset = self.reader(data)
        weights = np.ones(len(y)) if weights is None else weights
        return Design.about(data.X, self.centre, self.far), y, weights, 0.0 if offset is None else offset[:, None]

    def sums(self, theta: Array, step: Array | None, constant: Array, loss: Loss, whole: bool, data: Data) -> Sums:
        (design, y, weights, offset), k = self.view(data), theta.shape[1]
        products = _apply(design, theta if step is None or loss.is_identity else np.hstack([theta, step]), data)
        rows, least = loss.evaluate(y, weights, products[:, :k] + offset), loss.least(y, weights)
        if whole:
            hessian = hessian_from(partial(bordered_gram, design.X), weights, rows.curvatures, len(theta))
        else:
            curvatures = mean_curvatures(weights, rows.curvatures)
            hessian = np.append(design.squares_under(curvatures), curvatures.sum())
        spreads, plain = np.zeros(2), 0.0
        if loss.name == "huber":
            squares = np.divide(rows.slopes[:, 0] ** 2, weights, out=np.zeros(len(y)), where=weights > 0)
            spreads[:] = squares.sum(), squares[squares >= (1 - 1e-12) * loss.parameter**2 * weights].sum()
        if step is None:
            plain = loss.evaluate(y, weights, np.full_like(products, constant) + offset).value - least
        move = float(np.abs(products[:, k:] if weights.all() else products[weights > 0, k:]).max(initial=0))
        return Sums(rows.value - least, rows.size, _correlate(design, rows.slopes), hessian, spreads, plain, move)

    def product(self, theta: Array, V: Array, loss: Loss, data: Data) -> Array:
        design, y, weights, offset = self.view(data)
        predictor, change = np.hsplit(_apply(design, np.hstack([theta, V]), data), 2)
        return _correlate(
            design, loss.bend(weights, loss.evaluate(y, weights, predictor + offset).curvatures, change.copy())
        )

    def dispersion_sums(self, theta: Array, logs: Array, data: Data) -> Array:
        """The likelihood's slopes at these log dispersions; then the sums that give a moment estimate."""
        design, y, weights, offset = self.view(data)
        predictor = _apply(design, theta, data) + offset
        y, weights, means = y[weights > 0], weights[weights > 0], np.exp(predictor[weights > 0, 0])
        slopes = list(map(dispersion_slope(y, weights, means), logs))
        return np.array([*slopes, inner(weights, (y - means) ** 2 - y), inner(weights, means**2)])


def local_model(X: Matrix, y: Array, weights: Array | None, offset: Array | None, loss: Loss) -> Moments | None:
    """The loss as a weighted least-squares problem, about a rough fit to a sample of this batch alone.

    Merged over the batches and solved, it is a start that saves most of the passes.
    """
    (n, p), weights = X.shape, np.ones(len(y)) if weights is None else weights
    rows = slice(None, None, stride := n // (40 * p + 2000) + 1)
    X, y, weights = as_matrix(X.source[rows])[0], y[rows].copy(), stride * weights[rows]
    if np.count_nonzero(weights) < 10 * p or loss.name == "tweedie_identity":
        return None
    design, offset = Design(X, weights, True), np.zeros(len(y)) if offset is None else offset[rows].copy()
    objective = Objective(design, y, loss, Penalty(standardize=True), True, offset)
    point = Fitter(objective, "auto", Limits(0.03, 10)).fit(0, 0.1 * weights.mean()).point
    slopes, curvatures = point.rows.slopes[:, 0], np.maximum(point.rows.curvatures[:, 0], 1e-10 * weights)
    response = point.predictor[:, 0] - offset - np.divide(slopes, curvatures, out=np.zeros(len(y)), where=weights > 0)
    return moments_of(X, response[:, None], curvatures)


def start_from(model: Moments, objective: Objective) -> Array:
    """The penalised minimum of the merged `local_model`."""
    along = np.append(model.x_mean - objective.design.centre, 1)
    hessian, gradient = model.weight * along[:, None] * along, -model.weight * model.y_mean * along[:, None]
    hessian[:-1, :-1] += model.xx
    gradient[:-1] -= model.yx.T
    origin = Point(np.zeros_like(gradient), np.empty(0), model.yy[0] / 2, None)  # type: ignore[arg-type]
    return _step_for(objective, hessian)(origin, gradient * objective.free[:, None], 0.0)


def _step_for(objective: Objective, hessian: Array) -> Callable[[Point, Array, float], Array]:
    return (CholeskyStep() if objective.smooth else GramDescentStep()).minimiser_for(objective, hessian)


def _apply(design: Design, theta: Array, data: Data) -> Array:
    products = design.apply(theta[:-1])
    products += theta[-1]
    if not surely_finite(products):
        check_finite(data.X.source, "X")
    return products


def _correlate(design: Design, rows: Array) -> Array:
    return np.vstack([design.correlate(rows, weighted=False), rows.sum(0)])


class _State(NamedTuple):
    point: Point  # with no rows
    scale: float
    sums: Sums
    stale: bool = False  # the sums are those of the point before


class RemoteSearch:
    """`objective` is on a few rows that have the whole's means and variances. It supplies the penalty and the start.

    Huber's `scale` is one more parameter, and each step also moves it towards its best value for the last residuals.
    """

    direction: Array

    def __init__(self, source: Source, reader: Reader, objective: Objective, whole: bool, scale: float = 0.0) -> None:
        design = objective.design
        self.source, self.objective, self.whole, self.scale, self.floor = source, objective, whole, scale, 1e-10 * scale
        self.reading = Reading(reader, design.centre, np.flatnonzero(design.centre**2 > 100 * design.variance))

    def minimise(self, theta: Array | None, limits: Limits) -> Result:
        objective, origin = self.objective, np.clip(self.objective.origin, self.objective.lower, self.objective.upper)
        start = origin if theta is None else np.clip(theta * objective.free[:, None], objective.lower, objective.upper)
        self.kept, self.tol, self.move = self._at(start, self.scale, None), limits.tol, np.inf
        if theta is not None and not self.kept.point.value <= self.kept.sums.plain:
            self.kept = self._at(origin, self.scale, None)
        if not np.isfinite(self.kept.point.value):
            raise ValueError("The loss is infinite at the start. Fit an intercept, or loosen the bounds.")
        # It does not count as smooth, since refining a step along its line would take as many passes as new steps.
        status = Status(*Delegate(self, False, self.kept.sums.plain).minimise(limits.tol, limits.max_iter))
        self.scale = self.kept.scale
        return Result(self.kept.point, status)

    def _loss(self, scale: float) -> Loss:
        return self.objective.loss._replace(least_scale=scale, most_scale=scale) if scale else self.objective.loss

    def _at(self, theta: Array, scale: float, step: Array | None) -> _State:
        sums = self.source.reduce(
            partial(self.reading.sums, theta, step, self.objective.origin[-1], self._loss(scale), self.whole),
            Sums.merge,
        )
        none = np.empty((0, theta.shape[1]))
        rows = Evaluation(sums.value, sums.size, none, none, scale)
        return _State(Point(theta, none, sums.value + self.objective.penalty(theta), rows), scale, sums)

    def propose(self, last_gain: float) -> tuple[float, float, float]:
        self.start = self.kept = self._at(self.kept.point.theta, 0.0, self.direction) if self.kept.stale else self.kept
        objective, (point, scale, sums, _) = self.objective, self.start
        gradient = (sums.gradient + objective.l2 * point.theta) * objective.free[:, None]
        if self.whole:
            self.direction = _step_for(objective, sums.hessian)(point, gradient, 0.0)
        else:
            diagonal = np.where(objective.free & (sums.hessian > 0), sums.hessian + objective.l2[:, 0], 1)[:, None]
            # Each product is a pass, and so is each step, so a few accurate steps are best.
            self.direction = truncated_newton(
                self._product, gradient, diagonal_inverse(objective, diagonal), min(last_gain, 1e-4)
            )
        slope, self.rescale = descent_slope(objective, point.theta, gradient, self.direction), 0.0
        last_move, self.move = self.move, 0.0
        if scale:
            (squares, outer), total = sums.spreads, objective.design.total_weight
            best = scale * (np.sqrt(max(squares - outer, 0) / (total - outer)) if outer < total else 2)
            self.rescale = np.clip(best, max(scale / 100, self.floor), 10 * scale) - scale
            slope += (total - squares) / 2 * self.rescale
        # Where Newton's method converges quadratically, a last step is so short that no pass need check it.
        gain = -slope / 2 / (point.value or 1)
        self.trusted = self.whole and not scale and gain <= min(self.tol**2, 1e-5, 0.01 * last_gain) and last_move < 1
        self.slope, self.foreseen = slope, last_move * (gain / last_gain) ** 0.5 if self.trusted else 0
        return point.value, sums.size, slope

    def _product(self, V: Array) -> Array:
        function = partial(self.reading.product, self.start.point.theta, V, self._loss(self.start.scale))
        return self.source.reduce(function, add) + self.objective.l2 * V

    def attempt(self, length: float) -> float:
        theta = np.clip(self.start.point.theta + length * self.direction, self.objective.lower, self.objective.upper)
        if self.trusted:
            point = self.start.point._replace(theta=theta, value=self.start.point.value + self.slope / 2)
            self.trial, self.move = self.start._replace(point=point, stale=True), self.foreseen
            return point.value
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
