"""Ridge regression, |y - X w|² + alpha |w|², by whichever method suits the problem or was asked for."""

from collections.abc import Callable
from functools import partial
from itertools import count
from typing import NamedTuple

import numpy as np

from linmod import _backend
from linmod._core.threads import factorising, serial_blas
from linmod._core.typing import Array
from linmod._solvers.conjugate import column_dots, conjugate_gradients
from linmod._solvers.descent import CONVERGED, N_ITER, Stopping
from linmod._solvers.direct import ACCURATE, LeastSquares
from linmod._solvers.elastic_net import solve_each
from linmod._solvers.factors import cholesky
from linmod._solvers.losses import Loss
from linmod._solvers.objective import Limits as Epochs, Objective, Result
from linmod._solvers.penalty import Penalty
from linmod._solvers.problems import MAX_GRAM, DesignProblem, Problem
from linmod._solvers.sag import average_gradient
from linmod._solvers.spectrum import Spectrum


class Fit(NamedTuple):
    coef: Array  # features x targets
    solver: str
    n_iter: int = 0
    converged: bool = True


class Limits(NamedTuple):
    tol: float
    max_iter: int | None = None
    seed: int = 0


def solve_ridge(problem: LeastSquares, alphas: Array, solver: str, positive: bool, limits: Limits) -> list[Fit]:
    """One fit for each target, with its own alpha. Targets with equal alphas share their work."""
    distinct = set(alphas.tolist())
    if solver == "svd" or (solver == "auto" and len(distinct) > 8 and not positive and _is_small(problem)):
        coef = Spectrum(problem, min(distinct), solver == "svd").coef(alphas)
        return [Fit(column[:, None], "svd") for column in coef.T]
    method = _METHODS[solver] if not positive else _positive if solver == "auto" else _by_lbfgs
    fits = {}
    for alpha in distinct:
        targets = np.flatnonzero(alphas == alpha)
        fit = method(problem, alpha, targets, limits)
        fits.update({target: Fit(fit.coef[:, i : i + 1], *fit[1:]) for i, target in enumerate(targets.tolist())})
    return [fits[target] for target in range(len(alphas))]


def _is_small(problem: LeastSquares) -> bool:
    return not problem.X.sparse or min(problem.X.shape) <= 1500


