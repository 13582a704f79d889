"""An estimator's problem on some data, ready to be solved at many alphas. Each family has its own way."""

import copy
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np

from linmod._core.base import Data
from linmod._core.linear import linear_attributes
from linmod._core.prediction import linear_scores
from linmod._core.splits import Fold
from linmod._core.typing import Array, Fitted
from linmod._design.design import Design
from linmod._estimators.elastic_net import _OneAlpha
from linmod._estimators.generalized import _Generalized
from linmod._estimators.ridge import _Ridge
from linmod._matrix import Matrix
from linmod._solvers.descent import L1, L2, OBJECTIVE, SQUARES
from linmod._solvers.direct import LeastSquares
from linmod._solvers.elastic_net import follow_path, zeroing_l1
from linmod._solvers.folds import folds_for, validate_path
from linmod._solvers.glm import null_value, zeroing_strength
from linmod._solvers.losses import Loss
from linmod._solvers.objective import Objective
from linmod._solvers.problems import MAX_GRAM
from linmod._solvers.spectrum import Spectrum


class Station(NamedTuple):
    """The model at one alpha."""

    fitted: Fitted
    deviance: float


class Track:
    """This base class refits the estimator at each alpha, and measures squared errors."""

    fixed = 0  # the number of columns whose coefficient is not fitted

    def __init__(self, estimator: Any, data: Data) -> None:
        self.estimator, self.data = estimator, data
        self.work_per_alpha = min(data.X.size, data.X.shape[0] ** 2 / 10) / 10  # outside Python, at a guess
        self.reports: list[Any] = []  # of all solves, those of the folds too

    def on(self, fold: Fold) -> Self:
        other = type(self)(
            self.estimator, self.data._replace(weights=fold.train_weights(self.data.weights, len(self.data.y)))
        )
        other.reports = self.reports
        return other

    def grid(self, count: int, eps: float) -> Array:
        """Falling alphas, from where the penalised coefficients are 0, or under an L2 penalty nearly 0."""
        raise NotImplementedError

    def settle(self, alphas: Array) -> None:
        """Fix whatever the measure of deviance depends on."""

    def null_deviance(self) -> float:
        data = self.data
        return float(Design(Matrix(data.Y), data.weights, data.centred, "y").squares.sum())

    def follow(self, alphas: Array) -> Iterator[Station]:
        model = copy.copy(self.estimator)
        for model.alpha in alphas.tolist():
            vars(model).update(fitted := model._fit(self.data), warm_start=True)
            yield Station(fitted, self.deviance(self.data.X, slice(None), fitted))

    def deviance(self, X: Matrix, rows: Array | slice, fitted: Fitted) -> float:
        """X holds these rows of the data."""
        predicted = linear_scores(X, np.atleast_2d(fitted["coef_"]).astype(float), fitted["intercept_"])
        errors = ((self.data.Y[rows] - predicted) ** 2).sum(1)
        return float(errors.sum() if self.data.weights is None else np.einsum("i,i", errors, self.data.weights[rows]))

    def prepare(self, folds: list[Fold], alphas: int) -> None:
        """Do the work that all folds share."""
        self.folds = folds

    def losses(self, i: int, alphas: Array) -> Array:
        """The mean deviance on the test rows of fold i."""
        rows, weights, k = self.folds[i].test, self.data.weights, self.data.Y.shape[1]
        X, stations = Matrix(self.data.X.source[rows]), self.on(self.folds[i]).follow(alphas)
        totals = [self.deviance(X, rows, station.fitted) for station in stations]
        return np.array(totals) / (k * (len(rows) if weights is None else weights[rows].sum()))

    def report(self) -> None:
        """Warn if some solves fell short."""


