"""A centred least-squares problem, held as a Gram matrix or as X itself."""

import copy
from typing import Self

import numpy as np

from linmod._core.typing import Array
from linmod._design.design import Design, centre_targets
from linmod._design.moments import Moments, moments_of
from linmod._design.passes import dense_cross, stored_by
from linmod._matrix import Matrix

MAX_GRAM = 4096  # columns; a larger Gram matrix is made only on request


class _Targets:
    y_centre: Array
    yy: Array
    yx: Array

    def yx_of(self, targets: slice) -> Array:
        return self.yx[targets]

    def target(self, targets: Array | list[int]) -> Self:
        """The problem for some of the targets."""
        other = copy.copy(self)
        other.y_centre, other.yy, other.yx = self.y_centre[targets], self.yy[targets], self.yx[targets]
        return other


class GramProblem(_Targets):
    """`yx` is targets x features, and `yy` has each target's sum of squares."""

    def __init__(self, moments: Moments, centred: bool, n_samples: int) -> None:
        self.variance = moments.xx.diagonal() / moments.weight
        self.weight, self.x_centre, self.y_centre, self.xx, yx, self.yy = moments if centred else moments.about_origin()
        self.yx, self.squares = np.ascontiguousarray(yx), self.xx.diagonal()
        self.work = n_samples * self.xx.size / 16  # what making it cost

    def correlations(self, coef: Array) -> Array:
        """X'r, as features x targets."""
        return self.yx.T - self.xx @ coef


class BatchProblem(GramProblem):
    """For many separate targets. `yx_of` makes their products in pieces that stay in cache; `yx` has only one."""

    def __init__(self, X: Matrix, Y: Array, weights: Array | None, centred: bool) -> None:
        super().__init__(moments_of(X, Y[:, :1].copy(), weights), centred, len(Y))
        self.design, self.Y, targets = Design(X, weights, centred), Y, Design(Matrix(Y), weights, centred, "y")
        self.y_centre, self.yy = targets.centre, targets.squares

    def yx_of(self, targets: slice) -> Array:
        Y, X = self.Y[:, targets] - self.y_centre[targets], self.design.X
        if X.sparse or Y.shape[1] == 1:
            return np.ascontiguousarray(self.design.correlate(Y).T)
        return dense_cross(Matrix(Y), X, self.design.weights)


class DesignProblem(_Targets):
    """The same quantities, with X in place of its Gram matrix."""

    def __init__(self, X: Matrix, Y: Array, weights: Array | None, centred: bool) -> None:
        self.X, self.centred = stored_by(X, column=True), centred
        self.design = design = Design(self.X, weights, centred)
        self.weight, self.x_centre = design.total_weight, design.centre
        self.squares, self.variance = design.squares, design.variance
        self.Y, self.y_centre, self.yy = centre_targets(Y, weights, centred)
        self.yx = design.correlate(self.Y).T
        self.work = X.size

    def correlations(self, coef: Array) -> Array:
        return self.design.correlate(self.Y - self.design.apply(coef)) if coef.any() else self.yx.T

    def target(self, targets: Array | list[int]) -> Self:
        other = super().target(targets)
        other.Y = self.Y[:, targets]
        return other

    def agrees_with(self, gram: Array) -> bool:
        """Whether a product with a random vector shows `gram` to be this problem's, to float32 accuracy."""
        norms = np.sqrt(np.where(self.squares > 0, self.squares, 1))[:, None]
        probe = np.random.default_rng(0).standard_normal(norms.shape) / norms
        error = (gram @ probe - self.design.correlate(self.design.apply(probe))) / norms
        return bool(np.abs(error).max() <= 1e-4 * len(norms) ** 0.5)

    def as_gram(self, gram: Array | None = None) -> GramProblem:
        """The same problem with the whole Gram matrix, which may be given."""
        if gram is None:
            problem = GramProblem(moments_of(self.X, self.Y, self.design.weights), self.centred, len(self.Y))
            problem.y_centre = problem.y_centre + self.y_centre  # this Y is already centred
            return problem
        problem = GramProblem(
            Moments(self.weight, self.x_centre, self.y_centre, gram, self.yx, self.yy), True, len(self.Y)
        )
        problem.variance = self.variance
        return problem


Problem = GramProblem | DesignProblem


def gram_pays(X: Matrix, alphas: int = 1, targets: int = 1) -> bool:
    """Whether the whole Gram matrix costs less than the passes over X that these solves would need."""
    n, p = X.shape
    if X.sparse:
        return p <= 64 or (p * p <= X.size and p <= MAX_GRAM and X.size / n <= 32 * alphas * targets)
    if p * p * (n / 16 + 4) <= 6e6:  # less than the Python around a few passes
        return True
    one_solve = 96 if X.by_column else 320  # a working set must gather its columns from rows
    return p <= min(max(32 * targets, min(n, one_solve * alphas * targets)), MAX_GRAM)


def make_problem(X: Matrix, Y: Array, weights: Array | None, centred: bool, gram: bool, separate: bool) -> Problem:
    if gram and separate and Y.shape[1] > 32:
        return BatchProblem(X, Y, weights, centred)
    if gram:
        return GramProblem(moments_of(X, Y, weights), centred, len(Y))
    return DesignProblem(X, Y, weights, centred)
