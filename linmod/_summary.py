"""Standard errors, tests and intervals for unpenalised fits."""

import html
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from linmod import _backend
from linmod._core.base import Data
from linmod._core.classifier import encode
from linmod._core.inputs import as_floats, as_matrix, as_weights
from linmod._core.linear import as_vector
from linmod._core.params import SHARE, check_arguments, one_of
from linmod._core.prediction import linear_scores
from linmod._core.typing import Array, Input
from linmod._estimators.elastic_net import ElasticNet
from linmod._estimators.glm import _GLM
from linmod._estimators.logistic import LogisticRegression
from linmod._estimators.ridge import LinearRegression, Ridge
from linmod._solvers.inference import Information, has_dispersion, log_likelihood, rows_of
from linmod._solvers.losses import Loss
from linmod._solvers.penalty import Penalty

_INVALID = "so its standard errors and p-values would not be valid"


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """What `summary` returns. It prints as a table. Each array has the intercept first, if there is one.

    Attributes
    ----------
    names : list of str
    coef, std_error, statistic, p_value : ndarray of shape (n_terms,)
        The statistic is t for least squares with `cov_type="nonrobust"`, and otherwise z. Tests are two-sided.
    conf_int : ndarray of shape (n_terms, 2)
    covariance : ndarray of shape (n_terms, n_terms)
    deviance, log_likelihood, aic, bic : float
    dispersion : float
        Pearson's estimate; or 1 for the logistic, Poisson and negative binomial models.
    n_obs, df_resid : float
        The total weight, and that less the number of terms.
    """

    __module__ = "linmod"

    model: str
    cov_type: str
    test: str
    level: float
    has_intercept: bool
    names: list[str]
    coef: Array
    std_error: Array
    statistic: Array
    p_value: Array
    conf_int: Array
    covariance: Array
    deviance: float
    log_likelihood: float
    aic: float
    bic: float
    dispersion: float
    n_obs: float
    df_resid: float

    def _columns(self) -> dict[str, Array]:
        own = {name: getattr(self, name) for name in ("coef", "std_error", "statistic", "p_value")}
        return own | {"conf_low": self.conf_int[:, 0], "conf_high": self.conf_int[:, 1]}

    def to_frame(self, backend: str = "pandas") -> Any:
        """Return the table as a "pandas", "polars" or "pyarrow" frame. The names are its index, or a column "term"."""
        import narwhals.stable.v2 as nw

        frame = nw.from_dict({"term": self.names} | self._columns(), backend=backend).to_native()  # type: ignore[arg-type]
        return frame.set_index("term") if backend == "pandas" else frame

    def _table(self) -> tuple[str, list[list[str]], str]:
        tail = (1 - self.level) / 2
        rows = [["", "coef", "std error", self.test, f"P>|{self.test}|", f"[{tail:.3g}", f"{1 - tail:.4g}]"]]
        for name, *values in zip(self.names, *self._columns().values(), strict=True):
            rows.append(
                [
                    name if name.isprintable() else repr(name),
                    *map(format, values, (".5g", ".4g", ".2f", ".2g", ".4g", ".4g")),
                ]
            )
        title = f"{self.model} on {self.n_obs:,.10g} observations, with {self.cov_type} standard errors"
        return (
            title,
            rows,
            f"deviance {self.deviance:.6g}, AIC {self.aic:.6g}, BIC {self.bic:.6g}, dispersion {self.dispersion:.4g}",
        )

    def __repr__(self) -> str:
        title, rows, figures = self._table()
        first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
        lines = ["  ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in rows]
        rule = "-" * len(lines[0])
        return "\n".join([title, lines[0], rule, *lines[1:], rule, figures])

    def _repr_html_(self) -> str:
        title, (head, *rows), figures = self._table()
        body = "".join(
            f"<tr><th class='tex2jax_ignore'>{html.escape(name)}</th><td>{'</td><td>'.join(cells)}</td></tr>"
            for name, *cells in rows
        )
        top = "".join(f"<th>{html.escape(cell)}</th>" for cell in head)
        table = f"<table><thead><tr>{top}</tr></thead><tbody>{body}</tbody></table>"
        return f"<p>{html.escape(title)}</p>{table}<p>{figures}</p>"


def summary(
    model: Any,
    X: Input,
    y: Input,
    sample_weight: Input = None,
    cov_type: str = "nonrobust",
    *,
    groups: Input = None,
    level: float = 0.95,
) -> Summary:
    """Return the inference for an unpenalised least-squares, binary logistic or GLM fit.

    Parameters
    ----------
    model : estimator
        Fitted on these very X, y and sample_weight.
    sample_weight : array of shape (n_samples,), optional
        Frequencies: a weight of 3 is three identical observations. For weights that are precisions, scale them to a
        mean of 1 over the rows where they are not 0, and keep `cov_type="nonrobust"`.
    cov_type : "nonrobust", "HC0", "HC1", "HC3" or "cluster"
        The model's own covariance, or a sandwich that allows for wrong variances, or also for dependence in `groups`.
    groups : array of shape (n_samples,), optional
        Each row's cluster.
    level : float
        Of the confidence intervals.
    """
    kinds = one_of("nonrobust", "HC0", "HC1", "HC3", "cluster")
    check_arguments("summary", cov_type=(cov_type, kinds), level=(level, SHARE))
    if (groups is None) == (cov_type == "cluster"):
        raise ValueError("cov_type='cluster' and groups go together: give both or neither.")
    data, loss, predictor, columns = _problem(model, X, y, sample_weight)
    y, weights, intercept = (
        data.y,
        np.ones(len(data.y)) if data.weights is None else data.weights,
        bool(model.fit_intercept),
    )
    names = ["intercept"] * intercept + [f"x{j}" if data.names is None else str(data.names[j]) for j in columns]
    coef = np.append(np.ravel(model.intercept_)[: int(intercept)], as_floats(model.coef_, "coef_").ravel()[columns])
    n, k, rows = float(weights.sum()), len(coef), rows_of(loss, y, predictor)
    if n <= k:
        raise ValueError(f"The {n:g} observations (the total weight) leave none beyond the {k} terms, {_INVALID}.")
    if not len(columns):
        raise ValueError("summary needs a column whose coefficient is fitted.")
    X = data.X if len(columns) == data.X.shape[1] else as_matrix(data.X.source[:, columns])[0]
    information = Information(X, weights * rows.expected, intercept)
    if information.rank < len(columns):
        raise ValueError(
            f"The fit is rank deficient: its {len(columns)} columns have rank {information.rank}"
            f"{' beside the intercept' * intercept}, {_INVALID}. Drop constant or redundant columns."
        )
    pearson = float(np.einsum("i,i", weights, (y - rows.means) ** 2 / rows.variances))
    dispersion = pearson / (n - k) if has_dispersion(loss) else 1.0
    _check_optimum(information, loss, weights, rows.scores, dispersion, coef, model.coef_.dtype)
    if cov_type == "nonrobust":
        factor = information.outward * dispersion**0.5
    else:
        factor = information.sandwich(rows, weights, cov_type, None if groups is None else _clusters(groups, weights))
    errors, special, exact = (
        np.linalg.norm(factor, axis=1),
        _backend.special,
        loss.name == "squared" and cov_type == "nonrobust",
    )
    with np.errstate(divide="ignore", invalid="ignore"):  # an exact fit has errors of 0
        statistic = coef / errors
    reach = errors * (special.stdtrit(n - k, (1 + level) / 2) if exact else special.ndtri((1 + level) / 2))
    deviance = 2 * (loss.evaluate(y, weights, predictor[:, None].copy()).value - loss.least(y, weights))
    likelihood = log_likelihood(loss, y, weights, deviance, dispersion)
    counted = k + (getattr(model, "dispersion", None) == "estimate")
    return Summary(
        type(model).__name__, cov_type, "t" if exact else "z", level, intercept, names, coef, errors, statistic,
        2 * (special.stdtr(n - k, -abs(statistic)) if exact else special.ndtr(-abs(statistic))),
        np.column_stack([coef - reach, coef + reach]), factor @ factor.T, deviance, likelihood,
        2 * (counted - likelihood), counted * math.log(n) - 2 * likelihood, dispersion, n, n - k,
    )  # fmt: skip


def _problem(model: Any, X: Input, y: Input, sample_weight: Input) -> tuple[Data, Loss, Array, Array]:
    """The data, with y as the loss takes it; the loss; the linear predictor; and the columns that were fitted."""
    name = type(model).__name__
    if not isinstance(model, LinearRegression | Ridge | ElasticNet | LogisticRegression | _GLM):
        raise TypeError(f"summary takes linmod's unpenalised least-squares, binary logistic and GLM fits, not {name}.")
    X = model._checked_input(X)
    (n, p), coef = X.shape, np.atleast_2d(as_floats(model.coef_, "coef_"))
    if len(coef) > 1:
        raise ValueError(f"summary takes one target or two classes, but this {name} has {len(coef)}.")
    y = model._targets(y, n)
    data = Data(
        X,
        y.reshape(n) if y.size == n else as_vector(y, name),
        as_weights(sample_weight, n),
        vars(model).get("feature_names_in_"),
        model.fit_intercept,
    )
    penalty = model._penalty(data) if hasattr(model, "_penalty") else Penalty(lower=0.0 if model.positive else -np.inf)
    loss, offset, fixed = Loss("squared"), np.zeros(1), []
    if isinstance(model, LogisticRegression | _GLM):
        if getattr(model, "class_weight", None) is not None:
            raise ValueError(f"class_weight makes the fit no maximum of a likelihood, {_INVALID}.")
        plan = model._plan(data, 0.0)
        if isinstance(model, LogisticRegression) and not np.array_equal(plan.fitted["classes_"], model.classes_):
            raise ValueError(f"y has the classes {plan.fitted['classes_']}, but the model has {model.classes_}.")
        objective, fixed = plan.objectives[0], plan.fixed
        loss = model._fitted_loss() if isinstance(model, _GLM) else objective.loss
        data, offset = (
            data._replace(y=objective.y, weights=objective.weights),
            offset if objective.offset is None else objective.offset,
        )
    factor, lower, upper = (np.broadcast_to(part, p) for part in penalty.excluding(fixed, p)[:3])
    columns = np.flatnonzero((lower != 0) | (upper != 0))
    alpha = model._alpha() if isinstance(model, LogisticRegression) else np.max(getattr(model, "alpha", 0))
    if alpha and (factor[columns].any() or getattr(model, "solver", "") == "liblinear"):
        raise ValueError(
            f"This {name} is penalised (alpha={alpha:g}), which biases it, {_INVALID}. Refit with alpha=0."
        )
    if np.isfinite([lower[columns], upper[columns]]).any():
        raise ValueError(f"This {name} has bounds on its coefficients, {_INVALID}. Refit without them.")
    coef = coef[0] * np.isin(np.arange(p), columns)
    predictor = linear_scores(X, coef, model.intercept_) + offset
    if data.weights is not None:  # a row of weight 0 is absent, wherever its prediction lies
        predictor[data.weights == 0] = predictor[data.weights.argmax()]
    return data._replace(y=np.ascontiguousarray(data.y)), loss, predictor, columns


def _check_optimum(
    information: Information, loss: Loss, weights: Array, scores: Array, dispersion: float, coef: Array, dtype: Any
) -> None:
    """A step to the maximum of the likelihood must be a small share of a standard error, or lost in rounding."""
    length, level, change = information.newton_step(weights * scores)
    design, slopes, eps = information.design, np.abs(coef[information.intercept :]), np.finfo(dtype).eps
    spread, distance = (
        slopes @ np.sqrt(design.squares),
        (np.abs(coef[0]) + slopes @ np.abs(design.centre)) / information.level,
    )
    rounding = 10 * eps * spread + 100 * np.finfo(float).eps * distance
    if length > 1e-3 * dispersion + rounding**2 or level > 1e-3 * dispersion + (rounding + 2 * eps * distance) ** 2:
        raise ValueError(
            f"The model is not the fit to these data, {_INVALID}. Give the X, y and sample_weight that it was fitted "
            "on; if these are those, lower its tol."
        )
    if not loss.is_identity and np.abs(change[weights > 0]).max() > 0.5:
        raise ValueError(f"The likelihood has no finite maximum, as with separable classes, {_INVALID}.")


def _clusters(groups: Input, weights: Array) -> Array:
    groups = np.asarray(groups)
    if groups.shape != weights.shape:
        raise ValueError(f"groups must have shape {weights.shape}, not {groups.shape}.")
    try:
        if (missing := groups != groups).any():
            raise ValueError(f"row {missing.argmax()} has NaN")
        codes = encode(groups).codes
    except (TypeError, ValueError) as error:
        raise ValueError(f"groups must label every row, with labels of one type: {error}") from None
    if np.count_nonzero(np.bincount(codes, weights)) < 2:
        raise ValueError("groups must have at least two clusters.")
    return codes
