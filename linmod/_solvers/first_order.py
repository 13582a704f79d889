"""Methods that need only gradients. Both scale the parameters by the Hessian's diagonal at the start."""

from collections.abc import Callable

import numpy as np

from linmod import _backend
from linmod._core.threads import checkpoint
from linmod._core.typing import Array
from linmod._design.design import Design
from linmod._matrix import Matrix
from linmod._solvers.descent import Stopping
from linmod._solvers.losses import Loss
from linmod._solvers.newton import inner
from linmod._solvers.objective import Limits, Objective, Point, Result, Status
from linmod._solvers.penalty import Penalty

_STOPPED = 99  # SciPy's status when a callback ends it


def lbfgs(objective: Objective, point: Point, limits: Limits) -> Result:
    """SciPy's L-BFGS-B."""
    unit = objective.scale(point.value, limits.tol) or 1
    scale, shape = np.sqrt(objective.diagonal(objective.mean_curvatures(point)) / unit), point.theta.shape

    def value_and_gradient(scaled: Array) -> tuple[float, Array]:
        trial = objective.at(scaled.reshape(shape) / scale)
        if not trial.value < 1e10 * unit:  # its line search cannot handle infinity
            return 1e10, np.zeros_like(scaled)
        return trial.value / unit, (objective.gradient(trial) / scale / unit).ravel()

    def report(scaled: Array) -> None:
        if limits.watch and limits.watch(Result(objective.at(scaled.reshape(shape) / scale), Status(0, False))):
            raise StopIteration

    bounds = (np.broadcast_to(bound * scale, shape).ravel() for bound in (objective.lower, objective.upper))
    found = _backend.optimize.minimize(
        value_and_gradient,
        (point.theta * scale).ravel(),
        method="L-BFGS-B",
        jac=True,
        callback=report if limits.watch else None,
        bounds=_backend.optimize.Bounds(*bounds) if objective.bounded else None,
        options={"maxiter": limits.max_iter, "maxfun": 2**31 - 1, "maxls": 50, "gtol": limits.tol / 10, "ftol": 1e-15},
    )
    stationary = objective.bounded or np.abs(found.jac).max() <= max(limits.tol, 1e-6)
    point = objective.at(np.clip(found.x.reshape(shape) / scale, objective.lower, objective.upper))
    return Result(
        point,
        Status(
            min(max(found.nit, 1), limits.max_iter), found.status in (0, _STOPPED) or (found.status == 2 and stationary)
        ),
    )


def proximal(
    objective: Objective, point: Point, limits: Limits, is_done: Callable[[Point], bool] | None = None
) -> Result:
    """FISTA with backtracking (Beck and Teboulle, 2009) and gradient restarts (O'Donoghue and Candès, 2015).

    It stops on a small step, or if given by `is_done`, which is asked every tenth step.
    """
    diagonal, ahead = objective.diagonal(objective.mean_curvatures(point)), point
    stiffness, momentum = 1.0, 1.0
    for n_iter in range(1, limits.max_iter + 1):
        checkpoint()
        gradient = objective.gradient(ahead)
        while True:
            metric = stiffness * diagonal
            moved = ahead.theta - gradient / metric
            shrunk = moved - np.clip(moved, -objective.l1 / metric, objective.l1 / metric)
            new = objective.at(np.clip(shrunk, objective.lower, objective.upper))
            step = new.theta - ahead.theta
            size = inner(metric * step, step)
            # From slopes, which keep their digits when the objective's differences no longer do.
            bend = inner(new.rows.slopes - ahead.rows.slopes, new.predictor - ahead.predictor) + inner(
                objective.l2 * step, step
            )
            if (np.isfinite(new.value) and bend <= size) or stiffness > 1e30:
                break
            stiffness *= 2
        if (
            is_done(new)
            if is_done and n_iter % 10 == 0
            else not is_done and stiffness * size <= (limits.tol / 10) ** 2 * objective.scale(new.value, limits.tol)
        ):
            return Result(new, Status(n_iter, True))
        if inner(metric * step, new.theta - point.theta) < 0:
            momentum = 1.0
        momentum, share = (following := (1 + (1 + 4 * momentum**2) ** 0.5) / 2), (momentum - 1) / following
        ahead = objective.at(
            new.theta + share * (new.theta - point.theta), new.predictor + share * (new.predictor - point.predictor)
        )
        if not np.isfinite(ahead.value):
            ahead, momentum = new, 1.0
        point, stiffness = new, stiffness * 0.95
    return Result(point, Status(limits.max_iter, bool(is_done and is_done(point))))


def proximal_least_squares(
    design: Design, y: Array, penalty: Penalty, l1: float, l2: float, limits: Limits, start: Array | None
) -> tuple[Array, list[float]]:
    """The elastic net for a centred y, until the duality gap is at most tol y'y. Return what the kernel would."""
    objective = Objective(design, y, Loss("squared"), penalty, False)
    objective.penalise(l1, l2)
    terms, goal = np.ascontiguousarray(objective.unit_terms[:, :-1]), 2 * limits.tol * objective.first_value
    judge = _backend.cd.Solver(Matrix(terms[:1]), terms, 1, Stopping(0, 0), factor=_backend.cd.Factor())

    def gap(point: Point) -> float:
        correlations = -design.correlate(point.rows.slopes, weighted=False)[:, 0]
        return judge.gap_at(point.theta[:-1, 0], correlations, 2 * point.rows.value, l1, l2)

    first = objective.start(None if start is None else np.append(start, 0)[:, None])
    point, status = proximal(objective, first, limits, lambda point: gap(point) <= goal)
    return point.theta[:-1], [gap(point), status.n_iter, status.converged, point.value]
