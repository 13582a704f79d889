"""Huber, quantile and Theil-Sen regression."""

import math
from itertools import chain, combinations
from typing import Annotated, Any, ClassVar, Self

import numpy as np

from linmod._core.base import Data
from linmod._core.linear import Regressor, linear_attributes
from linmod._core.memory import check_room
from linmod._core.params import (
    DICT,
    NONE,
    SHARE,
    MaxIter,
    RandomState,
    Verbose,
    WarmStart,
    draw_seed,
    integer,
    number,
    one_of,
)
from linmod._core.progress import progress
from linmod._core.threads import serial_blas
from linmod._core.typing import Array, Fitted, Input
from linmod._design.design import Design
from linmod._estimators.generalized import previous_parameters
from linmod._estimators.penalised import Alpha
from linmod._estimators.ridge import LinearRegression
from linmod._solvers import quantile
from linmod._solvers.glm import design_for
from linmod._solvers.huber import solve_huber
from linmod._solvers.objective import Limits
from linmod._solvers.subsets import SubsetFits, middle, spatial_median
from linmod.exceptions import ConvergenceWarning, _warn


class _Robust(Regressor):
    _target_dimensions: ClassVar[tuple[int, ...]] = (1,)

    def _attributes(self, data: Data, theta: Array, centre: Array) -> Fitted:
        return linear_attributes(data, theta[None, :-1], centre, theta[-1:], True)


class HuberRegressor(_Robust):
    """Regression whose loss is squared for small residuals and linear for large ones, with the scale fitted too.

    Minimises ``sum(s + s * H((y - X w - b) / s)) + alpha * |w|²`` over w, b and s, where H(z) is z² up to epsilon and
    ``2 * epsilon * |z| - epsilon²`` beyond.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,)
    intercept_, scale_ : float
    outliers_ : ndarray of shape (n_samples,)
        Whether each row's residual is beyond epsilon times the scale.
    n_iter_ : int
    """

    epsilon: Annotated[float, number(1)("Where the loss turns linear, in units of the scale.")] = 1.35
    max_iter: MaxIter = 100
    alpha: Alpha = 1e-4
    warm_start: WarmStart = False
    tol: Annotated[float, number(0)("Stop when a step would gain less than tol² of the objective.")] = 1e-5

    def fit(self, X: Input, y: Input, sample_weight: Input = None) -> Self:
        """Fit the model."""
        return self._checked_fit(X, y, sample_weight)

    def _fit(self, data: Data, **options: Any) -> Fitted:
        level = float(middle(data.y if data.weights is None else data.y[data.weights > 0])) * self.fit_intercept
        y = data.y - level
        with serial_blas(data.X.size):
            design = design_for(data.X, data.weights, self.fit_intercept, False)
            if (previous := previous_parameters(self, design, 1)) is not None:
                previous[-1] -= level
            limits = Limits(self.tol, self.max_iter)
            (point, status), scale = solve_huber(
                design, y, self.epsilon, self.alpha, self.fit_intercept, limits, previous
            )
        if not status.converged:
            _warn(
                f"HuberRegressor failed to converge after {status.n_iter} iterations. Raise max_iter.",
                ConvergenceWarning,
            )
        fitted = self._attributes(data, np.append(point.theta[:-1], point.theta[-1] + level), design.centre)
        outliers = np.abs(y - point.predictor[:, 0]) > self.epsilon * scale
        return fitted | {"scale_": scale, "outliers_": outliers, "n_iter_": status.n_iter}


