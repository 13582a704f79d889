"""Lasso and the elastic net, for one task or several."""

from dataclasses import field
from typing import Annotated, Any, ClassVar, Self

import numpy as np

from linmod import _backend
from linmod._core.base import Data
from linmod._core.inputs import as_floats, check_finite
from linmod._core.linear import Regressor, linear_attributes
from linmod._core.params import CopyX, RandomState, WarmStart, draw_seed, integer, number, one_of
from linmod._core.threads import serial_blas
from linmod._core.typing import Array, Fitted, Input
from linmod._estimators.penalised import Alpha, L1Ratio, _PerColumnPenalty
from linmod._estimators.precompute import Precompute, problem_of
from linmod._solvers.descent import CONVERGED, GAP, N_ITER, OBJECTIVE, Stopping
from linmod._solvers.elastic_net import Solutions, solve_each, solve_path
from linmod._solvers.factors import EPS
from linmod._solvers.first_order import proximal_least_squares
from linmod._solvers.objective import Limits
from linmod._solvers.penalty import Penalty
from linmod._solvers.problems import DesignProblem, GramProblem, Problem, gram_pays
from linmod._solvers.unresolved import reconsider
from linmod.exceptions import ConvergenceWarning, _warn


class _CoordinateDescent(Regressor):
    max_iter: Annotated[int, integer(1)("The most sweeps and Newton steps for one alpha.")] = 1000
    tol: Annotated[
        float, number(0)("Stop when the duality gap is at most tol times the mean square of the centred y.")
    ] = 1e-4
    copy_X: CopyX = True
    selection: Annotated[str, one_of("cyclic", "random")("The order of the coordinates in a sweep.")] = "cyclic"
    random_state: RandomState = None

    def _stopping(self) -> Stopping:
        return Stopping(self.tol, self.max_iter, draw_seed(self.random_state) if self.selection == "random" else None)

    def _penalty(self, data: Data) -> Penalty:
        return Penalty()

    def _problem(self, data: Data, alphas: int = 1, targets: int = 1) -> Problem:
        pays = gram_pays(data.X, alphas, targets)
        return problem_of(data, getattr(self, "precompute", False), pays, separate=targets > 1)

    def _warn_if_short(self, outcomes: Array, problem: Problem, owner: str | None = None) -> None:
        if short := outcomes[:, CONVERGED].tolist().count(0):
            cause = "the columns are too nearly dependent for this alpha and tol"
            if outcomes[:, N_ITER].max() >= self.max_iter:
                cause = f"it reached max_iter={self.max_iter}"
            _warn(
                f"{owner or type(self).__name__} did not converge in {short} of {len(outcomes)} solves: {cause}. "
                f"The duality gap is up to {outcomes[:, GAP].max() / problem.weight:.3g}, "
                f"and tol allows {self.tol * problem.yy.sum() / problem.weight:.3g}.",
                ConvergenceWarning,
            )

    def _attributes(self, data: Data, problem: Problem, found: Solutions) -> Fitted:
        """The fitted attributes from one solve, or from one for each target."""
        coefs, outcomes = found
        coef = coefs[0].T if len(coefs) == 1 else coefs[:, :, 0]
        flat = len(coef) == 1 and 1 in self._target_dimensions
        each = 0 if len(outcomes) == 1 else slice(None)
        fitted = linear_attributes(data, coef, problem.x_centre, problem.y_centre, flat)
        fitted["dual_gap_"] = (outcomes[each, GAP] + EPS * outcomes[each, OBJECTIVE]) / problem.weight  # with rounding
        fitted["n_iter_"] = int(outcomes[0, N_ITER]) if len(outcomes) == 1 else outcomes[:, N_ITER].astype(int).tolist()
        return fitted

    @classmethod
    def path(cls, X: Input, y: Input, **params: Any) -> tuple[Any, ...]:
        """`enet_path`; or for a lasso, `lasso_path`."""
        from linmod._estimators.elastic_net_path import enet_path  # which is built on this class

        if "l1_ratio" not in cls._rules:
            params.setdefault("l1_ratio", 1.0)
        return enet_path(X, y, **params)

    @property
    def sparse_coef_(self) -> Any:
        """`coef_` as a CSR matrix."""
        return _backend.sparse.csr_matrix(np.atleast_2d(self.coef_))


class _OneAlpha(_CoordinateDescent):
    alpha: Alpha = field(default=1.0, kw_only=False)
    l1_ratio: L1Ratio = 0.5
    warm_start: WarmStart = False

    def _start(self, data: Data) -> Array | None:
        """The previous coefficients, as targets x features."""
        if not self.warm_start or not hasattr(self, "coef_"):
            return None
        return as_start(self.coef_, "coef_", data)


def as_start(coef: Input, name: str, data: Data) -> Array:
    coef, shape = np.atleast_2d(as_floats(coef, name)), (data.Y.shape[1], data.X.shape[1])
    if coef.shape != shape:
        raise ValueError(f"A warm start needs {name} for {shape} targets and features, but it has {coef.shape}.")
    check_finite(coef, name)
    return coef


