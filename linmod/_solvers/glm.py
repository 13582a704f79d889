"""Fitting a generalized linear model: which method, and on how many of the columns."""

from itertools import count
from typing import NamedTuple

import numpy as np

from linmod import _backend
from linmod._core.typing import Array
from linmod._design.design import Design
from linmod._design.moments import row_gram
from linmod._design.passes import stored_by
from linmod._matrix import Matrix
from linmod._solvers import first_order, small
from linmod._solvers.descent import L2, sides_of
from linmod._solvers.factors import solve_upper
from linmod._solvers.newton import Step, inner, minimise
from linmod._solvers.objective import Limits, Objective, Point, Result, Status
from linmod._solvers.problems import MAX_GRAM
from linmod._solvers.sag import average_gradient
from linmod._solvers.screening import NEAR, NEARER
from linmod._solvers.steps import CholeskyStep, ConjugateStep, DescentStep, GramDescentStep
from linmod._solvers.working_set import strongest

SOLVERS = "auto", "newton-cholesky", "newton-cg", "newton-cd", "newton-cd-gram", "lbfgs", "proximal"


def design_for(X: Matrix, weights: Array | None, intercept: bool, sparse_penalty: bool) -> Design:
    """Any centre serves beside an intercept, so sparse X is left as it is unless that costs conditioning."""
    design = Design(stored_by(X, column=sparse_penalty), weights, intercept)
    if X.sparse and intercept and X.shape[1] > 300 and not (design.mean**2 > design.variance).any():
        return design.uncentred()
    return design


class Guide(NamedTuple):
    theta: Array
    centre: Array
    hessian: Array | None
    weight: float


