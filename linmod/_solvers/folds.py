"""Least-squares problems for the folds of a cross-validation, made without copying X."""

from collections.abc import Iterable
from functools import reduce

import numpy as np

from linmod._core.base import Data
from linmod._core.splits import Fold
from linmod._core.typing import Array
from linmod._design.design import Design
from linmod._design.moments import Moments, moments_of
from linmod._design.passes import stored_by
from linmod._matrix import Matrix
from linmod._solvers.descent import Stopping, Stretch
from linmod._solvers.elastic_net import follow_path
from linmod._solvers.penalty import Penalty
from linmod._solvers.problems import DesignProblem, GramProblem, Problem, gram_pays

MAX_PARTS = 20  # with more folds than this, merging all the others for each one stops paying


class GramFolds:
    """When the test sets partition the rows, one pass gives the moments of every fold."""

    def __init__(self, data: Data, folds: list[Fold]) -> None:
        self.data, self.folds = data, folds
        self.parts: list[Moments] = []
        if len(folds) <= MAX_PARTS and _partition(folds, len(data.y)):
            self.parts = [self._moments(fold.test) for fold in folds]
        whole = reduce(Moments.merge, self.parts) if self.parts else self._moments(None)
        self.whole = GramProblem(whole, data.centred, len(data.y))

    def _moments(self, rows: Array | None) -> Moments:
        return moments_of(self.data.X, self.data.Y, self.data.weights, rows)

    def problem(self, i: int) -> Problem:
        rows, others = self.folds[i].train, self.parts[:i] + self.parts[i + 1 :]
        return GramProblem(
            reduce(Moments.merge, others) if others else self._moments(rows), self.data.centred, len(rows)
        )

    def errors(self, i: int, problem: Problem, stretch: Stretch) -> Array:
        """The mean squared error on the test rows of fold i, for each alpha of the stretch."""
        test = self.parts[i] if self.parts else self._moments(self.folds[i].test)
        errors = test.mean_squared_errors(stretch.coefs, problem.x_centre, problem.y_centre).mean(1)
        if (lost := errors < 1e-9 * test.yy.mean() / test.weight).any():  # a difference of sums has too few digits left
            X, y, weights = self.folds[i].test_data(self.data)
            rows = self.data._replace(X=Matrix(X), y=y, weights=weights)
            errors[lost] = squared_errors(rows, problem, stretch.coefs[lost]) / test.weight
        return errors

    def errors_of(self, i: int, problem: Problem, columns: Array, coefs: Array) -> Array:
        """The same for one target, with a row of `coefs` on some columns for each model."""
        dense = np.zeros((len(coefs), len(problem.squares), 1))
        dense[:, columns, 0] = coefs
        return self.errors(i, problem, Stretch(slice(None), dense, np.empty(0)))


class DesignFolds:
    """A fold is a weighting of all rows, so the solver's residuals include those of the test rows."""

    def __init__(self, data: Data, folds: list[Fold]) -> None:
        self.data, self.folds = data._replace(X=stored_by(data.X, column=True)), folds
        self.whole = DesignProblem(self.data.X, data.Y, data.weights, data.centred)

    def problem(self, i: int) -> Problem:
        data = self.data
        return DesignProblem(data.X, data.Y, self.folds[i].train_weights(data.weights, len(data.y)), self.data.centred)

    def errors(self, i: int, problem: Problem, stretch: Stretch) -> Array:
        assert stretch.residuals is not None
        rows, weights = self.folds[i].test, self.data.weights
        return np.average(stretch.residuals[rows] ** 2, 0, None if weights is None else weights[rows]).mean(1)

    def errors_of(self, i: int, problem: Problem, columns: Array, coefs: Array) -> Array:
        assert isinstance(problem, DesignProblem)
        fitted = problem.design.take(columns).apply(coefs.T) if len(columns) else np.zeros((1, len(coefs)))
        return self.errors(i, problem, Stretch(columns, coefs, np.empty(0), (problem.Y - fitted)[:, :, None]))


def folds_for(data: Data, folds: list[Fold], alphas: int, gram: bool = False) -> GramFolds | DesignFolds:
    return (GramFolds if gram or gram_pays(data.X, alphas * len(folds)) else DesignFolds)(data, folds)


def validate_path(
    folds: GramFolds | DesignFolds, i: int, penalty: Penalty, alphas: Array, l1_ratio: float, stopping: Stopping
) -> tuple[Array, Array]:
    """The elastic net's mean squared error on the test rows of fold i at each alpha, and the solves' outcomes."""
    problem = folds.problem(i)
    path = follow_path(problem, penalty.terms(problem.squares, problem.variance), alphas, l1_ratio, stopping)
    errors, outcomes = zip(*((folds.errors(i, problem, stretch), stretch.outcomes) for stretch in path), strict=True)
    return np.concatenate(errors), np.concatenate(outcomes)


def squared_errors(data: Data, problem: Problem, coefs: Array) -> Array:
    """From the residuals themselves: each model's sum over the rows, averaged over the targets."""
    design = Design(data.X, data.weights, data.centred)

    def total(W: Array) -> float:
        residuals = data.Y - problem.y_centre - (design.centre - problem.x_centre) @ W - design.apply(W)
        return float((design.weigh(residuals) * residuals).sum() / W.shape[1])

    return np.array([total(W) for W in coefs])


def _partition(folds: list[Fold], n: int) -> bool:
    def cover(parts: Iterable[Array]) -> bool:
        rows = np.concatenate(list(parts))
        return len(rows) == n and bool(np.bincount(rows, minlength=n).all())

    return cover(fold.test for fold in folds) and all(map(cover, folds))
