"""Jobs for logistic regression and generalized linear models."""

from importlib import import_module
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.special import log_softmax, xlogy

from .job import MANY, Job, scikit_learn_with


def glum(X: Any, y: np.ndarray, **settings: Any) -> dict[str, Any]:
    def run(tol: float) -> Any:
        return import_module("glum").GeneralizedLinearRegressor(gradient_tol=tol, **settings).fit(X, y)

    return {"glum": run} if X.shape[1] <= 200 else {}


def logistic(X: Any, y: np.ndarray, alpha: float, l1_ratio: float = 0) -> Job:
    def fit(library: Any, tol: float, **options: Any) -> Any:
        return library.LogisticRegression(C=1 / alpha, l1_ratio=l1_ratio, tol=tol, max_iter=MANY, **options).fit(X, y)

    def loss(model: Any) -> float:
        W = np.atleast_2d(model.coef_)
        scores = X @ W.T + model.intercept_
        chances = log_softmax(np.c_[np.zeros(len(y)), scores] if len(W) == 1 else scores, 1)[np.arange(len(y)), y]
        return alpha * (l1_ratio * np.abs(W).sum() + (1 - l1_ratio) / 2 * (W**2).sum()) - chances.sum()

    job = Job(fit, loss)
    if l1_ratio:
        job.variants = scikit_learn_with(solver="liblinear", intercept_scaling=1e4)
        model = lambda tol: import_module("skglm").SparseLogisticRegression(alpha / len(y), tol=tol, max_iter=500)  # noqa: E731
        job.others = {"skglm": lambda tol: model(tol).fit(X, y)}
        return job
    job.variants = scikit_learn_with(solver="newton-cg")
    if X.shape[1] * (y.max() + 1) <= 1000 and not sp.issparse(X):
        job.variants |= scikit_learn_with(solver="newton-cholesky")
    if y.max() == 1:
        job.others = glum(X, y, family="binomial", alpha=alpha / len(y), l1_ratio=0)
    return job


def cross_validation(X: np.ndarray, y: np.ndarray) -> Job:
    def fit(library: Any, tol: float, **options: Any) -> Any:
        options["use_legacy_attributes"] = False
        model = library.LogisticRegressionCV(scoring="neg_log_loss", tol=tol, max_iter=MANY, **options).fit(X, y)
        return np.sort(model.scores_.mean(0).ravel())

    return Job.matching(fit, 1e-3, variants=scikit_learn_with(n_jobs=-1))


def poisson(X: np.ndarray, y: np.ndarray, alpha: float) -> Job:
    def loss(model: Any) -> float:
        mean = np.exp(X @ model.coef_ + model.intercept_)
        return np.mean(xlogy(y, y / mean) - y + mean) + alpha / 2 * model.coef_ @ model.coef_

    return Job(
        lambda library, tol, **options: library.PoissonRegressor(alpha=alpha, tol=tol, max_iter=MANY, **options).fit(
            X, y
        ),
        loss,
        variants=scikit_learn_with(solver="newton-cholesky"),
        others=glum(X, y, family="poisson", alpha=alpha, l1_ratio=0),
    )
