"""Quantile regression as a linear program.

It minimises the sum over rows of above * max(r, 0) + below * max(-r, 0), where r = y - A theta. The L1 penalty is one
more row for each coefficient. The dual maximises y'd subject to A'd = 0 and -below <= d <= above.
"""

import copy
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from linmod import _backend
from linmod._core.threads import checkpoint
from linmod._core.typing import Array
from linmod._design.design import Design
from linmod._design.moments import bordered_gram
from linmod._matrix import Matrix
from linmod._solvers.factors import damped_cholesky, independent_columns
from linmod._solvers.newton import inner
from linmod._solvers.working_set import strongest

REACH = 0.9995  # of the way to the nearest bound that a step may go


class Solution(NamedTuple):
    theta: Array  # the coefficients, and the intercept of the centred design
    n_iter: int
    failure: str = ""
    duals: Array | None = None  # d, if it was found on all rows


class _Rows:
    """A, on the parameters that are free, each scaled to a column of unit mean square."""

    def __init__(self, design: Design, intercept: bool, penalised: bool) -> None:
        self.design, (self.n, self.p) = design, design.X.shape
        columns = (
            np.flatnonzero(design.squares)
            if penalised
            else independent_columns(bordered_gram(design.X, np.ones(self.n)), intercept)
        )
        self.free = np.append(columns, [self.p] * intercept).astype(np.intp)
        self.scale = np.sqrt(np.append(design.squares / design.total_weight, 1))[self.free]
        self.extra = len(columns) * penalised

    def expand(self, theta: Array) -> Array:
        full = np.zeros(self.p + 1)
        full[self.free] = theta / self.scale
        return full

    def apply(self, theta: Array) -> Array:
        full = self.expand(theta)
        fitted = self.design.apply(full[:-1, None])[:, 0] + full[-1]
        return np.concatenate([fitted, theta[: self.extra]]) if self.extra else fitted

    def correlate(self, d: Array) -> Array:
        product = (
            np.append(self.design.correlate(d[: self.n, None], weighted=False), d[: self.n].sum())[self.free]
            / self.scale
        )
        product[: self.extra] += d[self.n :]
        return product

    def normal_solver(self, q: Array) -> Any:
        gram = bordered_gram(self.design.X, q[: self.n])[self.free][:, self.free] / self.scale / self.scale[:, None]
        factor = damped_cholesky(gram, np.append(q[self.n :], np.zeros(len(gram) - self.extra)))
        return lambda b: factor.solve(b[:, None])[:, 0]

    def take(self, rows: Array) -> Array:
        A, real = np.zeros((len(rows), len(self.free))), rows < self.n
        values = np.ones((int(real.sum()), self.p + 1))
        self.design.copy_rows(rows[real], values[:, :-1])
        A[real], A[~real, rows[~real] - self.n] = values[:, self.free] / self.scale, 1
        return A


class _Program(NamedTuple):
    A: _Rows
    y: Array
    above: Array
    below: Array

    def loss(self, residuals: Array) -> float:
        return float(np.maximum(self.above * residuals, -self.below * residuals).sum())

    def pooled(self, kept: Array, residuals: Array) -> "_Program":
        """The `kept` rows of X, and the mean of the other rows on each side of the fit. Its loss is never higher."""
        A, rows, weights = self.A, np.flatnonzero(kept), (self.above + self.below)[: self.A.n]
        sides = [1.0 * side for side in (~kept & (residuals > 0), ~kept & (residuals <= 0)) if side.any()]
        shares = [weights * side / inner(weights, side) for side in sides]
        values = np.empty((len(rows) + len(sides), A.p))
        A.design.copy_rows(rows, values[: len(rows)])
        values[len(rows) :] = [A.design.correlate(share[:, None], weighted=False)[:, 0] for share in shares]

        def pool(v: Array, by: list[Array]) -> Array:
            return np.concatenate([v[rows], [inner(v[: A.n], row) for row in by], v[A.n :]])

        fewer = copy.copy(A)
        fewer.design, fewer.n = Design(Matrix(values), None, centred=False), len(values)
        return _Program(fewer, pool(self.y, shares), pool(self.above, sides), pool(self.below, sides))


def _normalise(design: Design, y: Array, intercept: bool) -> tuple[Array, float, float]:
    """The weights, scaled to a mean of 1; and y's centre and unit, which is 0 if y is all at its centre."""
    weights = np.ones(len(y)) if design.weights is None else design.weights * (len(y) / design.total_weight)
    centre = float(np.median(y)) * intercept
    return weights, centre, float(np.abs(y - centre).mean())


