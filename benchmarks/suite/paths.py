"""Jobs for the paths of generalized linear models, and their cross-validation. scikit-learn has no such path."""

import os
from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.special import logsumexp, xlogy

from .elastic_net import import_adelie
from .job import MANY, Job

Path = tuple[Any, np.ndarray]  # for each alpha, the coefficients (outputs x features) and the intercepts
Solver = Callable[[Any, np.ndarray, np.ndarray, float], Path]  # from X, y, alphas per row, and a tolerance


class Family:
    def __init__(self, y: np.ndarray, poisson: bool, l1_ratio: float) -> None:
        self.poisson, self.l1_ratio, self.classes = poisson, l1_ratio, 0 if poisson else int(y.max()) + 1

    def estimator(self, library: Any, tol: float) -> Any:
        kind = library.PoissonRegressor if self.poisson else library.LogisticRegression
        return kind(l1_ratio=self.l1_ratio, tol=tol, max_iter=1000)

    def grid(self, X: Any, y: np.ndarray, eps: float) -> np.ndarray:
        Y = np.eye(self.classes)[y] if self.classes > 2 else y[:, None]
        return np.abs(X.T @ (Y - Y.mean(0))).max() / len(y) / self.l1_ratio * np.geomspace(1, eps, 100)

    def losses(self, X: Any, y: np.ndarray, path: Path) -> np.ndarray:
        """Half the mean deviance at each alpha."""

        def loss(W: Any, b: Any) -> float:
            Z = X @ W.reshape(-1, X.shape[1]).T
            Z = (Z.toarray() if sp.issparse(Z) else Z) + b
            if self.poisson:
                return np.mean(xlogy(y, y) - y * Z[:, 0] - y + np.exp(Z[:, 0]))
            if self.classes == 2:
                return np.mean(np.logaddexp(0, Z[:, 0]) - y * Z[:, 0])
            return np.mean(logsumexp(Z, 1) - Z[np.arange(len(y)), y])

        return np.array([loss(W, b) for W, b in zip(*path, strict=True)])

    def glmnet(self, X: Any, y: np.ndarray, alphas: np.ndarray, tol: float) -> Path:
        glmnet, fastnet = import_module("glmnet"), import_module("glmnet.paths.fastnet")
        control = fastnet.FastNetControl(thresh=tol, maxit=MANY, fdev=0, devmax=1)
        kind = glmnet.FishNet if self.poisson else glmnet.LogNet if self.classes == 2 else glmnet.MultiClassNet
        fit = kind(lambda_values=alphas, alpha=self.l1_ratio, standardize=False, control=control)
        fit.fit(X.tocsc() if sp.issparse(X) else np.asfortranarray(X), y)
        return fit.coefs_.transpose(0, 2, 1) if self.classes > 2 else fit.coefs_, fit.intercepts_

    def adelie(self, X: Any, y: np.ndarray, alphas: np.ndarray, tol: float) -> Path:
        adelie = import_adelie()
        fit = adelie.grpnet(
            adelie.matrix.sparse(X.tocsc()) if sp.issparse(X) else np.asfortranarray(X),
            (adelie.glm.poisson if self.poisson else adelie.glm.binomial)(y.astype(float)),
            alpha=self.l1_ratio, lmda_path=alphas, tol=tol, irls_tol=tol, n_threads=len(os.sched_getaffinity(0)),
            progress_bar=False, early_exit=False,
        )  # fmt: skip
        return fit.betas.toarray(), fit.intercepts

    def glum(self, X: Any, y: np.ndarray, alphas: np.ndarray, tol: float) -> Path:
        kind = import_module("glum").GeneralizedLinearRegressor
        fit = kind(family="poisson", alpha_search=True, alphas=alphas, l1_ratio=self.l1_ratio, gradient_tol=tol).fit(
            X, y
        )
        return fit.coef_path_, fit.intercept_path_

    def solvers(self) -> dict[str, Solver]:
        names = ["glmnet"] + ["adelie"] * (self.classes <= 2) + ["glum"] * self.poisson
        return {name: getattr(self, name) for name in names}


def path(X: Any, y: np.ndarray, eps: float, l1_ratio: float = 1.0, poisson: bool = False) -> Job:
    family = Family(y, poisson, l1_ratio)
    alphas = family.grid(X, y, eps)

    def fit(library: Any, tol: float) -> Path:
        found = library.fit_path(family.estimator(library, tol), X, y, alphas * (1 if poisson else len(y)))
        return found.coefs, found.intercepts

    def objectives(found: Path) -> np.ndarray:
        if len(found[1]) < len(alphas):  # the peer gave up
            return np.full(len(alphas), np.inf)
        penalties = [l1_ratio * np.abs(W).sum() + (1 - l1_ratio) / 2 * (W**2).sum() for W in found[0]]
        return family.losses(X, y, found) + alphas * penalties

    others = {name: lambda tol, solve=solve: solve(X, y, alphas, tol) for name, solve in family.solvers().items()}
    return Job(fit, objectives, others=others, stock=False)


def cross_validation(X: Any, y: np.ndarray, eps: float, l1_ratio: float = 1.0, poisson: bool = False) -> Job:
    """The path on all rows and on five folds. A peer's folds are solved by its own path, and scored here."""
    family, numbers = Family(y, poisson, l1_ratio), np.arange(len(y)) % 5
    alphas, folds = (
        family.grid(X, y, eps),
        [(np.flatnonzero(numbers != i), np.flatnonzero(numbers == i)) for i in range(5)],
    )

    def fit(library: Any, tol: float) -> Callable[[], np.ndarray]:
        scaled = alphas * (1 if poisson else len(y))
        model = library.PathCV(family.estimator(library, tol), alphas=scaled, cv=folds).fit(X, y)
        return lambda: model.loss_path_.mean(1) / 2

    def by_peer(solve: Solver, tol: float) -> Callable[[], np.ndarray]:
        solve(X, y, alphas, tol)
        paths = [solve(X[rows], y[rows], alphas * (1 if poisson else len(y) / len(rows)), tol) for rows, _ in folds]
        # Scoring is left out of a peer's time.
        if any(len(intercepts) < len(alphas) for _, intercepts in paths):
            return lambda: np.full(len(alphas), np.inf)
        return lambda: np.mean(
            [family.losses(X[rows], y[rows], p) for (_, rows), p in zip(folds, paths, strict=True)], 0
        )

    reference = fit(import_module("linmod"), 1e-9)()
    others = {name: lambda tol, solve=solve: by_peer(solve, tol) for name, solve in family.solvers().items()}
    return Job(fit, lambda curve: 1 + np.abs(curve() / reference - 1).max(), 1e-3, others=others, stock=False)
