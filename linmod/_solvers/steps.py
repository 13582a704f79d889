"""Four ways to minimise Newton's quadratic model. An instance may keep a Hessian from one call to the next."""

from collections.abc import Callable
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np

from linmod import _backend
from linmod._core.memory import check_room
from linmod._core.typing import Array
from linmod._design.moments import bordered_gram
from linmod._matrix import Matrix
from linmod._solvers.conjugate import conjugate_gradients
from linmod._solvers.descent import FREE_WORK, L2, SQUARES, Stopping
from linmod._solvers.factors import damped_cholesky
from linmod._solvers.newton import descent_slope, inner
from linmod._solvers.objective import Objective, Point

# Gains are relative to the objective, and a drift is a sum of their square roots.
FAR_GAIN = 0.01  # above this, a Hessian from a sample of the rows will do
NEAR_DRIFT, FAR_DRIFT = 0.06, 0.2  # how far a Hessian stays good, near the optimum and far from it
FAST = 0.05  # an old Hessian must cut each gain to this share of the last
_AS_GIVEN = np.array([2.0]), 0.5  # the alpha and L1 ratio at which the kernel takes the terms as they are


def _gram(objective: Objective, weights: Array, sample: bool) -> Array:
    """[X 1]' diag(weights) [X 1]. With `sample`, from evenly spread rows, if few enough of them will do."""
    X, stride = objective.design.X, len(weights) // (40 * len(objective.free) + 1000) | 1
    if not sample or stride < 3 or X.sparse:
        return bordered_gram(X, weights)
    gram = bordered_gram(X, weights, np.arange(0, len(weights), stride)) * stride
    # A rare column may have missed the sample.
    expected = objective.terms[SQUARES] * (weights.sum() / objective.design.total_weight)
    np.fill_diagonal(gram, np.where(gram.diagonal() < expected / 4, expected, gram.diagonal()))
    return gram


def hessian_from(gram: Callable[[Array], Array], weights: Array, curvatures: Array, size: int) -> Array:
    """That of the loss, for the parameters in their flattened order. `gram` takes a weight for each row."""
    k = curvatures.shape[1]
    check_room("The Hessian", (size * k,) * 2, 8)
    if k == 1:
        return gram(curvatures[:, 0])
    hessian = np.zeros((size, k, size, k))
    for a, b in combinations(range(k), 2):
        block = gram(weights * curvatures[:, a] * curvatures[:, b])
        hessian[:, a, :, b] = hessian[:, b, :, a] = -block
        hessian[:, a, :, a] += block
        hessian[:, b, :, b] += block
    return hessian.reshape(size * k, -1)


def _inverse(objective: Objective, hessian: Array) -> Callable[[Array], Array]:
    """Multiplication by the inverse of the penalised Hessian, for the free parameters."""
    k = len(hessian) // len(objective.free)
    if k > 1:  # steps sum to 0 over the classes, so curvature can be added where the loss has none
        hessian, features = hessian.copy(), np.arange(len(objective.free))
        blocks = hessian.reshape(len(features), k, -1, k)
        blocks[features, :, features] += hessian.diagonal().reshape(-1, k).mean(1)[:, None, None] / k
    free = np.flatnonzero(objective.free.repeat(k))
    factor = damped_cholesky(
        hessian if len(free) == len(hessian) else hessian[free][:, free], objective.terms[L2].repeat(k)[free]
    )

    def solve(B: Array) -> Array:
        solution = np.zeros_like(B)
        solution.reshape(len(hessian), -1)[free] = factor.solve(B.reshape(len(hessian), -1)[free]) if len(free) else 0
        return solution

    return solve


