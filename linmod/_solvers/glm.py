"""Fitting a generalized linear model: which method, and on how many of the columns."""

import numpy as np

from linmod import _backend
from linmod._core.typing import Array
from linmod._design.design import Design
from linmod._design.moments import row_gram
from linmod._design.passes import stored_by
from linmod._matrix import Matrix
from linmod._solvers import first_order
from linmod._solvers.descent import L2, sides_of
from linmod._solvers.factors import solve_upper
from linmod._solvers.newton import Step, minimise
from linmod._solvers.objective import Limits, Objective, Point, Result
from linmod._solvers.steps import CholeskyStep, ConjugateStep, DescentStep, GramDescentStep, T
from linmod._solvers.working_set import strongest

SOLVERS = "auto", "newton-cholesky", "newton-cg", "newton-cd", "newton-cd-gram", "lbfgs", "proximal"
T.update(first=100, grow=1.5, loose=0.1, near=0.85, gram=3e6)


def design_for(X: Matrix, weights: Array | None, intercept: bool, sparse_penalty: bool) -> Design:
    """Any centre serves beside an intercept, so sparse X is left as it is unless that costs conditioning."""
    design = Design(stored_by(X, column=sparse_penalty), weights, intercept)
    if X.sparse and intercept and X.shape[1] > 300 and not (design.mean**2 > design.variance).any():
        return design.uncentred()
    return design


class Fitter:
    """Minimises one objective, again after each change of its penalty."""

    def __init__(self, objective: Objective, solver: str, limits: Limits) -> None:
        self.objective, self.solver, self.limits = objective, solver, limits
        self.steps: dict[str, Step] = {"newton-cholesky": CholeskyStep(), "newton-cg": ConjugateStep()}
        self.method = solver

    def fit(self, start: Point | None = None, theta: Array | None = None) -> Result:
        """Begin at an earlier result's point, or at some parameters."""
        objective = self.objective
        if not objective.smooth and self.solver in ("newton-cholesky", "newton-cg", "lbfgs") and (objective.l1.any() or self.solver != "lbfgs"):
            raise ValueError(
                f"Solver {self.solver} supports only 'l2' or None penalties{'' if self.solver == 'lbfgs' else ', without bounds'}. "
                "Use solver='auto'."
            )
        point = objective.start(theta) if start is None else start._replace(value=start.rows.value - objective.least + objective.penalty(start.theta))
        self.method = self._choose(objective) if self.solver == "auto" else self.solver
        if self.method in ("lbfgs", "proximal"):
            return getattr(first_order, self.method)(objective, point, self.limits)
        if self.method not in self.steps:
            return self._on_working_set(point)
        if self.solver == "auto" and start is theta is None and _row_space_pays(objective):
            point = self._through_row_space(point)
        return minimise(objective, self.steps[self.method], point, self.limits)

    def _choose(self, objective: Objective) -> str:
        (n, p), k, X = objective.design.X.shape, objective.loss.outputs, objective.design.X
        blocks = max(k * (k - 1) // 2, 1)
        passes = blocks * (X.size / n / 4 if X.sparse else p / 32)  # that a Hessian costs
        work = passes * X.size + (k * p) ** 3 / 12
        if objective.smooth:
            return "newton-cholesky" if work <= max(12 * X.size * k**0.5, 1e7) else "newton-cg"
        return "newton-cd-gram" if work <= max(6 * X.size * k**2, T["gram"] * k**2) else "newton-cd"

    def _on_working_set(self, point: Point) -> Result:
        """Solve on the columns that are pulled hardest, and add others until a pass over X finds none."""
        objective, (p, k) = self.objective, point.theta[:-1].shape
        if self.method == "newton-cd-gram" and (p * k <= 200 or not objective.l1.any()):
            return minimise(objective, GramDescentStep(), point, self.limits)
        sides, columns, n_iter = sides_of(objective.terms[:, :-1]), np.arange(0), 0
        result, rough, inside = Result(point, 0, False), True, np.zeros(p, bool)
        for rounds in range(1000):
            correlations = -objective.design.correlate(point.rows.slopes, weighted=False)[:, :, None]
            noise = 1e-13 * np.sqrt(np.einsum("nk,nk", point.rows.slopes, point.rows.slopes) / objective.weights.max())
            pressure, worst = _backend.screen.pressure(correlations, sides, np.ones(k), inside, noise)
            complete = worst.max() <= 1 + self.limits.tol / 10
            if complete and not rough or n_iter >= self.limits.max_iter:
                break
            needed = point.theta[:-1].any(1) | (inside & ((pressure > 0.95) | (rounds > 20)))
            pressure[needed] = 0
            size, violators = int(needed.sum()), int((pressure > 1).sum())
            room = max(T["first"], p // 80, int(T["grow"] * size)) if objective.l1.any() else p
            rough = room < p and violators > max(10, size / 10)
            inside, inside[strongest(pressure, T["near"], room)] = needed, True
            columns = np.flatnonzero(inside)
            kept, part = np.append(columns, p), objective.on(objective.design.take(columns), columns)
            method = self._choose(part) if self.solver == "auto" and not part.smooth else self.method
            limits = Limits(max(self.limits.tol, T["loose"] * rough), self.limits.max_iter - n_iter)
            step = GramDescentStep() if method == "newton-cd-gram" and not (rough and self.solver == "auto" and k == 1) else DescentStep()
            result = minimise(part, step, point._replace(theta=point.theta[kept]), limits)
            theta, n_iter = np.zeros((p + 1, k)), n_iter + result.n_iter
            theta[kept] = result.point.theta
            point = result.point._replace(theta=theta)
            if T.get("log"): print("m", len(columns), "nnz", theta.any(1).sum(), "viol", violators, rough, type(step).__name__, result.n_iter)
        return Result(point, n_iter, result.converged and complete and not rough, result.diverging)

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
        found = Fitter(reduced, "auto", self.limits).fit().point.theta
        combination = np.zeros((len(order), found.shape[1]))
        combination[order[:rank] - 1] = solve_upper(R[:, :rank], found[:-1])
        lifted = objective.at(np.vstack([design.correlate(combination, weighted=False), found[-1]]))
        return lifted if lifted.value < point.value else point


def _row_space_pays(objective: Objective) -> bool:
    (n, p), ridge = objective.design.X.shape, objective.terms[L2, :-1]
    fits = 3 * n <= p and n <= 1500 and not objective.design.X.sparse
    return bool(fits and ridge.min() == ridge.max() > 0 and (objective.lower < objective.upper)[:-1].all() and objective.free[0])