def interior_point(
    design: Design, y: Array, quantile: float, alpha: float, intercept: bool, pooling: bool = True
) -> Solution:
    """The methods of Portnoy and Koenker (1997), and then a vertex. No weight is 0."""
    A = _Rows(design, intercept, alpha > 0)
    weights, centre, unit = _normalise(design, y, intercept)
    if not unit or not len(A.free):
        return Solution(np.append(np.zeros(A.p), centre), 0)
    # Above n, a penalty keeps its coefficient at 0 whatever the data, so it need be no larger.
    penalty = np.minimum(alpha * A.n / A.scale[: A.extra], 2.0 * A.n)
    above, below = np.append(quantile * weights, penalty), np.append((1 - quantile) * weights, penalty)
    program = _Program(A, np.append((y - centre) / unit, np.zeros(A.extra)), above, below)
    start = _rough_fit(program)
    found = _pool_and_solve(program, start, quantile if intercept else None) if pooling else None
    found = found or _frisch_newton(program, start)
    found.theta[: A.extra][np.abs(found.theta[: A.extra]) < 1e-11] = 0
    full = unit * A.expand(found.theta)
    full[-1] += centre
    return found._replace(theta=full)


def on_working_set(design: Design, y: Array, quantile: float, alpha: float, intercept: bool) -> Solution:
    """For wide X. A vertex uses no more columns than rows, and the duals show whether another should enter."""
    (n, p), (weights, centre, _) = design.X.shape, _normalise(design, y, intercept)
    duals, kept, n_iter = weights * (quantile - (y < centre)), np.zeros(p, bool), 0
    found, norms = Solution(np.array([centre]), 0), np.sqrt(np.maximum(design.squares, 1e-300))
    for rounds in count():
        pulls = np.abs(design.correlate(duals[:, None], weighted=False)[:, 0])
        excess = np.where(kept, 0, pulls - alpha * n * (1 + 1e-7)) / norms
        if rounds and (found.failure or not (excess > 1e-12).any()):
            break
        if rounds < 30:  # after that every column stays, so that none can come and go for ever
            kept &= pulls > 0.7 * alpha * n
        kept[strongest(excess, 0, n + 10)] = True
        found = interior_point(design.take(np.flatnonzero(kept)), y, quantile, alpha, intercept, pooling=False)
        duals, n_iter = np.zeros(n) if found.duals is None else found.duals[:n], n_iter + found.n_iter
    theta = np.zeros(p + 1)
    theta[np.append(kept, True)] = found.theta
    return Solution(theta, n_iter, found.failure)


def _rough_fit(program: _Program) -> Array:
    """Reweighted least squares is cheap, and saves more steps than it takes."""
    A, y, above, below = program
    theta = A.normal_solver(above + below)(A.correlate((above + below) * y))
    for _ in range(3):
        residuals = y - A.apply(theta)
        sizes = np.abs(residuals)
        q = np.where(residuals > 0, above, below) / np.maximum(sizes, 0.1 * sizes.mean() + 1e-10)
        theta += A.normal_solver(q)(A.correlate(q * residuals))
    return theta


def _pool_and_solve(program: _Program, theta: Array, quantile: float | None) -> Solution | None:
    """Solve with the far rows pooled. That is exact if none changes side; those that do are kept next time."""
    A, n, n_iter = program.A, program.A.n, 0
    band = int(5 * np.sqrt(n * len(theta)))
    if A.design.X.sparse or n < max(4 * band, 8000):
        return None
    residuals, kept = (program.y - A.apply(theta))[:n], np.zeros(n, bool)
    if quantile is not None:  # there is an intercept, and the rough fit is roughest in it
        level = np.quantile(residuals, quantile)
        residuals, theta = residuals - level, np.append(theta[:-1], theta[-1] + level)
    order = np.abs(residuals)
    for _ in range(4):
        kept[np.argpartition(order, band)[:band]] = True
        if 3 * kept.sum() > n:
            break
        found = _frisch_newton(program.pooled(kept, residuals), theta)
        if found.failure:
            break
        new, n_iter = (program.y - A.apply(found.theta))[:n], n_iter + found.n_iter
        crossed = ~kept & (np.where(residuals > 0, new, -new) < -1e-12)
        if not crossed.any():
            return found._replace(n_iter=n_iter)
        if crossed.sum() > band // 4:  # the band was too narrow, so this fit says little
            band = min(2 * band, n - 1)
        else:
            kept |= crossed
    return None