def _grid(top: float, l1_ratio: float, terms: Array, count: int, eps: float) -> Array:
    """`top` zeroes the L1 problem. In `terms`, SQUARES is the loss's curvature along each column, per unit of alpha."""
    if l1_ratio:
        return (top or 1e-15) / l1_ratio * eps ** np.linspace(0, 1, count)
    penalised = (terms[L2] > 0) & (terms[SQUARES] > 0)
    halving = terms[SQUARES, penalised] / terms[L2, penalised] if penalised.any() else np.ones(1)
    return np.geomspace(100 * halving.sum(), eps * halving.min(), count)


class ElasticTrack(Track):
    def __init__(self, estimator: Any, data: Data) -> None:
        super().__init__(estimator, data)
        self.penalty, self.stopping, self.problem = (
            estimator._penalty(data),
            estimator._stopping(),
            estimator._problem(data, 100),
        )
        self.terms = self.penalty.terms(self.problem.squares, self.problem.variance)

    def grid(self, count: int, eps: float) -> Array:
        terms = self.terms / np.array([[self.problem.weight], [1], [1], [1], [1]])
        return _grid(zeroing_l1(self.problem, self.penalty, self.stopping), self.estimator.l1_ratio, terms, count, eps)

    def follow(self, alphas: Array) -> Iterator[Station]:
        problem, ratio, flat = self.problem, self.estimator.l1_ratio, 1 in self.estimator._target_dimensions
        if getattr(self.estimator, "solver", "cd") != "cd":
            yield from super().follow(alphas)
            return
        done = 0
        for columns, coefs, outcomes, _ in follow_path(problem, self.terms, alphas, ratio, self.stopping):
            self.reports.append(outcomes)
            sizes, (l1, l2) = np.sqrt((coefs**2).sum(2)), self.terms[L1 : L2 + 1, columns]
            penalties = alphas[done : done + len(coefs)] * (sizes * (ratio * l1 + (1 - ratio) / 2 * l2 * sizes)).sum(1)
            done += len(coefs)
            for coef, deviance in zip(coefs, 2 * (outcomes[:, OBJECTIVE] - problem.weight * penalties), strict=True):
                dense = np.zeros(problem.yx.shape)
                dense[:, columns] = coef.T
                yield Station(linear_attributes(self.data, dense, problem.x_centre, problem.y_centre, flat), deviance)

    def prepare(self, folds: list[Fold], alphas: int) -> None:
        self.folds, self.problems = folds, folds_for(self.data, folds, alphas)

    def losses(self, i: int, alphas: Array) -> Array:
        errors, outcomes = validate_path(self.problems, i, self.penalty, alphas, self.estimator.l1_ratio, self.stopping)
        self.reports.append(outcomes)
        return errors

    def report(self) -> None:
        if self.reports:
            self.estimator._warn_if_short(np.concatenate(self.reports), self.problem)


class RidgeTrack(Track):
    """Its `data` has the targets of the regression, which for a classifier are +1 and -1."""

    def __init__(self, estimator: Any, data: Data) -> None:
        self.given, (signed, self.labels) = data, estimator._regression(data)
        super().__init__(estimator, signed)
        self.problem = LeastSquares(signed)

    def on(self, fold: Fold) -> Self:
        weights = fold.train_weights(self.given.weights, len(self.given.y))
        return type(self)(self.estimator, self.given._replace(weights=weights))

    def grid(self, count: int, eps: float) -> Array:
        return _grid(0, 0, np.array([squares := self.problem.design.squares, 0 * squares, 1 + 0 * squares]), count, eps)

    def follow(self, alphas: Array) -> Iterator[Station]:
        problem, estimator = self.problem, self.estimator
        if estimator.positive or estimator.solver not in ("auto", "svd", "cholesky") or min(problem.X.shape) > MAX_GRAM:
            for alpha in alphas.tolist():
                fitted = estimator._solve(self.data, problem, alpha) | self.labels
                yield Station(fitted, self.deviance(problem.X, slice(None), fitted))
            return
        spectrum = Spectrum(problem, alphas.min(), estimator.solver == "svd")
        for alpha in alphas:
            fitted = linear_attributes(self.data, spectrum.coef(alpha).T, *problem.centres, problem.Y.shape[1] == 1)
            lost = spectrum.projections * (alpha / (spectrum.squares[:, None] + alpha))
            yield Station(fitted | self.labels, spectrum.rest.sum() + (lost**2).sum())