class QuantileRegressor(_Robust):
    """Regression of a quantile of y.

    Minimises ``mean(pinball loss) + alpha * |w|₁``, and ends on a vertex: the fit passes exactly through some rows,
    and the coefficients that the penalty removes are exactly 0.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,)
    intercept_ : float
    n_iter_ : int
    """

    quantile: Annotated[float, SHARE("The quantile.")] = 0.5
    alpha: Alpha = 1.0
    solver: Annotated[
        str,
        one_of("auto", "interior-point", "highs", "highs-ds", "highs-ipm")(
            "linmod's interior-point method, or SciPy's HiGHS. 'auto' takes HiGHS only for very many features."
        ),
    ] = "auto"
    solver_options: Annotated[Any, (NONE | DICT)("Options for HiGHS. With them, 'auto' means HiGHS.")] = None

    def fit(self, X: Input, y: Input, sample_weight: Input = None) -> Self:
        """Fit the model."""
        return self._checked_fit(X, y, sample_weight)

    def _fit(self, data: Data, **options: Any) -> Fitted:
        present, solver, (n, p) = data.weighted_rows()[0], self.solver, data.X.shape
        screened = self.alpha > 0 and p > 3 * n + 100
        if solver == "auto":
            wide = p > (min(max(n, 300), 2000) if data.X.sparse else max(n, 2000)) and not (screened and n <= 1000)
            solver = "highs" if wide or self.solver_options else "interior-point"
        with serial_blas(data.X.size):
            design = Design(present.X, present.weights, self.fit_intercept)
            problem = design, present.y, self.quantile, self.alpha, self.fit_intercept
            if "highs" not in solver:
                found = (quantile.on_working_set if screened else quantile.interior_point)(*problem)
                if found.failure and self.solver == "auto":  # a faint penalty on wide X leaves its steps singular
                    solver = "highs"
            if "highs" in solver:
                found = quantile.highs(*problem, solver, self.solver_options)
        if found.failure:
            _warn(f"QuantileRegressor did not converge: {found.failure}", ConvergenceWarning)
        return self._attributes(data, found.theta, design.centre) | {"n_iter_": found.n_iter}


class TheilSenRegressor(_Robust):
    """The spatial median of least-squares fits on small subsets of the rows.

    The median is taken with the columns standardised, so units do not matter. Singular subsets are not used.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,)
    intercept_ : float
    breakdown_ : float
        About the share of the rows that may be arbitrarily wrong.
    n_subpopulation_ : int
        The number of subsets.
    n_iter_ : int
        The iterations of the spatial median.
    """

    max_subpopulation: Annotated[float, number(1)("With more subsets than this, so many are drawn at random.")] = 1e4
    n_subsamples: Annotated[
        int | None, (NONE | integer(1))("The rows in a subset. None is the least, which is the most robust.")
    ] = None
    max_iter: MaxIter = 300
    tol: Annotated[float, number(0)("The relative accuracy of the spatial median.")] = 1e-3
    random_state: RandomState = None
    verbose: Verbose = False

    def fit(self, X: Input, y: Input) -> Self:
        """Fit the model."""
        return self._checked_fit(X, y)

    def _fit(self, data: Data, **options: Any) -> Fitted:
        n, p = data.X.shape
        least = min(p + self.fit_intercept, n)
        if not least <= (size := self.n_subsamples or least) <= n:
            raise ValueError(f"Invalid parameter n_subsamples={size}: it must be from {least} to n_samples={n}.")
        every = math.comb(n, size) if min(size, n - size) < 64 else math.inf
        count = int(min(every, self.max_subpopulation))
        figures = {"breakdown_": 1 - (0.5 ** (1 / size) * (n - size + 1) + size - 1) / n, "n_subpopulation_": count}
        if self.verbose:
            print(f"Breakdown point: {figures['breakdown_']:.3g}. Number of subpopulations: {count}.")
        fits = None if size == n else SubsetFits(data.X, data.y, self.fit_intercept)
        if fits is None or not fits.size:
            only = LinearRegression(fit_intercept=self.fit_intercept)._fit(data)
            return figures | {"coef_": only["coef_"], "intercept_": only["intercept_"], "n_iter_": 1}
        check_room("The subsets", (count, size), 24)
        if count == every:
            subsets, seed = (
                np.fromiter(chain.from_iterable(combinations(range(n), size)), np.intp).reshape(count, size),
                None,
            )
        else:
            subsets, seed = np.empty((count, size), np.intp), draw_seed(self.random_state)
        with progress(count, "subset", self.verbose) as advance:
            models, sound = fits.fit(subsets, seed, advance=advance)
        if not sound.any():
            raise ValueError(
                "Every subset of the rows is singular. Remove nearly dependent columns, or raise n_subsamples."
            )
        median, n_iter, converged = spatial_median(models[sound], self.tol, self.max_iter)
        if not converged:
            _warn(f"Maximum number of iterations {self.max_iter} reached in spatial median.", ConvergenceWarning)
        theta = fits.parameters(median[None])[:, 0]
        theta[-1] += fits.level
        return figures | self._attributes(data, theta, fits.shift) | {"n_iter_": n_iter}
