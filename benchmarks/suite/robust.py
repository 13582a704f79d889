"""Jobs for robust regression."""

from importlib import import_module
from typing import Any

import numpy as np

from .data import Data, regression
from .job import MANY, Job


def spoilt(X: np.ndarray, share: float) -> Data:
    y, rng = regression(X, X.shape[1])[1], np.random.default_rng(16)
    return X, np.where(rng.random(len(y)) < share, y + rng.uniform(3, 20, len(y)), y)


def huber(X: np.ndarray, y: np.ndarray) -> Job:
    def loss(model: Any) -> float:
        sizes = np.abs(y - model.predict(X)) / model.scale_
        clipped = np.minimum(sizes, 1.35)
        return model.scale_ * (1 + clipped * (2 * sizes - clipped)).sum() + 1e-4 * model.coef_ @ model.coef_

    return Job(lambda library, tol: library.HuberRegressor(tol=tol, max_iter=MANY).fit(X, y), loss)


def quantile(X: np.ndarray, y: np.ndarray, level: float) -> Job:
    def fit(library: Any, tol: float) -> np.ndarray:
        solver = "auto" if library.__name__ == "linmod" else "highs-ipm"
        model = library.QuantileRegressor(quantile=level, alpha=0, solver=solver).fit(X, y)
        return np.append(model.coef_, model.intercept_)

    def loss(theta: np.ndarray) -> float:
        residuals = y - X @ theta[:-1] - theta[-1]
        return residuals @ (level - (residuals < 0))

    def statsmodels(tol: float) -> np.ndarray:
        model = import_module("statsmodels.api").QuantReg(y, np.c_[X, np.ones(len(y))])
        return model.fit(level, p_tol=tol, max_iter=MANY).params

    return Job(fit, loss, others={"statsmodels": statsmodels})


def resampling(name: str, X: np.ndarray, y: np.ndarray) -> Job:
    """The subsets differ, so a median residual within a half of the best counts as accurate."""

    def fit(library: Any, tol: float) -> Any:
        return getattr(library, name)(random_state=0).fit(X, y)

    return Job(fit, lambda model: np.median(np.abs(y - model.predict(X))), 0.5, False)