class GeneralizedTrack(Track):
    """One-vs-rest has an objective for each class, and its deviance is the sum of theirs."""

    def __init__(self, estimator: Any, data: Data) -> None:
        super().__init__(estimator, data)
        if getattr(estimator, "penalty", "") is None:
            raise ValueError("penalty=None leaves the path nothing to vary.")
        self.l1_ratio = estimator._l1_share()
        self.plan = estimator._plan(data, self.l1_ratio)
        self.objectives: list[Objective] = self.plan.objectives
        self.measure: Loss = self.objectives[0].loss
        self.fixed = len(self.plan.fixed)

    def settle(self, alphas: Array) -> None:
        """Deviances compare only under one dispersion: that of the fit halfway along the path."""
        if getattr(self.estimator, "dispersion", None) == "estimate":
            _, own = next(self.estimator._follow(self.plan, alphas[len(alphas) // 2 :], self.l1_ratio))
            self.measure = Loss(*own["_family"])

    def grid(self, count: int, eps: float) -> Array:
        first, limits = self.objectives[0], self.estimator._limits()
        top = max(zeroing_strength(objective, limits) for objective in self.objectives) if self.l1_ratio else 0
        first.penalise(0, 0)
        terms = first.unit_terms[:, :-1].copy()
        terms[SQUARES] *= first.mean_curvatures(first.start()).sum() / first.design.total_weight * first.free[:-1]
        return _grid(top, self.l1_ratio, terms, count, eps) / self.plan.strength

    def null_deviance(self) -> float:
        return sum(
            2 * null_value(objective.under(self.measure), self.estimator._limits()) for objective in self.objectives
        )

    def follow(self, alphas: Array) -> Iterator[Station]:
        for results, own in self.estimator._follow(self.plan, alphas, self.l1_ratio):
            self.reports += [result.status for result in results]
            if "dispersion_" in own:  # the solver's own deviance is under a dispersion that changes with alpha
                value = self.measure.evaluate(
                    self.objectives[0].y, self.objectives[0].weights, results[0].point.predictor
                ).value
                deviance = 2 * (value - self.objectives[0].under(self.measure).least)
            else:
                deviance = 2 * (sum([result.point.rows.value for result in results]) - self.objectives[0].least)
            yield Station(self.estimator._attributes(self.plan, results) | own, deviance)

    def losses(self, i: int, alphas: Array) -> Array:
        """The test rows are there with no weight, so the solver has their predictors."""
        rows, totals = self.folds[i].test, []
        weights, targets = self.objectives[0].weights[rows], [objective.y[rows] for objective in self.objectives]
        for results, _ in self.estimator._follow(self.on(self.folds[i]).plan, alphas, self.l1_ratio):
            self.reports += [result.status for result in results]
            predictors = [result.point.predictor[rows] for result in results]
            totals.append(
                sum([self.measure.evaluate(y, weights, Z).value for y, Z in zip(targets, predictors, strict=True)])
            )
        return 2 * (np.array(totals) - self.measure.least(targets[0], weights)) / weights.sum()

    def report(self) -> None:
        self.estimator._report(self.reports)


def track_kind(estimator: Any) -> type[Track]:
    for family, kind in (_OneAlpha, ElasticTrack), (_Ridge, RidgeTrack), (_Generalized, GeneralizedTrack):
        if isinstance(estimator, family) and hasattr(estimator, "alpha"):
            return kind
    raise TypeError(
        "A path needs one of linmod's elastic-net, ridge, logistic or GLM estimators that has an alpha, "
        f"not {type(estimator).__module__}.{type(estimator).__name__}."
    )
