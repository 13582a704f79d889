"""Jobs for the stochastic solvers."""

from typing import Any

import numpy as np

from . import direct, glm
from .job import Job, scikit_learn_with


def epochs(name: str, X: Any, y: np.ndarray, **params: Any) -> Job:
    """Ten shuffled epochs. The orders differ, so a training score within 0.02 of the best counts as accurate."""

    def fit(library: Any, tol: float, **options: Any) -> Any:
        return getattr(library, name)(max_iter=10, tol=None, random_state=0, **params, **options).fit(X, y)

    variants = scikit_learn_with(n_jobs=-1) if y.dtype.kind == "i" and y.max() > 1 else {}
    return Job(fit, lambda model: 2 - model.score(X, y), 0.02, False, variants)


def rows(X: np.ndarray, y: np.ndarray) -> Job:
    """One `partial_fit` for each row."""
    stream = [(X[i : i + 1], y[i : i + 1]) for i in range(len(y))]

    def fit(library: Any, tol: float) -> Any:
        model = library.SGDRegressor()
        for row in stream:
            model.partial_fit(*row)
        return model.coef_

    return Job.matching(fit, 1e-9, iterative=False)


def average_gradient(solver: str, X: Any, y: np.ndarray, l1_ratio: float = 0) -> Job:
    """The same solver in both libraries."""
    job = glm.logistic(X, y, 1, l1_ratio) if y.dtype.kind == "i" else direct.ridge(X, y, 1)
    return Job(lambda library, tol: job.fit(library, tol, solver=solver, random_state=0), job.loss)