class ElasticNet(_PerColumnPenalty, _OneAlpha):
    """Least squares with L1 and L2 penalties.

    Minimises ``mean((y - X w - b)²) / 2 + alpha * (l1_ratio * |w|₁ + (1 - l1_ratio) * |w|² / 2)``, where the
    mean is weighted. Several targets are fitted independently.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,) or (n_targets, n_features)
    intercept_ : float or ndarray of shape (n_targets,)
    dual_gap_ : float or ndarray of shape (n_targets,)
        A bound on how far the objective is above its minimum.
    n_iter_ : int or list of int
    """

    precompute: Precompute = False
    solver: Annotated[
        str, one_of("cd", "proximal")("Coordinate descent, or accelerated proximal gradient, which is slower.")
    ] = "cd"

    def fit(self, X: Input, y: Input, sample_weight: Input = None, check_input: bool = True) -> Self:
        """Fit the model. The input checks ride on the solver's first pass, so `check_input` has none to skip."""
        return self._checked_fit(X, y, sample_weight)

    def _fit(self, data: Data, **options: Any) -> Fitted:
        penalty, start = self._penalty(data), self._start(data)
        with serial_blas(data.X.size + data.y.size):
            if self.solver == "proximal":
                problem, found = self._by_proximal_gradient(data, penalty, start)
            else:
                problem = self._problem(data, targets=data.Y.shape[1])
                terms = penalty.terms(problem.squares, problem.variance)
                found = solve_each(problem, terms, self.alpha, self.l1_ratio, self._stopping(), start)
                if isinstance(problem, GramProblem) and data.X.shape[0] > data.X.shape[1]:
                    reconsider(data, problem, terms, *self._strengths(problem), self.tol, found)
        if start is not None and start.any():
            found.outcomes[np.isclose(found.coefs[:, :, 0], start, 1e-9, 0).all(1), N_ITER] = 0  # it was there already
        self._warn_if_short(found.outcomes, problem)
        return self._attributes(data, problem, found)

    def _strengths(self, problem: Problem) -> tuple[float, float]:
        """Those of the L1 and L2 terms, beside a sum over the rows."""
        return self.alpha * problem.weight * self.l1_ratio, self.alpha * problem.weight * (1 - self.l1_ratio)

    def _by_proximal_gradient(self, data: Data, penalty: Penalty, start: Array | None) -> tuple[Problem, Solutions]:
        problem, limits = DesignProblem(data.X, data.Y, data.weights, data.centred), Limits(self.tol, self.max_iter)
        l1, l2 = self._strengths(problem)
        fits = [
            proximal_least_squares(
                problem.design, y.copy(), penalty, l1, l2, limits, None if start is None else start[i]
            )
            for i, y in enumerate(problem.Y.T)
        ]
        return problem, Solutions(*map(np.array, zip(*fits, strict=True)))


class Lasso(ElasticNet):
    """Least squares with an L1 penalty.

    Minimises ``mean((y - X w - b)²) / 2 + alpha * |w|₁``. The attributes are those of `ElasticNet`.
    """

    l1_ratio: ClassVar[float] = 1.0  # type: ignore[misc]


class MultiTaskElasticNet(_OneAlpha):
    """The elastic net for several targets that share their features.

    Minimises ``mean(|y - W x - b|²) / 2 + alpha * (l1_ratio * Σⱼ|W[:, j]| + (1 - l1_ratio) * |W|² / 2)``.

    Attributes
    ----------
    coef_ : ndarray of shape (n_targets, n_features)
    intercept_ : ndarray of shape (n_targets,)
    dual_gap_ : float
    eps_ : float
        The gap that `tol` allows, as a sum over the rows.
    n_iter_ : int
    """

    _target_dimensions: ClassVar[tuple[int, ...]] = (2,)

    def fit(self, X: Input, y: Input, sample_weight: Input = None) -> Self:
        """Fit the model."""
        return self._checked_fit(X, y, sample_weight)

    def _fit(self, data: Data, **options: Any) -> Fitted:
        start, alphas = self._start(data), np.array([self.alpha], float)
        with serial_blas(data.X.size):
            problem = self._problem(data)
            terms = Penalty().terms(problem.squares, problem.variance)
            found = solve_path(
                problem, terms, alphas, self.l1_ratio, self._stopping(), None if start is None else start.T
            )
        self._warn_if_short(found.outcomes, problem)
        return self._attributes(data, problem, found) | {"eps_": self.tol * problem.yy.sum()}


class MultiTaskLasso(MultiTaskElasticNet):
    """The lasso for several targets that share their features.

    Minimises ``mean(|y - W x - b|²) / 2 + alpha * Σⱼ|W[:, j]|``. The attributes are those of `MultiTaskElasticNet`.
    """

    l1_ratio: ClassVar[float] = 1.0  # type: ignore[misc]
