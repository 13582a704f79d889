"""Jobs for the lasso and the elastic net."""

import os
from typing import Any

import numpy as np
import scipy.sparse as sp

from .job import MANY, Job, scikit_learn_with


def top_alpha(X: Any, y: np.ndarray) -> float:
    return float(np.linalg.norm(X.T @ (y - y.mean(0)).reshape(len(y), -1), axis=1).max() / len(y))


def objective(X: Any, y: np.ndarray, W: np.ndarray, b: Any, alphas: Any, l1_ratio: float = 1, w: Any = None) -> Any:
    """For each column of W."""
    W = W.astype(float)
    error = np.average((X @ W + b - y.reshape(len(y), -1)) ** 2, 0, w) / 2
    return error + alphas * (l1_ratio * np.abs(W).sum(0) + (1 - l1_ratio) / 2 * (W**2).sum(0))


def import_adelie() -> Any:
    cores = os.sched_getaffinity(0)
    import adelie

    os.sched_setaffinity(0, cores)  # its import pins the process to one core
    return adelie


def path_solvers(X: Any, y: np.ndarray, alphas: np.ndarray, l1_ratio: float, intercept: bool) -> dict[str, Any]:
    """adelie and glmnet, each from a tolerance to (features x alphas, intercepts)."""

    def by_column() -> Any:
        return X.tocsc() if sp.issparse(X) else np.asfortranarray(X)

    def run_adelie(tol: float) -> Any:
        adelie, cores = import_adelie(), os.sched_getaffinity(0)
        fit = adelie.grpnet(
            adelie.matrix.sparse(by_column()) if sp.issparse(X) else by_column(), adelie.glm.gaussian(y),
            alpha=l1_ratio, lmda_path=alphas, intercept=intercept, tol=tol, n_threads=len(cores),
            progress_bar=False, early_exit=False,
        )  # fmt: skip
        return fit.betas.T.toarray(), fit.intercepts

    def run_glmnet(tol: float) -> Any:
        from glmnet import GaussNet
        from glmnet.paths.fastnet import FastNetControl

        control = FastNetControl(thresh=tol, maxit=100 * MANY, fdev=0, devmax=1)
        fit = GaussNet(
            lambda_values=alphas.astype(float),
            alpha=l1_ratio,
            fit_intercept=intercept,
            standardize=False,
            control=control,
        )
        fit.fit(by_column().astype(float, copy=False), y.astype(float))
        return fit.coefs_.T, fit.intercepts_

    return {"adelie": run_adelie, "glmnet": run_glmnet}


def lasso(X: Any, y: np.ndarray, share: float, weighted: bool = False) -> Job:
    alpha = share * top_alpha(X, y)
    weights = np.random.default_rng(13).uniform(0.2, 2, len(y)) if weighted else None

    def fit(library: Any, tol: float, max_iter: int = MANY, **options: Any) -> Any:
        model = library.Lasso(alpha, tol=tol, max_iter=max_iter, **options)
        model.fit(X, y, **({"sample_weight": weights} if weighted else {}))
        return model.coef_[:, None], model.intercept_

    job = Job(fit, lambda fit: objective(X, y, fit[0][:, -1:], np.ravel(fit[1])[-1], alpha, w=weights))
    job.slack = 1e-5 if X.dtype == np.float32 else 1e-6
    if not weighted:
        job.variants = {name: (name, {"max_iter": 500}) for name in ("celer", "skglm")}
        job.others = path_solvers(X, y, alpha * np.geomspace(1 / share, 1, 8, dtype=X.dtype), 1, True)
    if X.shape[0] > X.shape[1] and not sp.issparse(X):
        job.variants |= scikit_learn_with(precompute=True)
    return job


def path(X: Any, y: np.ndarray, eps: float, l1_ratio: float = 1.0) -> Job:
    alphas = top_alpha(X, y) / l1_ratio * np.geomspace(1, eps, 100)
    return Job(
        lambda library, tol: (library.enet_path(X, y, alphas=alphas, l1_ratio=l1_ratio, tol=tol, max_iter=MANY)[1], 0),
        lambda fit: objective(X, y, *fit, alphas, l1_ratio),
        others=path_solvers(X, y, alphas, l1_ratio, False),
    )


def cross_validation(X: Any, y: np.ndarray, eps: float) -> Job:
    def fit(library: Any, tol: float, **options: Any) -> Any:
        return library.LassoCV(eps=eps, tol=tol, max_iter=MANY, **options).fit(X, y).mse_path_.mean(1)

    return Job.matching(fit, 1e-3, variants=scikit_learn_with(n_jobs=-1))


def multi_task(X: Any, Y: np.ndarray, share: float) -> Job:
    alpha = share * top_alpha(X, Y)

    def loss(model: Any) -> float:
        return ((model.predict(X) - Y) ** 2).sum() / (2 * len(Y)) + alpha * np.linalg.norm(model.coef_, axis=0).sum()

    return Job(lambda library, tol: library.MultiTaskLasso(alpha, tol=tol, max_iter=MANY).fit(X, Y), loss)
