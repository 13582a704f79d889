"""A few passes of Newton's method, for logistic regression, the GLMs, Huber, and ridge on very many features."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from linmod._core.base import Data
from linmod._core.classifier import class_factors, encode
from linmod._core.inputs import as_floats, as_matrix
from linmod._core.linear import linear_attributes
from linmod._core.sources import Source
from linmod._core.typing import Array, Fitted
from linmod._design.design import Design
from linmod._design.moments import Moments
from linmod._estimators.batch_moments import TooWideError, all_classes
from linmod._estimators.generalized import previous_parameters
from linmod._estimators.glm import _GLM
from linmod._estimators.robust import HuberRegressor
from linmod._matrix import Matrix
from linmod._solvers.losses import Loss
from linmod._solvers.objective import Limits, Objective, Result, Status
from linmod._solvers.online import Spread
from linmod._solvers.penalty import Penalty
from linmod._solvers.remote import RemoteSearch, local_model, start_from
from linmod.exceptions import ConvergenceWarning, _warn

_SOLVERS = "auto", "newton-cholesky", "newton-cd-gram", "newton-cg"


class _Survey(NamedTuple):
    """The weight, means and variances of [X Y] for each class, or for all rows."""

    spreads: dict[Any, Spread]
    classes: Array | None
    model: Moments | None = None  # a `local_model`

    @staticmethod
    def with_start(estimator: Any, limit: int, needs_hessian: bool, data: Data) -> "_Survey":
        if needs_hessian:
            TooWideError.check(type(estimator).__name__, data.X.shape[1], limit)
        survey = _Survey.of(estimator, data)
        if data.X.shape[1] > limit:
            return survey
        if isinstance(estimator, _GLM):
            return survey._replace(model=local_model(data.X, *estimator._rows(data, False), estimator._loss()))
        if survey.classes is None or len(survey.classes) != 2 or estimator.class_weight is not None:
            return survey
        y = 1.0 * (data.y == survey.classes[1])
        return survey._replace(model=local_model(data.X, y, data.weights, None, Loss("logistic")))

    @staticmethod
    def of(estimator: Any, data: Data) -> "_Survey":
        if estimator._estimator_type != "classifier":
            weights = estimator._rows(data, False)[1] if isinstance(estimator, _GLM) else data.weights
            return _Survey({None: spread} if (spread := _spread(data.X, data.Y, weights)) else {}, None)
        if data.y.ndim == 2:
            raise ValueError("Several labels to a row need all the features' moments. Raise max_features.")
        classes, codes = encode(data.y)
        if estimator.class_weight is None:  # then only the classes' totals matter
            whole, totals = _spread(data.X, None, data.weights), np.bincount(codes, data.weights).tolist()
            spreads = [whole._replace(count=total) if whole and total else None for total in totals]
        else:
            spreads = [
                _spread(data.X, None, (codes == c) * (1.0 if data.weights is None else data.weights))
                for c in range(len(classes))
            ]
        return _Survey({label: s for label, s in zip(classes.tolist(), spreads, strict=True) if s}, classes)

    @staticmethod
    def merge(first: "_Survey", second: "_Survey", rows: int) -> "_Survey":
        merged = {
            key: first.spreads[key].merge(new) if key in first.spreads else new for key, new in second.spreads.items()
        }
        classes = (
            None if first.classes is None or second.classes is None else all_classes(first.classes, second.classes)
        )
        model = first.model.merge(second.model) if first.model and second.model else first.model or second.model
        return _Survey(first.spreads | merged, classes, model)

    def stand_in(self, template: Data, constant: list[int]) -> Data:
        """Two rows for each class, which have its weight, means and variances, but for some `constant` columns."""
        if not self.spreads:
            raise ValueError("exposure_feature is 0 on every row that has weight.")
        absent, p = next(iter(self.spreads.values()))._replace(count=0), template.X.shape[1]
        spreads = [self.spreads.get(key, absent) for key in ([None] if self.classes is None else self.classes.tolist())]
        weights, means, variances, _ = map(np.array, zip(*spreads, strict=True))
        variances[:, constant] = 0
        rows = np.vstack([means + np.sqrt(variances), means - np.sqrt(variances)])
        y = rows[:, p:].reshape(2, *template.y.shape[1:]).copy() if self.classes is None else np.tile(self.classes, 2)
        return template._replace(X=as_matrix(rows[:, :p].copy())[0], y=y, weights=np.tile(weights / 2, 2))


def _spread(X: Matrix, Y: Array | None, weights: Array | None) -> Spread | None:
    if weights is not None and not weights.any():
        return None
    parts = [Design(X, weights, False)] + ([] if Y is None else [Design(Matrix(Y), weights, False, "y")])
    mean, variance = (np.concatenate([getattr(part, name) for part in parts]) for name in ("mean", "variance"))
    return Spread(parts[0].total_weight, mean, variance, np.zeros(0))  # type: ignore[arg-type]


def _read_labels(classes: Array, targets: Array, factors: Array | None, data: Data) -> tuple[Array, Array | None, None]:
    present, codes = encode(data.y)
    places = np.searchsorted(classes, present).clip(max=len(classes) - 1)
    if (strays := classes[places] != present).any():
        row = strays[codes].argmax()
        raise ValueError(f"y has {data.y[row]} at row {row}, which the first pass did not.")
    weights = (
        data.weights if factors is None else factors[places][codes] * (1 if data.weights is None else data.weights)
    )
    return targets[places][codes], weights, None


def _read_target(target: int, level: float, limit: float, data: Data) -> tuple[Array, Array | None, None]:
    return np.clip(data.Y[:, target] - level, -limit, limit), data.weights, None


def _read_glm(estimator: Any, data: Data) -> tuple[Array, Array | None, Array | None]:
    return estimator._rows(data, False)


def _label_reader(estimator: Any, data: Data, objective: Objective) -> Any:
    labels = encode(data.y)
    factors = class_factors(estimator.class_weight, labels, data.weights)
    return partial(_read_labels, labels.classes, objective.y[: len(labels.classes)], factors)


def fit_by_newton(estimator: Any, source: Source, limit: int) -> Fitted:
    source.expect_passes()
    name, solver = type(estimator).__name__, getattr(estimator, "solver", "auto")
    if not hasattr(estimator, "_plan"):
        survey = source.reduce(partial(_Survey.of, source.estimator), _Survey.merge)
        return (_fit_huber if isinstance(estimator, HuberRegressor) else _fit_ridge)(estimator, source, survey, limit)
    if solver not in _SOLVERS:
        raise ValueError(
            f"When the rows are not in one place, {name}'s solver must be one of {_SOLVERS}, not {solver!r}."
        )
    glm, l1_ratio = isinstance(estimator, _GLM), estimator._l1_share()
    alpha = estimator.alpha if glm else estimator._alpha()
    bounded = estimator.positive or estimator.lower_bounds is not None or estimator.upper_bounds is not None
    needs_hessian = bool(alpha * l1_ratio) or bounded or solver in ("newton-cholesky", "newton-cd-gram")
    survey = source.reduce(partial(_Survey.with_start, source.estimator, limit, needs_hessian), _Survey.merge)
    template = source.template()
    data = survey.stand_in(template, [*estimator._fixed(template), -1] if glm else [])
    plan, results = estimator._plan(data, 0.0)._replace(data=template), []
    own: Fitted = {"solver_": "newton-cg"}
    for fitter in estimator._fitters(plan):
        objective, theta = fitter.objective, fitter.theta
        fitter.penalise(*plan.strengths(np.array([alpha]), l1_ratio)[0])
        side = template.X.shape[1] * objective.loss.outputs
        if needs_hessian:
            TooWideError.check(name, side, limit)
        if whole := side <= limit and solver != "newton-cg":
            own["solver_"] = "newton-cholesky" if objective.smooth else "newton-cd-gram"
        reader = partial(_read_glm, source.estimator) if glm else _label_reader(estimator, data, objective)
        if theta is None and survey.model and (survey.classes is None or len(survey.classes) == 2):
            theta = start_from(survey.model, objective)
        search = RemoteSearch(source, reader, objective, whole)
        result = search.minimise(theta, estimator._limits())
        if hasattr(estimator, "dispersion"):
            result, loss = estimator._with_dispersion(
                result, objective.loss, partial(_refit, search, estimator._limits()), search.best_dispersion
            )
            own |= {"dispersion_": float(loss.parameter), "_family": loss[:4]}
        results.append(result)
    estimator._report([result.status for result in results])
    counts = {} if glm else {"n_iter_": np.array([result.status.n_iter for result in results], np.int32)}
    return estimator._attributes(plan, results) | counts | own


def _refit(search: RemoteSearch, limits: Limits, loss: Loss, theta: Array) -> Result:
    search.objective = search.objective.under(loss)
    return search.minimise(theta, limits)


def _fit_ridge(estimator: Any, source: Source, survey: _Survey, limit: int) -> Fitted:
    """One target at a time."""
    template = source.template()
    data, labels = estimator._regression(labelled := survey.stand_in(template, []))
    design, targets = Design(data.X, data.weights, data.centred), Design(Matrix(data.Y), data.weights, data.centred)
    alphas = np.full(data.Y.shape[1], as_floats(estimator.alpha, "alpha"))
    if not (alphas > 0).all():
        TooWideError.check("Ridge with alpha=0", template.X.shape[1], limit)
    limits, results, levels = Limits(estimator.tol / 100, estimator.max_iter or 100), [], targets.centre * (not labels)
    for i, level in enumerate(levels):
        objective = Objective(design, data.Y[:, i] - level, Loss("squared"), Penalty(), data.centred)
        objective.penalise(0, alphas[i])
        reader = _label_reader(estimator, labelled, objective) if labels else partial(_read_target, i, level, np.inf)
        results.append(RemoteSearch(source, reader, objective, False).minimise(None, limits))
    theta, statuses = np.hstack([point.theta for point, _ in results]), [status for _, status in results]
    _warn_if_short(estimator, statuses)
    fitted = linear_attributes(
        template._replace(y=data.y), theta[:-1].T, design.centre, theta[-1] + levels, len(levels) == 1
    )
    return fitted | labels | {"n_iter_": np.array([status.n_iter for status in statuses]), "solver_": "newton-cg"}


def _fit_huber(estimator: Any, source: Source, survey: _Survey, limit: int) -> Fitted:
    """Huge outliers would hide the other rows' loss in rounding, so y is clipped beyond the reach of the last fit."""
    data = survey.stand_in(template := source.template(), [])
    design, targets = Design(data.X, data.weights, data.centred), Design(Matrix(data.Y), data.weights, data.centred)
    objective = Objective(design, np.zeros(2), Loss("huber", estimator.epsilon), Penalty(), data.centred)
    objective.penalise(0, estimator.alpha)
    level, scale, n_iter = targets.centre[0], (targets.squares[0] / design.total_weight) ** 0.5 or 1e-150, 0
    if (theta := previous_parameters(estimator, design, 1)) is not None:
        theta[-1] -= level
    bound, extent = np.inf, targets.squares[0] ** 0.5
    for _ in range(30):
        search = RemoteSearch(
            source, partial(_read_target, 0, level, bound), objective, template.X.shape[1] <= limit, scale
        )
        point, status = search.minimise(theta, Limits(estimator.tol, estimator.max_iter))
        coef, move, scale, n_iter = point.theta[:-1], point.theta[-1, 0], search.scale, n_iter + status.n_iter
        reach = np.abs(coef[:, 0]) @ np.sqrt(design.squares) + estimator.epsilon * scale
        level, theta = level + move, np.vstack([coef, 0])
        if reach + abs(move) < bound and min(bound, extent) <= 1e3 * reach:
            break
        bound = 10 * reach
    _warn_if_short(estimator, [status])
    fitted = linear_attributes(template, coef.T, design.centre, np.array([level]), True)
    return fitted | {"scale_": float(scale), "n_iter_": min(n_iter, estimator.max_iter)}


def _warn_if_short(estimator: Any, statuses: list[Status]) -> None:
    if short := [status.n_iter for status in statuses if not status.converged]:
        _warn(f"{type(estimator).__name__} failed to converge after {short[0]} iterations.", ConvergenceWarning)