class HessianStep:
    """A Hessian serves until the fit drifts from where it was made, or it stops giving fast convergence.

    Far from the optimum, a sample of the rows is enough to make it.
    """

    def __init__(self) -> None:
        self.hessian: Array | None = None
        self.gain = self.drift = 0.0

    def adopt(self, hessian: Array) -> None:
        """Use the Hessian of a problem whose solution is near."""
        self.hessian, self.gain, self.drift = hessian, 0.0, -NEAR_DRIFT

    def minimiser_for(self, objective: Objective, hessian: Array) -> Callable[[Point, Array, float], Array]:
        """From a point, the gradient and the last gain, to the direction."""
        raise NotImplementedError

    def __call__(self, objective: Objective, point: Point, gradient: Array, last_gain: float) -> Array:
        def direction() -> Array:
            found = self.minimiser(point, gradient, last_gain)
            self.gain = max(-descent_slope(objective, point.theta, gradient, found), 0) / 2 / (abs(point.value) or 1)
            return found

        fresh, sample = last_gain == np.inf, objective.design.X.size > 200_000
        if self.hessian is not None:
            self.drift += self.gain**0.5
            if fresh:  # the penalty has changed
                self.minimiser = self.minimiser_for(objective, self.hessian)
            found = direction()
            sample &= self.gain > FAR_GAIN
            if self.drift < (FAR_DRIFT if sample else NEAR_DRIFT) and (fresh or self.gain < FAST * last_gain):
                return found
        gram, self.drift = partial(_gram, objective, sample=sample), NEAR_DRIFT * sample
        self.hessian = hessian_from(gram, objective.weights, point.rows.curvatures, len(point.theta))
        self.minimiser = self.minimiser_for(objective, self.hessian)
        found = direction()
        if sample and self.gain < FAR_GAIN / 100:  # a sample must not decide that this is the end
            return self(objective, point, gradient, 0.0)
        return found


class CholeskyStep(HessianStep):
    def minimiser_for(self, objective: Objective, hessian: Array) -> Callable[[Point, Array, float], Array]:
        solve = _inverse(objective, hessian)
        return lambda point, gradient, last_gain: solve(-gradient)


class ConjugateStep:
    """Truncated Newton. The preconditioner is one Hessian for all outputs if that is cheap, and else its diagonal."""

    def __init__(self) -> None:
        self.precondition: Callable[[Array], Array] | None = None

    def _renew(self, objective: Objective, point: Point, last_gain: float) -> Callable[[Array], Array]:
        X, curvatures = objective.design.X, objective.mean_curvatures(point)
        n, p = X.shape
        if (p <= min(n / 2, 1500 if objective.loss.outputs > 1 else 1000) and not X.sparse) or p <= min(n, 300):
            if self.precondition is None or last_gain > 5 * FAR_GAIN:
                return _inverse(objective, _gram(objective, curvatures, sample=True))
            return self.precondition
        return diagonal_inverse(objective, objective.diagonal(curvatures))

    def __call__(self, objective: Objective, point: Point, gradient: Array, last_gain: float) -> Array:
        design, curvatures, self.precondition = (
            objective.design,
            point.rows.curvatures,
            self._renew(objective, point, last_gain),
        )

        def product(V: Array) -> Array:
            if V.shape[1] == 1:
                return design.bordered_product(curvatures[:, 0], V) + objective.l2 * V
            return objective.correlate(objective.loss.bend(objective.weights, curvatures, objective.apply(V)), V)

        return truncated_newton(product, gradient, self.precondition, last_gain)


def diagonal_inverse(objective: Objective, diagonal: Array) -> Callable[[Array], Array]:
    # Leaning towards the penalty's own diagonal keeps the many rare columns' eigenvalues together.
    inverse = objective.free[:, None] / (diagonal + 4 * objective.l2)
    return lambda R: inverse * R


