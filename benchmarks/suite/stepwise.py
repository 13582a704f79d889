"""Jobs for LARS, orthogonal matching pursuit, and coding many signals."""

from importlib import import_module
from typing import Any

import numpy as np

from .elastic_net import objective, top_alpha
from .job import MANY, Job, scikit_learn_with


def normalised(X: np.ndarray) -> np.ndarray:
    return X / np.linalg.norm(X, axis=0)


def spams(function: str, X: np.ndarray, Y: np.ndarray, **options: Any) -> np.ndarray:
    signals = np.asfortranarray(Y.reshape(len(Y), -1))
    codes = getattr(import_module("spams"), function)(signals, D=np.asfortranarray(X), **options)
    return (codes[0] if isinstance(codes, tuple) else codes).toarray()


def lars(X: np.ndarray, y: np.ndarray, share: float) -> Job:
    X, y = normalised(X), y * len(y)  # scikit-learn stops short of small alphas
    alpha = share * top_alpha(X, y)

    def fit(library: Any, tol: float, **options: Any) -> Any:
        return library.lars_path(X, y, method="lasso", alpha_min=alpha, max_iter=MANY, **options)[2][:, -1:]

    whole_path = {"lambda1": alpha * len(y), "return_reg_path": True, "max_length_path": 3 * min(X.shape)}
    others = {"SPAMS": lambda tol: spams("lasso", X, y, **whole_path)}
    return Job(fit, lambda W: objective(X, y, W, 0, alpha), 1e-8, False, scikit_learn_with(Gram="auto"), others)


def omp(X: np.ndarray, Y: np.ndarray, atoms: int) -> Job:
    """SPAMS chooses atoms by another rule, so a residual within a tenth of the best counts as accurate."""
    X = normalised(X)

    def fit(library: Any, tol: float, **options: Any) -> Any:
        return library.orthogonal_mp(X, Y, n_nonzero_coefs=atoms, **options).reshape(X.shape[1], -1)

    variants = scikit_learn_with(precompute=True) if X.shape[1] < 2000 else {}
    others = {"SPAMS": lambda tol: spams("omp", X, Y, L=atoms)}
    return Job(fit, lambda W: objective(X, Y, W, 0, 0).sum(), 0.1, False, variants, others)


def lasso_batch(X: np.ndarray, Y: np.ndarray, penalty: float) -> Job:
    X, alpha = normalised(X), penalty / len(X)

    def fit(library: Any, tol: float, **options: Any) -> Any:
        return library.Lasso(alpha, fit_intercept=False, tol=tol, max_iter=MANY, **options).fit(X, Y).coef_.T

    others = {"SPAMS": lambda tol: spams("lasso", X, Y, lambda1=penalty)}
    return Job(
        fit, lambda W: objective(X, Y, W, 0, alpha).sum(), variants=scikit_learn_with(precompute=True), others=others
    )
