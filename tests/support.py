"""Data, and plain NumPy statements of what is right."""

import numpy as np
import scipy.sparse as sp
from hypothesis import strategies as st

import linmod

seeds = st.integers(0, 2**32 - 1)
LAYOUTS = {"C": np.ascontiguousarray, "F": np.asfortranarray, "csr": sp.csr_array, "csc": sp.csc_matrix}
layouts = st.sampled_from(sorted(LAYOUTS)).map(LAYOUTS.get)

ESTIMATORS = [
    getattr(linmod, name) for name in linmod.__all__ if name[0].isupper() and hasattr(getattr(linmod, name), "fit")
]
PREDICTORS = [estimator for estimator in ESTIMATORS if hasattr(estimator, "predict")]


def regression(n, p, targets=None, seed=0, rho=0.5, density=1.0):
    """Correlated columns with non-zero means, of which at most five matter."""
    rng = np.random.default_rng(seed)
    X = np.sqrt(1 - rho) * rng.normal(size=(n, p)) + np.sqrt(rho) * rng.normal(size=(n, 1)) + rng.normal(size=p)
    X *= rng.random((n, p)) < density
    W = np.zeros((p, targets or 1))
    W[:5] = rng.normal(size=W[:5].shape)
    Y = X @ W + 3 + 0.3 * rng.normal(size=(n, W.shape[1]))
    return X, Y if targets else Y[:, 0]


def enet_violation(X, y, coef, intercept, l1, l2=0.0, weights=None, lower=-np.inf, upper=np.inf):
    """How far a fit is from the optimality conditions, relative to the sizes of each column and of y."""
    weights = np.full(len(y), 1 / len(y)) if weights is None else weights / weights.sum()
    residual = y - X @ coef - intercept
    pull = X.T @ (weights * residual) - l2 * coef
    rise = np.where(coef < upper, pull - np.where(coef >= 0, l1, -l1), 0)
    fall = np.where(coef > lower, -pull - np.where(coef <= 0, l1, -l1), 0)
    assert np.all((lower <= coef) & (coef <= upper))
    scale = np.sqrt(weights @ X**2 * (weights @ y**2))
    return np.max(np.maximum(np.maximum(rise, fall), 0) / np.where(scale > 0, scale, 1))


def enet_objective(X, Y, coef, intercept, alpha, l1_ratio=1.0):
    W = np.atleast_2d(coef)
    residual = Y.reshape(len(Y), -1) - X @ W.T - intercept
    penalty = l1_ratio * np.linalg.norm(W, axis=0).sum() + (1 - l1_ratio) * (W**2).sum() / 2
    return (residual**2).sum() / (2 * len(Y)) + alpha * penalty


def glm_violation(X, slopes, model, l1, l2, lower=-np.inf, upper=np.inf):
    """The same from the rows' slopes (rows x outputs), relative to their size and each column's."""
    coef = np.atleast_2d(model.coef_)
    pull = -slopes.T @ X - l2 * coef
    rise = np.where(coef < upper, pull - np.where(coef >= 0, l1, -l1), 0)
    fall = np.where(coef > lower, -pull - np.where(coef <= 0, l1, -l1), 0)
    assert np.all((lower <= coef) & (coef <= upper))
    worst = np.max(np.maximum(rise, fall) / np.linalg.norm(X, axis=0))
    return max(worst, model.fit_intercept * np.abs(slopes.sum(0)).max() / len(X) ** 0.5) / np.linalg.norm(slopes)


def example_for(estimator, classes=3, n=60):
    """Four columns, and targets that suit the estimator."""
    X, Y = regression(n, 4, 2)
    if estimator._estimator_type == "classifier":
        return X, np.array(["no", "yes", "maybe", "never"])[np.argsort(np.argsort(Y[:, 0])) * classes // n]
    return X, Y if "MultiTask" in estimator.__name__ else np.abs(Y[:, 0])