class Fitter:
    """Minimises one objective, again after each change of its penalty."""

    def __init__(self, objective: Objective, solver: str, limits: Limits) -> None:
        self.objective, self.solver, self.limits = objective, solver, limits
        self.cholesky, self.gram_descent = CholeskyStep(), GramDescentStep()
        self.steps: dict[str, Step] = {"newton-cholesky": self.cholesky, "newton-cg": ConjugateStep()}
        self.method = solver
        self.theta: Array | None = None
        self.point: Point | None = None
        self.small: small.Model | None = None

    def start_at(self, theta: Array) -> None:
        self.theta, self.point = theta, None

    def guide(self) -> Guide:
        """What the last fit can tell one on like data."""
        assert self.point is not None
        step = self.cholesky if self.method == "newton-cholesky" else self.gram_descent
        return Guide(self.point.theta, self.objective.design.centre, step.hessian, self.objective.design.total_weight)

    def follow(self, guide: Guide) -> None:
        design, theta = self.objective.design, guide.theta.copy()
        theta[-1] += np.einsum("p,pk->k", design.centre - guide.centre, theta[:-1])
        self.start_at(theta)
        if guide.hessian is not None:
            for step in (self.cholesky, self.gram_descent):
                step.adopt(guide.hessian * (design.total_weight / guide.weight))

    def fit(self, l1: float, l2: float) -> Result:
        """Minimise under this penalty, from the last solution unless a start was given."""
        objective = self.objective
        objective.penalise(l1, l2)
        if self.solver in ("newton-cholesky", "newton-cg", "lbfgs", "sag") and objective.l1[objective.free].any():
            raise ValueError(f"Solver {self.solver} supports only 'l2' or None penalties. Use solver='auto' for L1.")
        if self.solver in self.steps and objective.bounded:
            raise ValueError(f"Solver {self.solver} does not support bounds. Use solver='auto'.")
        self.method = self._choose(objective) if self.solver == "auto" else self.solver
        if self.method in ("newton-cholesky", "newton-cd-gram") and small.suits(objective):
            self.small = self.small if self.small and self.small.smooth == objective.smooth else small.Model(objective)
            result = self.small.fit(self.theta if self.point is None else self.point.theta, self.limits)
            self.point = result.point
            return result
        if self.point is not None:
            point = self.point._replace(
                value=self.point.rows.value - objective.least + objective.penalty(self.point.theta)
            )
        elif self.theta is None and self.solver == "auto" and objective.smooth and _row_space_pays(objective):
            point = self._through_row_space(objective.start())
        else:
            point = objective.start(self.theta)
        if self.method in self.steps:
            result = minimise(objective, self.steps[self.method], point, self.limits)
        elif self.method in ("sag", "saga"):
            result = average_gradient(objective, point, self.limits, unbiased=self.method == "saga")
        elif self.method in ("lbfgs", "proximal"):
            result = getattr(first_order, self.method)(objective, point, self.limits)
        elif self.method == "newton-cd-gram" and point.theta.size <= 200:
            result = minimise(objective, self.gram_descent, point, self.limits)
        else:
            result = self._on_working_set(point)
        self.point, (point, status) = result.point, result
        if self.method not in self.steps and objective.smooth and objective.has_unpenalised and not status.diverging:
            # These methods slow to a halt in a loss's tail, and only Newton steps show that it has no end.
            curvatures = objective.mean_curvatures(point)
            if (
                curvatures
                < 1e-4 * objective.weights * max(curvatures.max() / objective.weights.max(), objective.loss.classifies)
            ).any():
                status = status._replace(
                    diverging=minimise(objective, ConjugateStep(), point, Limits(1e-4, 50)).status.diverging
                )
        return Result(point, status)

    def _choose(self, objective: Objective) -> str:
        (n, p), k, X = objective.design.X.shape, objective.loss.outputs, objective.design.X
        blocks = max(k * (k - 1) // 2, 1)
        passes = blocks * (X.size / n / 4 if X.sparse else p / 32)  # that a Hessian costs
        work = passes * X.size + (k * p) ** 3 / 12
        if objective.smooth:
            return "newton-cholesky" if work <= max(12 * X.size * k**0.5, 1e7) else "newton-cg"
        return "newton-cd-gram" if work <= max(6 * X.size * k**2, 3e6 * k**2) else "newton-cd"

    def _on_working_set(self, point: Point) -> Result:
        """Solve on the columns that are pulled hardest, and add others until a pass over X finds none."""
        objective, (p, k), limits = self.objective, point.theta[:-1].shape, self.limits
        sides, inside, status, rough = sides_of(objective.terms[:, :-1]), np.zeros(p, bool), Status(0, False), True
        for rounds in count():
            slopes = point.rows.slopes
            noise = 1e-13 * np.sqrt(inner(slopes, slopes) / objective.weights.max())
            correlations = -objective.design.correlate(slopes, weighted=False)[:, :, None]
            pressure, worst = _backend.screen.pressure(correlations, sides, np.ones(k), inside, noise)
            complete = not rough and worst.max() <= 1 + limits.tol / 10
            if complete or status.n_iter >= limits.max_iter:
                break
            # After many rounds every member stays, or columns could take turns for ever.
            inside = point.theta[:-1].any(1) | (inside & ((pressure > NEARER) | (rounds > 20)))
            pressure[inside], size = 0, int(inside.sum())
            room = max(min(100, p // 6 + 1), p // 80, 3 * size // 2) if objective.l1.any() else p
            rough = room < p and (pressure > 1).sum() > max(10, size / 10)
            inside[strongest(pressure, NEAR, room)] = True
            if self._outgrown(int(inside.sum())):
                inside[:], rough = True, False
            left = Limits(max(limits.tol, 0.1 * rough), limits.max_iter - status.n_iter)
            point, last = self._on_columns(np.flatnonzero(inside), point, left, rough)
            status = last._replace(n_iter=status.n_iter + last.n_iter)
        return Result(point, status._replace(converged=status.converged and complete))

    def _outgrown(self, size: int) -> bool:
        """Whether a Hessian of all columns is better than a copy of so many."""
        X, k = self.objective.design.X, self.objective.loss.outputs
        tall = not X.sparse and X.shape[1] * k <= min(X.shape[0] // 4, MAX_GRAM)
        return tall and 3 * size > X.shape[1] and self.solver != "newton-cd"

    def _on_columns(self, columns: Array, point: Point, limits: Limits, rough: bool) -> Result:
        objective, kept = self.objective, np.append(columns, -1)
        if len(kept) == len(point.theta) and (self.method == "newton-cd-gram" or self._outgrown(len(columns))):
            self.method = "newton-cd-gram"
            return minimise(objective, self.gram_descent, point, limits)
        part = objective.on(objective.design.take(columns), columns)
        on_gram = self.method == "newton-cd-gram"
        if self.solver == "auto":
            on_gram = self._choose(part) in ("newton-cd-gram", "newton-cholesky") and not (
                rough and part.loss.outputs == 1
            )
        if self.solver != "newton-cd" and small.suits(part):
            found, status = small.Model(part).fit(point.theta[kept], limits)
        else:
            step: Step = GramDescentStep() if on_gram else DescentStep()
            found, status = minimise(part, step, point._replace(theta=point.theta[kept]), limits)
        theta = np.zeros_like(point.theta)
        theta[kept] = found.theta
        return Result(found._replace(theta=theta), status)

    def _through_row_space(self, point: Point) -> Point:
        """With one L2 factor the coefficients are a combination of the rows, so solve on a basis of those.

        The basis comes from the rows' products, which lose digits. That does no harm to a start.
        """
        objective, design = self.objective, self.objective.design
        R, order, rank, _ = _backend.linalg.lapack.dpstrf(row_gram(design).T, overwrite_a=True)
        if not rank:
            return point
        R, coordinates = np.triu(R[:rank]), np.empty((len(order), rank))
        coordinates[order - 1] = R.T
        reduced = objective.on(Design(Matrix(coordinates), design.weights, False), np.zeros(rank, int))
        found = Fitter(reduced, "auto", self.limits).fit(*objective.strengths).point.theta
        combination = np.zeros((len(order), found.shape[1]))
        combination[order[:rank] - 1] = solve_upper(R[:, :rank], found[:-1])
        lifted = objective.at(np.vstack([design.correlate(combination, weighted=False), found[-1]]))
        return lifted if lifted.value < point.value else point


def _row_space_pays(objective: Objective) -> bool:
    (n, p), ridge = objective.design.X.shape, objective.terms[L2, :-1]
    fits = 3 * n <= p and n <= 1500 and not objective.design.X.sparse
    return bool(
        fits and ridge.min() == ridge.max() > 0 and (objective.lower < objective.upper)[:-1].all() and objective.free[0]
    )
