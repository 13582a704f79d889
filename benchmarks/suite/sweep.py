"""Every estimator and function against scikit-learn's, at default settings, over shapes and forms of data.

Each is run on every shape as a C-ordered array, and on two shapes in every other form. Where linmod is not twice as
fast and scikit-learn's default stops short of linmod's objective, scikit-learn's `tol` is tightened until it does not.
The epoch at which a stochastic estimator stops is a matter of chance, so linmod runs as many as scikit-learn did.
"""

import inspect
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp
import sklearn.linear_model
import sklearn.preprocessing
from scipy.special import log_softmax, xlogy
from sklearn.model_selection import StratifiedKFold
from threadpoolctl import threadpool_limits

import linmod

from .data import classification, counts, gaussian, regression

SHAPES = {
    "tiny": (50, 5),
    "small": (1000, 20),
    "tall": (30_000, 60),
    "square": (400, 400),
    "wide": (100, 3000),
    "huge-tall": (2_000_000, 100),
    "huge-wide": (2000, 50_000),
}
FORMS = "C", "F", "float32", "CSR", "CSC", "frame", "weights", "one-thread"
VARIED = "tall", "wide"

# scikit-learn takes minutes, or more memory than there is, on these shapes.
NOT_HUGE = "huge-tall", "huge-wide"
LEFT_OUT = {
    "ARDRegression": ("square", "wide", "huge-wide"),
    "BayesianRidge": ("huge-wide",),
    "HuberRegressor": ("huge-wide",),
    "PolynomialFeatures": ("wide", *NOT_HUGE),
    "QuantileRegressor": ("tall", *NOT_HUGE),
    "RANSACRegressor": ("square", "wide", "huge-wide"),
    "TheilSenRegressor": ("tall", *NOT_HUGE),
    "LassoLarsIC": ("square", "wide", "huge-wide"),
    "LogisticRegression-l1": NOT_HUGE,
}


def names() -> list[str]:
    shared = set(linmod.__all__) & {*sklearn.linear_model.__all__, "PolynomialFeatures"}
    return sorted([*shared, "LogisticRegression-3", "LogisticRegression-l1"], key=str.lower)


class Cell(NamedTuple):
    name: str
    shape: str
    form: str

    def __str__(self) -> str:
        return "/".join(self)


def cells(huge: bool) -> Iterator[Cell]:
    for shape in SHAPES:
        for form in FORMS if shape in VARIED else FORMS[:1]:
            for name in names():
                slow = NOT_HUGE * (not huge or name.endswith("CV") or name.startswith("MultiTask"))
                if shape not in LEFT_OUT.get(name, ()) + slow:
                    yield Cell(name, shape, form)
    for form in FORMS[1:]:  # for those that have neither varied shape
        yield from (Cell(name, "small", form) for name in ("QuantileRegressor", "TheilSenRegressor"))


@cache
def _matrix(shape: str, sparse: bool) -> np.ndarray:
    X = gaussian(*SHAPES[shape])
    return X * (np.random.default_rng(0).random(X.shape) < 0.1) * 3 if sparse else X


def _targets(name: str, X: np.ndarray) -> np.ndarray:
    informative = min(X.shape[1], 20)
    if "Class" in name or name.startswith(("Logistic", "Perceptron")):
        return classification(X, informative, 3 if name.endswith("-3") else 2)[1]
    if name.startswith(("Poisson", "Gamma", "Tweedie")):
        return counts(X, informative)[1] + 0.1
    return 20 * regression(X, informative, 5 if name.startswith("MultiTask") else None)[1]  # so that alpha=1 is apt


def _call(cell: Cell, X: Any, y: np.ndarray) -> Callable[..., Any] | None:
    """From a library and settings to a result; or None if there are no weights to give."""
    name, weights = (
        cell.name.partition("-")[0],
        {"sample_weight": np.linspace(0.5, 1.5, len(y))} if cell.form == "weights" else {},
    )
    stock = getattr(sklearn.linear_model, name, sklearn.preprocessing.PolynomialFeatures)
    if weights and "sample_weight" not in inspect.signature(getattr(stock, "fit", stock)).parameters:
        return None
    if name[0].isupper():
        own = {"LogisticRegression-l1": {"l1_ratio": 1}, "QuantileRegressor": {"alpha": 0.01}}.get(cell.name, {})
        own |= {"use_legacy_attributes": False} if name == "LogisticRegressionCV" else {}
        own |= {"random_state": 0} if "random_state" in stock().get_params() else {}

        def fit(library: Any, **settings: Any) -> Any:
            solver = (
                {"solver": "liblinear"} if "l1_ratio" in own and library is not linmod else {}
            )  # its default has no L1
            model = getattr(library, name, stock)(**own, **solver, **settings)
            return model.fit_transform(X) if name == "PolynomialFeatures" else model.fit(X, y, **weights)

        return fit
    if name.endswith("_gram"):
        if cell.form in ("CSR", "CSC", "frame") or X.shape[1] > 5000:
            return None
        arguments, options = ((X.T @ y, X.T @ X), {"n_samples": len(y)}) if "lars" in name else ((X.T @ X, X.T @ y), {})
    else:
        arguments, options = (X, y, 1.0) if name == "ridge_regression" else (X, y), weights
    return lambda library, **settings: getattr(library, name)(*arguments, **options, **settings)


