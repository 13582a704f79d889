"""Fitting a generalized linear model: which method, and on how many of the columns."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from linmod import _backend
from linmod._core.typing import Array
from linmod._design.design import Design
from linmod._design.moments import row_gram
from linmod._design.passes import stored_by
from linmod._matrix import Matrix
from linmod._solvers import compiled, first_order
from linmod._solvers.descent import L1, L2, sides_of
from linmod._solvers.factors import solve_upper
from linmod._solvers.newton import Step, inner, minimise, minimise_each
from linmod._solvers.objective import Limits, Objective, Point, Result, Status, Strength
from linmod._solvers.problems import MAX_GRAM
from linmod._solvers.sag import average_gradient
from linmod._solvers.screening import BATCH, NEAR, NEARER
from linmod._solvers.steps import CholeskyStep, ConjugateStep, DescentStep, GramDescentStep
from linmod._solvers.working_set import strongest

SOLVERS = "auto", "newton-cholesky", "newton-cg", "newton-cd", "newton-cd-gram", "lbfgs", "proximal"


def design_for(X: Matrix, weights: Array | None, intercept: bool, sparse_penalty: bool) -> Design:
    """Any centre serves beside an intercept, so sparse X is left as it is unless that costs conditioning."""
    narrow = X.shape[1] < 200 and X.size <= 24 * X.shape[0]  # its steps will be on Hessians, which are sums over rows
    design = Design(stored_by(X, column=sparse_penalty and not narrow), weights, intercept)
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
        self.on_path = False
        self.passed: list[tuple[float, Array]] = []  # the last two solutions, with their strengths
        self.kernels: dict[bool | str, Any] = {}  # on a Hessian, by whether the penalty is smooth; or on products

    def start_at(self, theta: Array) -> None:
        self.theta, self.point = theta, None

    def guide(self) -> Guide:
        """What the last fit can tell one on like data."""
        assert self.point is not None
        step = self.cholesky if self.objective.smooth else self.gram_descent
        return Guide(self.point.theta, self.objective.design.centre, step.hessian, self.objective.design.total_weight)

    def learn_from(self, guide: Guide) -> None:
        design, theta = self.objective.design, guide.theta.copy()
        theta[-1] += np.einsum("p,pk->k", design.centre - guide.centre, theta[:-1])
        self.start_at(theta)
        if guide.hessian is not None:
            for step in (self.cholesky, self.gram_descent):
                step.adopt(guide.hessian * (design.total_weight / guide.weight))

    def fit(self, l1: float, l2: float) -> Result:
        """Minimise under this penalty, from the last solution unless a start was given."""
        return next(self.follow([(l1, l2)]))

    def follow(self, strengths: list[Strength]) -> Iterator[Result]:
        """`fit` under each of a falling sequence of penalties."""
        objective, done, self.on_path = self.objective, 0, len(strengths) > 1
        while done < len(strengths):
            self.penalise(*strengths[done])
            # A zero strength can change the method, so a batch stops short of it.
            batch = [pair for pair in strengths[done:] if pair != (0, 0)] or strengths[done:]
            results: Iterable[Result]
            if not self.limits.max_iter and not self.limits.watch:
                results = [Result(self._given_point(), Status(0, False))]
            elif self.method in ("newton-cholesky", "newton-cd-gram") and compiled.is_small(objective):
                if objective.smooth not in self.kernels:
                    self.kernels[objective.smooth] = compiled.on_hessian(objective)
                theta = self.theta if self.point is None else self.point.theta
                results = compiled.follow(self.kernels[objective.smooth], theta, batch[: 2 * BATCH], self.limits)
            elif self.method == "newton-cg" and compiled.takes_products(objective):
                self.kernels["products"] = self.kernels.get("products") or compiled.on_products(objective)
                theta = self._start().theta if self.point is None else self.point.theta
                impatient = self._can_rescue() and objective.origin.size <= 1000  # a Hessian is then cheap
                limits = self.limits._replace(max_iter=15) if impatient else self.limits
                results = compiled.follow(self.kernels["products"], theta, batch[:BATCH], limits)
            elif self.method == "newton-cd" or (self.method == "newton-cd-gram" and objective.origin.size > 200):
                results = self._on_working_sets(self._start(), batch)
            else:
                point, exact = self._start(), self.method in ("newton-cholesky", "newton-cd-gram")
                results = [self._minimise(point if exact else self._ahead(objective, point, slice(None)))]
            for result in results:
                result = self._rescued(result, strengths[done])
                self.passed = [*self.passed[-1:], (sum(strengths[done]), result.point.theta)]
                self.point, done = result.point, done + 1
                yield (
                    result
                    if self.method in self.steps or not objective.smooth
                    else self._diagnosed(result, strengths[done - 1])
                )

    def penalise(self, l1: float, l2: float) -> None:
        objective = self.objective
        objective.penalise(l1, l2)
        if self.solver in ("newton-cholesky", "newton-cg", "lbfgs", "sag") and objective.l1[objective.free].any():
            raise ValueError(f"Solver {self.solver} supports only 'l2' or None penalties. Use solver='auto' for L1.")
        if self.solver in self.steps and objective.bounded:
            raise ValueError(f"Solver {self.solver} does not support bounds. Use solver='auto'.")
        self.method = self._choose(objective) if self.solver == "auto" else self.solver

    def _start(self) -> Point:
        objective = self.objective
        if self.point is not None:
            return objective.revalued(self.point)
        if self.theta is None and self.solver == "auto" and objective.smooth and _row_space_pays(objective):
            return self._through_row_space(objective.start())
        return objective.start(self.theta)

    def _given_point(self) -> Point:
        """The start that was given, or zeros."""
        theta = np.zeros_like(self.objective.origin) if self.theta is None else self.theta
        return self.objective.at(np.clip(theta, self.objective.lower, self.objective.upper))

    def _ahead(self, objective: Objective, point: Point, kept: Array | slice) -> Point:
        """A path is nearly straight in the logarithm of the penalty, until a coefficient gets to 0."""
        if not self.on_path or len(self.passed) < 2:
            return point
        (before, old), (last, new), now = *self.passed, sum(objective.strengths)
        if not before > last > now > 0:
            return point
        theta = new[kept] + min(np.log(now / last) / np.log(last / before), 2) * (new[kept] - old[kept])
        theta[(theta * new[kept] <= 0) & (objective.l1 > 0)] = 0
        guess = objective.at(np.clip(theta, objective.lower, objective.upper))
        return guess if guess.value < point.value else point

    def _minimise(self, point: Point) -> Result:
        if self.method in ("sag", "saga"):
            return average_gradient(self.objective, point, self.limits, unbiased=self.method == "saga")
        if self.method in ("lbfgs", "proximal"):
            return getattr(first_order, self.method)(self.objective, point, self.limits)
        step = self.steps.get(self.method, self.cholesky if self.objective.smooth else self.gram_descent)
        return minimise(self.objective, step, point, self.limits)

    def _can_rescue(self) -> bool:
        """A small `max_iter` asks for a rough fit, and so do the early stages of a Huber fit."""
        rough = self.limits.max_iter < 100 or self.objective.loss.name == "huber"
        return self.solver == "auto" and self.objective.origin.size <= 5000 and not rough

    def _rescued(self, result: Result, strength: Strength) -> Result:
        """Conjugate gradients crawl on ill-conditioned X. Where a Hessian is affordable, it finishes the job."""
        objective, (point, status) = self.objective, result
        if status.converged or status.diverging or self.method != "newton-cg" or not self._can_rescue():
            return result
        objective.penalise(*strength)
        point, status = minimise(objective, self.cholesky, objective.start(point.theta), self.limits)
        return Result(point, status._replace(n_iter=min(result.status.n_iter + status.n_iter, self.limits.max_iter)))

    def _diagnosed(self, result: Result, strength: Strength) -> Result:
        """Most methods slow to a halt in a loss's tail, and only Newton steps show that it has no end."""
        objective, (point, status) = self.objective, result
        objective.penalise(*strength)
        if status.diverging or not objective.has_unpenalised:
            return result
        curvatures = objective.mean_curvatures(point)
        typical = max(curvatures.max() / objective.weights.max(), objective.loss.classifies)
        if not (curvatures < 1e-4 * objective.weights * typical).any():
            return result
        diverging = minimise(objective, ConjugateStep(), point, Limits(1e-4, 50)).status.diverging
        return Result(point, status._replace(diverging=diverging))

    def _choose(self, objective: Objective) -> str:
        (n, p), k, X = objective.design.X.shape, objective.loss.outputs, objective.design.X
        blocks = max(k * (k - 1) // 2, 1)
        passes = blocks * (X.size / n / 4 if X.sparse else p / 32)  # that a Hessian costs
        work = passes * X.size + (k * p) ** 3 / 12
        if objective.smooth:
            return "newton-cholesky" if work <= max(12 * X.size * k**0.5, 1e7) else "newton-cg"
        return "newton-cd-gram" if work <= max(6 * X.size * k**2, 3e6 * k**2) else "newton-cd"

    def _on_working_sets(self, point: Point, strengths: list[Strength]) -> Iterator[Result]:
        """Solve a batch of penalties on the columns that are pulled hardest, and check them all in one pass over X."""
        objective, (p, k), limits = self.objective, point.theta[:-1].shape, self.limits
        sides, inside = sides_of(objective.unit_terms[:, :-1])[[1, 0, 2]], np.zeros(p, bool)  # slopes pull backwards

        scratch = np.empty(p * max(k, min(len(strengths), BATCH)))  # reused, since new pages cost as much as a pass

        def measure(points: list[Point], batch: list[Strength]) -> tuple[Array, Array]:
            slopes = np.array([point.rows.slopes for point in points]).transpose(1, 0, 2).reshape(len(objective.y), -1)
            noise = 1e-13 * np.sqrt(inner(points[0].rows.slopes, points[0].rows.slopes) / objective.weights.max())
            (correlations := scratch[: p * slopes.shape[1]].reshape(p, -1)).fill(0)
            correlations = objective.design.correlate(slopes, weighted=False, onto=correlations)[:, :, None]
            pressure, worst = _backend.screen.pressure(
                correlations, sides, np.array(batch, float)[:, 0].repeat(k), inside, noise
            )
            return pressure, worst.reshape(-1, k).max(1)

        pressure, done, spent, retries = measure([point], strengths[:1])[0], 0, 0, 0
        inside[:] = point.theta[:-1].any(1)
        length = widest = max(min(BATCH if k == 1 else 1, 2**22 // len(objective.y)), 1)
        while done < len(strengths):
            # After many retries every member stays, or columns could take turns for ever.
            members = np.flatnonzero(inside)
            inside[members] = point.theta[members].any(1) | (pressure[members] > NEARER) | (retries > 20)
            pressure[inside], size, shrunk = 0, int(inside.sum()), strengths[done][0] > 0
            room = max(min(100, p // 6 + 1), p // 80, 3 * size // 2) if shrunk else p
            advancing = done > 0 and not retries
            rough = not advancing and room < p and (pressure > 1).sum() > (room if done else max(10, size / 10))
            batch = strengths[done : done + (1 if rough else length)]
            fall = batch[-1][0] / strengths[done - advancing][0] if shrunk else 1
            inside[strongest(pressure, (NEARER if done else NEAR) * fall, min(room, 20 + size) if done else room)] = (
                True
            )
            if self._outgrown(int(inside.sum())):
                inside[:], rough = True, False
            left = Limits(max(limits.tol, 0.1 * rough), min(limits.max_iter - spent, 10 if rough else limits.max_iter))
            results = self._on_columns(np.flatnonzero(inside), point, batch, left, rough)
            pressure, worst = measure([result.point for result in results], batch)
            retries += 1
            for result, complete in zip(results, ((worst <= 1 + limits.tol / 10) & (not rough)).tolist(), strict=True):
                point, status = result
                spent += status.n_iter
                if not complete and spent < limits.max_iter:
                    length = max(length // 2, min(widest, 4)) if retries > 1 else length
                    break
                plain = complete and spent == status.n_iter
                yield result if plain else Result(point, Status(spent, status.converged and complete, status.diverging))
                done, spent, retries = done + 1, 0, 0
            else:
                length = min(2 * length, widest)
            retries = max(retries, spent > 0)

    def _outgrown(self, size: int) -> bool:
        """Whether a Hessian of all columns is better than a copy of so many."""
        X, k = self.objective.design.X, self.objective.loss.outputs
        tall = not X.sparse and X.shape[1] * k <= min(X.shape[0] // 4, MAX_GRAM)
        return tall and 3 * size > X.shape[1] and self.solver != "newton-cd"

    def _on_columns(
        self, columns: Array, point: Point, batch: list[Strength], limits: Limits, rough: bool
    ) -> list[Result]:
        objective, kept = self.objective, np.append(columns, -1)
        if len(kept) == len(point.theta) and (self.method == "newton-cd-gram" or self._outgrown(len(columns))):
            self.method = "newton-cd-gram"
            return minimise_each(objective, self.gram_descent, point, batch, limits)
        part, on_gram = objective.on(objective.design.take(columns), columns), self.method == "newton-cd-gram"
        if self.solver == "auto":
            sweeps = (rough and part.loss.outputs == 1) or (part.design.X.sparse and self.on_path)
            on_gram = not sweeps and self._choose(part) in ("newton-cd-gram", "newton-cholesky")
        if self.solver != "newton-cd" and compiled.is_small(part):
            return compiled.follow(compiled.on_hessian(part), point.theta, batch, limits, kept)
        if not on_gram and compiled.suits(part):
            return compiled.follow(compiled.on_columns(part), point.theta, batch, limits, kept)
        step: Step = GramDescentStep() if on_gram else DescentStep(part, limits.tol)
        part.penalise(*batch[0])
        start = self._ahead(part, part.revalued(point._replace(theta=point.theta[kept])), kept)
        results = minimise_each(part, step, start, batch, limits)
        thetas = np.zeros((len(results), *point.theta.shape[::-1])).transpose(0, 2, 1)  # as `coef_` will lie
        thetas[:, kept] = [result.point.theta for result in results]
        return [
            Result(Point(theta, *found[1:]), status) for theta, (found, status) in zip(thetas, results, strict=True)
        ]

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


def _fit_holding(objective: Objective, held: Array, limits: Limits) -> Point:
    rest = objective.holding(held)
    if objective.offset is None and not rest.free[:-1].any() and not rest.lower[:-1].any():
        return rest.start()  # the constant fit is known
    loose = np.flatnonzero(rest.free[:-1] | rest.lower[:-1, 0].astype(bool))
    loose = loose if len(loose) else np.arange(1)
    return Fitter(rest.on(rest.design.take(loose), loose), "auto", Limits(min(limits.tol, 1e-4), 100)).fit(0, 0).point


def zeroing_strength(objective: Objective, limits: Limits) -> float:
    """The least L1 strength at which no penalised coefficient leaves zero, or its bound nearest zero."""
    penalised = objective.unit_terms[L1] > 0
    correlations = objective.design.correlate(-_fit_holding(objective, penalised, limits).rows.slopes, weighted=False)
    sides, ones = sides_of(objective.unit_terms[:, :-1]) * penalised[:-1], np.ones(objective.loss.outputs)
    return float(_backend.screen.pressure(correlations[:, :, None], sides, ones, ~penalised[:-1])[1].max()) * (1 + 1e-9)


def null_value(objective: Objective, limits: Limits) -> float:
    """Half the deviance of the best model with no features."""
    held = np.arange(len(objective.origin)) < len(objective.origin) - 1
    return _fit_holding(objective, held, limits).rows.value - objective.least


def _row_space_pays(objective: Objective) -> bool:
    (n, p), ridge = objective.design.X.shape, objective.terms[L2, :-1]
    fits = 3 * n <= p and n <= 1500 and not objective.design.X.sparse
    return bool(
        fits and ridge.min() == ridge.max() > 0 and (objective.lower < objective.upper)[:-1].all() and objective.free[0]
    )