def _automatic(problem: LeastSquares, alpha: float, targets: Array, limits: Limits) -> Fit:
    side = min(problem.X.shape)
    if not _is_small(problem):
        fit = _by_cg(problem, alpha, targets, limits)
        return (
            fit
            if fit.converged or limits.max_iter or side > 2 * MAX_GRAM
            else _by_cholesky(problem, alpha, targets, limits)
        )
    # A Gram matrix costs about side / 32 passes, and a well-conditioned problem needs fewer.
    if side >= 700 and alpha and len(targets) == 1 and not problem.X.sparse:
        fit = _by_cg(problem, alpha, targets, Limits(limits.tol / 10, side // 32), hasty=True)
        if fit.converged:
            return fit
    return _by_cholesky(problem, alpha, targets, limits)


def _by_cholesky(problem: LeastSquares, alpha: float, targets: Array, limits: Limits) -> Fit:
    with factorising(problem.X.shape):
        coef = problem.solve(alpha, targets)
    return _by_cg(problem, alpha, targets, limits) if coef is None else Fit(coef, "cholesky")


def _by_cg(problem: LeastSquares, alpha: float, targets: Array, limits: Limits, hasty: bool = False) -> Fit:
    """Stop when the gradient, scaled by the columns' norms, and the estimated error are small next to the residual.

    `hasty` gives up as soon as the rate so far would not get there in time.
    """
    design, (n, p) = problem.design, problem.X.shape
    diagonal = design.squares[:, None] + alpha
    inverse = np.divide(1, diagonal, out=np.zeros_like(diagonal), where=diagonal > 0)
    rhs = design.correlate(problem.centred_targets(targets))
    goal, first = max(limits.tol / 10, 1e-15) ** 2, column_dots(rhs, inverse * rhs)
    yy = problem.targets.squares[targets]
    most = limits.max_iter or 1000 + min(n, p, 10_000)

    def product(V: Array) -> Array:
        image = design.normal_product(V)
        image += alpha * V
        return image

    # Unscaled steps stay in the span of the rows. That gives the least norm, and on wide dense X fewer distinct
    # eigenvalues. Scaled ones do not mind the columns' units.
    stages: list[tuple[Callable[[Array], Array], int]] = [(lambda R: inverse * R, most)]
    if alpha <= 1e-12 * design.squares.max() or not (problem.tall or problem.X.sparse):
        stages.insert(0, (lambda R: R, most if hasty else most // 2))
    coef, falls = np.zeros_like(rhs), [np.zeros(len(targets))]
    for precondition, last in stages:
        if len(falls) > last:
            continue
        for i, (step, rhs_left, fall) in zip(count(len(falls)), conjugate_gradients(product, rhs, precondition)):
            falls.append(falls[-1] + fall)
            left = column_dots(rhs_left, inverse * rhs_left)
            recent = falls[-1] - falls[i - 1 - i // 8] if i > 1 else falls[-1]
            # One column may explain nearly all of y, so what counts is what is still unexplained.
            unexplained = np.maximum(yy - falls[-1], 1e-12 * yy)
            close = (left <= goal * np.minimum(first, unexplained)) & (
                recent <= 100 * goal * np.minimum(falls[-1], unexplained)
            )
            if np.all(close | (left <= 1e-30 * first)):
                return Fit(coef + step, "sparse_cg", i)
            if i >= last or (hasty and i >= 4 and np.any(left > goal ** (0.8 * i / last) * first)):
                break
        coef, rhs = coef + step, rhs_left
        if hasty:
            break
    return Fit(coef, "sparse_cg", len(falls) - 1, False)


def _scaled_operator(
    problem: LeastSquares, alpha: float
) -> tuple[Array, Callable[[Array], Array], Callable[[Array], Array]]:
    """[X; sqrt(alpha) I] with columns of about unit norm: their scale, and its two products with a vector."""
    design, n = problem.design, len(problem.Y)
    scale = np.sqrt(design.squares + alpha)
    if scale.max() < 100 * scale.min(initial=np.inf, where=scale > 0):  # one scale keeps the solution's norm least
        scale[:] = scale.max()
    scale[scale == 0] = 1

    def forward(v: Array) -> Array:
        return np.concatenate([(problem.row_scale * design.apply((v / scale)[:, None]))[:, 0], alpha**0.5 * v / scale])

    def backward(u: Array) -> Array:
        return (problem.combine_rows(u[:n, None])[:, 0] + alpha**0.5 * u[n:]) / scale

    return scale, forward, backward


def _each_scaled(
    problem: LeastSquares, alpha: float, targets: Array, name: str, solve: Callable[..., tuple[Array, int, bool]]
) -> Fit:
    """Run a SciPy solver on the scaled operator, for each target scaled to unit norm."""
    scale, forward, backward = _scaled_operator(problem, alpha)
    Y, sizes = problem.row_scale * problem.centred_targets(targets), np.sqrt(problem.targets.squares[targets])
    sides = np.vstack([Y / np.where(sizes > 0, sizes, 1), np.zeros((len(scale), len(targets)))]).T
    solutions, n_iters, converged = zip(*(solve(forward, backward, side) for side in sides), strict=True)
    return Fit(np.transpose(solutions) / scale[:, None] * sizes, name, max(n_iters), all(converged))


def _by_lsqr(problem: LeastSquares, alpha: float, targets: Array, limits: Limits) -> Fit:
    def solve(
        forward: Callable[[Array], Array], backward: Callable[[Array], Array], side: Array
    ) -> tuple[Array, int, bool]:
        p, tol, linalg = problem.X.shape[1], limits.tol / 100, _backend.sparse_linalg
        operator = linalg.LinearOperator((len(side), p), forward, backward, dtype=float)
        found = linalg.lsqr(operator, side, atol=tol, btol=tol, conlim=0, iter_lim=limits.max_iter or 1000 + 2 * p)
        return found[0], found[2], found[1] != 7

    return _each_scaled(problem, alpha, targets, "lsqr", solve)


def _by_lbfgs(problem: LeastSquares, alpha: float, targets: Array, limits: Limits) -> Fit:
    def solve(
        forward: Callable[[Array], Array], backward: Callable[[Array], Array], side: Array
    ) -> tuple[Array, int, bool]:
        def objective(v: Array) -> tuple[float, Array]:
            residual = forward(v) - side
            return residual @ residual / 2, backward(residual)

        options = {"gtol": limits.tol / 100, "ftol": 0, "maxiter": limits.max_iter or 15_000}
        start, bounds = np.zeros(problem.X.shape[1]), _backend.optimize.Bounds(0)
        found = _backend.optimize.minimize(
            objective, start, method="L-BFGS-B", jac=True, bounds=bounds, options=options
        )
        return found.x, found.nit, found.status != 1

    return _each_scaled(problem, alpha, targets, "lbfgs", solve)


def _by_average_gradient(problem: LeastSquares, alpha: float, targets: Array, limits: Limits, name: str) -> Fit:
    def solve(y: Array) -> Result:
        objective = Objective(problem.design, y.copy(), Loss("squared"), Penalty(), problem.centred)
        objective.penalise(0, alpha)
        return average_gradient(
            objective, objective.start(), Epochs(limits.tol, limits.max_iter or 1000, limits.seed), name == "saga"
        )

    points, statuses = zip(*map(solve, problem.centred_targets(targets).T), strict=True)
    coef = np.hstack([point.theta[:-1] for point in points])
    return Fit(coef, name, max(status.n_iter for status in statuses), all(status.converged for status in statuses))


def _positive(problem: LeastSquares, alpha: float, targets: Array, limits: Limits) -> Fit:
    """By the elastic net's active-set steps, or where those would lose digits by NNLS on the root."""
    p, stopping = problem.X.shape[1], Stopping(limits.tol**2, limits.max_iter or 10_000)
    form: Problem
    if p > (1500 if problem.X.sparse else MAX_GRAM):
        form = DesignProblem(problem.X, problem.Y, problem.weights, problem.centred)
    elif cholesky(problem.gram.xx, alpha).condition <= 10 * ACCURATE or not problem.has_root:
        form, stopping = problem.gram, stopping._replace(tol=0)
    else:
        root = problem.root
        A = np.vstack([root.R, alpha**0.5 * np.eye(p)]) if alpha or not len(root.R) else root.R
        scale = np.linalg.norm(A, axis=0)
        scale[scale == 0] = 1
        sides = np.vstack([root.z[:, targets], np.zeros((len(A) - len(root.R), len(targets)))]).T
        coef = [
            _backend.optimize.nnls(A / scale, side / (size := np.linalg.norm(side) or 1), maxiter=50 * p)[0] * size
            for side in sides
        ]
        return Fit(np.transpose(coef) / scale[:, None], "active-set")
    with serial_blas(problem.X.size):
        terms = Penalty(lower=0.0).terms(form.squares, form.variance)
        coefs, outcomes = solve_each(form.target(targets), terms, alpha / form.weight, 0.0, stopping, None)
    return Fit(coefs[:, :, 0].T, "active-set", int(outcomes[:, N_ITER].max()), bool(outcomes[:, CONVERGED].all()))


_METHODS: dict[str, Callable[..., Fit]] = {
    "auto": _automatic,
    "cholesky": _by_cholesky,
    "sparse_cg": _by_cg,
    "lsqr": _by_lsqr,
}
_METHODS |= {name: partial(_by_average_gradient, name=name) for name in ("sag", "saga")}