def objective(model: Any, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> float | None:
    """For the estimators whose solvers may stop short."""
    name, W = type(model).__name__, np.atleast_2d(getattr(model, "coef_", 0)).astype(float)
    if name == "LogisticRegressionCV":  # the geometric mean along the path of the first fold
        rows, path = next(StratifiedKFold().split(X, y))[0], model.coefs_paths_[0, 0, :, 0]
        margins = (X[rows] @ path[:, :-1].T + path[:, -1]) * (1 - 2 * y[rows, None])
        return np.exp(
            np.log(weights[rows] @ np.logaddexp(0, margins) + model.alphas_ / 2 * (path[:, :-1] ** 2).sum(1)).mean()
        )
    if name not in OBJECTIVES:
        return None
    ratio = {"Lasso": 1, "MultiTaskLasso": 1}.get(name, getattr(model, "l1_ratio", 0))
    sizes = np.linalg.norm(W, axis=0) if "MultiTask" in name else np.abs(W)
    penalty = ratio * sizes.sum() + (1 - ratio) * (W**2).sum() / 2
    loss = OBJECTIVES[name](X @ W.T + model.intercept_, y.reshape(len(y), -1), model).sum(1) @ weights
    if name in ("Ridge", "LinearRegression", "HuberRegressor", "LogisticRegression"):
        return loss + penalty * (1 if name == "LogisticRegression" else getattr(model, "alpha", 0))
    return loss / weights.sum() + model.alpha * penalty


def _log_loss(Z: np.ndarray, Y: np.ndarray, model: Any) -> np.ndarray:
    return -np.take_along_axis(log_softmax(np.c_[0 * Z, Z] if Z.shape[1] == 1 else Z, 1), Y, 1)


def _huber(Z: np.ndarray, Y: np.ndarray, model: Any) -> np.ndarray:
    sizes = np.abs(Y - Z) / model.scale_
    return model.scale_ * (1 + sizes**2 - np.maximum(sizes - model.epsilon, 0) ** 2) / 2


OBJECTIVES = {
    "LogisticRegression": _log_loss,
    "HuberRegressor": _huber,
    "PoissonRegressor": lambda Z, Y, _: xlogy(Y, Y) - Y * Z - Y + np.exp(Z),
    "GammaRegressor": lambda Z, Y, _: Z - np.log(Y) + Y * np.exp(-Z) - 1,
} | dict.fromkeys(
    ["LinearRegression", "Ridge", "Lasso", "ElasticNet", "MultiTaskLasso", "MultiTaskElasticNet", "TweedieRegressor"],
    lambda Z, Y, _: (Y - Z) ** 2 / 2,
)


def _timed(call: Callable[[], Any]) -> tuple[float, Any]:
    times: list[float] = []
    while not times or (sum(times) < 0.06 and len(times) < 9) or (len(times) < 2 and times[0] < 0.2):
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
    return min(times), result


def prepare(cell: Cell) -> tuple[Callable[..., Any] | None, np.ndarray, np.ndarray]:
    if cell.shape in NOT_HUGE and _matrix.cache_info().currsize > 1:
        _matrix.cache_clear()
    dense = _matrix(cell.shape, cell.form in ("CSR", "CSC"))
    forms = {
        "F": np.asfortranarray,
        "float32": np.float32,
        "CSR": sp.csr_matrix,
        "CSC": sp.csc_matrix,
        "frame": pd.DataFrame,
    }
    X, y = forms.get(cell.form, np.asarray)(dense), _targets(cell.name, dense)
    return _call(cell, X, y.astype(np.float32) if cell.form == "float32" and y.dtype == float else y), dense, y


def measure(cell: Cell) -> tuple[float, float, bool] | None:
    """linmod's seconds, scikit-learn's, and whether its `tol` was tightened; or None if it cannot do this."""
    call, X, y = prepare(cell)
    if call is None:
        return None
    weights = np.linspace(0.5, 1.5, len(y)) if cell.form == "weights" else np.ones(len(y))
    with threadpool_limits(1) if cell.form == "one-thread" else nullcontext():
        try:
            theirs, result = _timed(lambda: call(sklearn.linear_model))
        except (TypeError, ValueError, AttributeError, KeyError, OverflowError):
            return None
        time.sleep(0.1 * (theirs > 5e-4))  # its BLAS threads stop spinning
        epochs = {"max_iter": result.n_iter_, "tol": None} if hasattr(result, "partial_fit") else {}
        ours, model = _timed(lambda: call(linmod, **epochs))
        goal, tightened = objective(model, X, y, weights) if theirs < 2 * ours else None, False
        for tol in 1e-5, 1e-6, 1e-8, 1e-10:
            if goal is None or theirs > 2.5 * ours or objective(result, X, y, weights) <= goal * (1 + 1e-6) + 1e-9:
                break
            settings = {"tol": tol} | ({"max_iter": 1000} if hasattr(result, "max_iter") else {})
            (theirs, result), tightened = _timed(lambda settings=settings: call(sklearn.linear_model, **settings)), True
    return ours, theirs, tightened
