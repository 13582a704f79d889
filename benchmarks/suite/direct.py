"""Jobs for least squares, ridge, Bayesian regression and polynomial features."""

from importlib import import_module
from typing import Any

import numpy as np
import scipy.sparse as sp

from .job import Job, scikit_learn_with


def ridge(X: Any, y: np.ndarray, alpha: float) -> Job:
    def fit(library: Any, tol: float, **options: Any) -> Any:
        return (library.Ridge(alpha, tol=tol, **options) if alpha else library.LinearRegression(tol=tol)).fit(X, y)

    def loss(model: Any) -> float:
        return ((X @ model.coef_ + model.intercept_ - y) ** 2).sum() + alpha * model.coef_ @ model.coef_

    variants = scikit_learn_with(solver="lsqr") if alpha else {}
    if not sp.issparse(X) and X.shape[0] > X.shape[1]:
        variants["intelex"] = ("sklearnex.linear_model", {})
    return Job(fit, loss, 1e-6 if sp.issparse(X) else 1e-10, variants=variants)


def same(name: str, X: np.ndarray, y: np.ndarray, *arguments: Any) -> Job:
    """An estimator that is judged by its coefficients."""
    return Job.matching(lambda library, tol: getattr(library, name)(*arguments).fit(X, y).coef_, 1e-3, iterative=False)


def polynomial(X: Any, degree: int) -> Job:
    def fit(library: Any, tol: float) -> Any:
        home = library if library.__name__ == "linmod" else import_module("sklearn.preprocessing")
        return home.PolynomialFeatures(degree).fit_transform(X)

    return Job.matching(fit, 1e-12, iterative=False)