def truncated_newton(
    product: Callable[[Array], Array], gradient: Array, precondition: Callable[[Array], Array], last_gain: float
) -> Array:
    """Nash and Sofer's (1990) rule: stop when a step gains little, next to the mean gain of the steps so far."""

    def flat(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
        return lambda V: function(V.reshape(gradient.shape)).reshape(-1, 1)

    forcing, total = 0.1 * min(max(last_gain, 1e-8) ** 0.25 * 3, 1), 0.0
    steps = conjugate_gradients(flat(product), -gradient.reshape(-1, 1), flat(precondition))
    for i, (direction, _, fall) in enumerate(steps, 1):  # noqa: B007
        total += fall[0]
        if i * fall[0] <= forcing * total or i >= 1000:
            break
    return direction.reshape(gradient.shape)


def _accuracy(last_gain: float) -> float:
    """The share of its first gain at which coordinate descent may stop."""
    return min(max(last_gain, 1e-7), 0.01)


class GramDescentStep(HessianStep):
    """Proximal Newton: the elastic net's kernel on the Hessian, with the intercept as an unpenalised coordinate."""

    def minimiser_for(self, objective: Objective, hessian: Array) -> Callable[[Point, Array, float], Array]:
        k, factor = objective.loss.outputs, _backend.cd.Factor()
        terms, allowance = objective.terms.repeat(k, 1), FREE_WORK + len(hessian) ** 3 / 4
        terms[SQUARES] = hessian.diagonal() * objective.free.repeat(k)

        def direction(point: Point, gradient: Array, last_gain: float) -> Array:
            theta = point.theta.reshape(-1, 1)
            fitted = hessian @ theta
            target = fitted - (gradient - objective.l2 * point.theta).reshape(-1, 1)
            squares = max(inner(theta, 2 * target - fitted), 0) + 2 * abs(
                point.value
            )  # as if the loss were the residual
            stopping = Stopping(1e-2 * _accuracy(last_gain), 1000, allowance=allowance)
            solver = _backend.cd.Solver(Matrix(hessian), terms, 1, stopping, factor=factor)
            return (solver.follow(target.T, squares, *_AS_GIVEN, theta)[0][0] - theta).reshape(-1, k)

        return direction


def sweeper_for(objective: Objective) -> Any:
    X, terms = objective.design.X, objective.unit_terms[:, :-1].copy()
    weights, centres = np.empty(X.shape[0]), np.empty(X.shape[1])
    solver = _backend.cd.Solver(X.minus(centres), terms, 1, Stopping(0, 500), weights=weights)
    return _backend.sweeper.Sweeper(objective, solver, centres, weights, terms)


class DescentStep:
    """Proximal Newton on the columns themselves. For each output in turn, the model is weighted least squares."""

    def __init__(self, objective: Objective, tol: float) -> None:
        self.sweeper, self.negligible = sweeper_for(objective), 0.03 * min(tol, 0.01) ** 3

    def __call__(self, objective: Objective, point: Point, gradient: Array, last_gain: float) -> Array:
        wanted = 1.0 * ((point.theta != 0) | (np.abs(gradient) >= 0.95 * objective.l1))
        theta, *others = (A.T.copy() for A in (point.theta, wanted, point.rows.slopes, point.rows.curvatures))
        self.sweeper.cycle(theta, *others, *objective.strengths, _accuracy(last_gain), self.negligible * point.value)
        if len(theta) > 1:
            theta -= _common_shift(theta, objective)
        return theta.T - point.theta


def _common_shift(theta: Array, objective: Objective) -> Array:
    """Taking the same from all classes leaves the loss alone. This is what gives each column its least penalty.

    It is a median of the coefficients and of the points where the L2 term's slope cancels one of the L1 term's.
    """
    k, (_, l1, l2, lower, upper), used = len(theta), objective.terms, np.flatnonzero(theta.any(0))
    values, l1, l2, shift = theta[:, used], l1[used], l2[used], np.zeros(theta.shape[1])
    centre = np.where((l1 > 0) & (l2 == 0), 0, values.mean(0))
    points = centre + l1 / np.maximum(l2, 1e-100 * l1 + 1e-300) * np.linspace(-1, 1, k + 1)[:, None].round(12)
    best = np.median(np.vstack([values, points]), 0)
    shift[used] = np.clip(best, values.max(0) - upper[used], values.min(0) - lower[used])
    return shift