def _frisch_newton(program: _Program, theta: Array) -> Solution:
    """Interior-point steps with Mehrotra's corrector."""
    A, y, above, below = program
    # a and s are d's distances from its bounds, and the residual is w - z.
    a, s, residuals = below, above, y - A.apply(theta)
    cushion = 0.1 * max(program.loss(residuals) / len(y), 1e-10) / (above + below)
    w, z = np.maximum(residuals, 0) + cushion, np.maximum(-residuals, 0) + cushion
    for n_iter in range(1, 301):  # noqa: B007
        checkpoint()
        residuals, gap, size = w - z, inner(a, z) + inner(s, w), inner(above, w) + inner(below, z)
        if gap <= 1e-10 * size + 1e-14 * A.n:
            break
        q = 1 / (z / a + w / s)
        solve = A.normal_solver(q)
        da = q * (residuals - A.apply(solve(A.correlate(q * residuals))))
        rise, fall = da / a, da / s
        dz, dw = -z * (1 + rise), w * (fall - 1)
        primal, dual = 1 / max(-rise.min(), fall.max(), 1), 1 / max(1 + rise.max(), 1 - fall.min(), 1)
        predicted = inner(a + primal * da, z + dual * dz) + inner(s - primal * da, w + dual * dw)
        target = (predicted / gap) ** 3 * gap / (2 * len(y))
        dz, dw = (target - da * dz) / a - z, (target + da * dw) / s - w
        step = solve(A.correlate(q * (dz - dw) + (a - below)))
        da = q * (dz - dw - A.apply(step))
        rise, fall = da / a, da / s
        dz -= z * rise
        dw += w * fall
        primal, dual = (
            REACH / max(-rise.min(), fall.max(), REACH),
            REACH / max(-(dz / z).min(), -(dw / w).min(), REACH),
        )
        a, s, z, w, theta = a + primal * da, s - primal * da, z + dual * dz, w + dual * dw, theta + dual * step
    residuals = y - A.apply(theta)
    vertex = _vertex(A, theta, residuals, np.minimum(a, s) / (above + below) / np.maximum(w + z, 1e-300))
    if program.loss(y - A.apply(vertex)) <= program.loss(residuals) * (1 + 1e-9) + 1e-12 * A.n:
        theta = vertex
    gap += np.abs(A.correlate(a - below)).sum() * np.abs(theta).max(initial=0)  # damped steps let A'd drift from 0
    converged = gap <= 1e-7 * size + 1e-12 * A.n
    failure = "" if converged else f"its duality gap stayed at {gap / size:.1e} of the loss"
    return Solution(theta, n_iter, failure, a - below)


def _vertex(A: _Rows, theta: Array, residuals: Array, tightness: Array) -> Array:
    """Put the fit exactly through the rows that it nearly meets, then slide it until it meets as many as it can."""
    size, linalg = len(theta), _backend.linalg
    rows = np.flatnonzero(tightness > 1)
    rows = rows[np.argsort(-tightness[rows])[: 50 * size]]
    basis = np.eye(size)
    if len(rows):
        Q, R, order = linalg.qr(A.take(rows).T, pivoting=True, check_finite=False)
        rank = int((np.abs(R.diagonal()) > 1e-9 * abs(R[0, 0])).sum())
        move = (
            Q[:, :rank] @ linalg.solve_triangular(R[:rank, :rank], residuals[rows[order[:rank]]], "T")
            if rank
            else 0 * theta
        )
        theta, residuals, basis = theta + move, residuals - A.apply(move), Q[:, rank:]
    while basis.shape[1]:  # the optimum is not unique, and is flat along these directions
        checkpoint()
        change = A.apply(basis[:, 0])
        movable = np.flatnonzero(np.abs(change) > 1e-8 * max(np.abs(change).max(), 1))
        if not len(movable):
            basis = basis[:, 1:]
            continue
        row = movable[np.abs(residuals[movable] / change[movable]).argmin()]
        length = residuals[row] / change[row]
        theta, residuals = theta + length * basis[:, 0], residuals - length * change
        basis = basis @ linalg.qr((A.take(np.array([row])) @ basis).T)[0][:, 1:]
    return theta


def highs(
    design: Design, y: Array, quantile: float, alpha: float, intercept: bool, method: str, options: Any
) -> Solution:
    """SciPy's solver, on the dual: it has a variable for each row and two inequalities for each column."""
    sparse, X = _backend.sparse, design.X
    scale = np.sqrt(np.where(design.squares > 0, design.squares / design.total_weight, 1))
    shift = np.zeros(len(scale)) if X.shift is None else X.shift
    columns = sparse.diags(1 / scale) @ sparse.csr_array(X.source.T if X.sparse else (X.source - shift).T)
    weights, centre, unit = _normalise(design, y, intercept)
    unit = unit or 1.0
    found = _backend.optimize.linprog(
        (centre - y) / unit,
        sparse.vstack([columns, -columns]),
        np.tile(alpha * len(y) / scale, 2),
        *((np.ones((1, len(y))), [0]) if intercept else (None, None)),
        bounds=np.column_stack([(quantile - 1) * weights, quantile * weights]),
        method=method,
        options=options,
    )
    if found.x is None or found.ineqlin.marginals is None:
        raise ValueError(f"HiGHS found no solution: {found.message}")
    up, down = np.split(found.ineqlin.marginals, 2)
    coef = unit * (down - up) / scale
    level = centre - unit * found.eqlin.marginals[0] + (shift @ coef if X.sparse else 0) if intercept else 0.0
    return Solution(np.append(coef, level), found.nit, "" if found.success else found.message)
