"""Seeded synthetic data."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.signal import lfilter

Data = tuple[Any, np.ndarray]


def gaussian(n: int, p: int, rho: float = 0.5, order: str = "C", dtype: type = float) -> np.ndarray:
    """Unit-variance columns whose correlation falls by `rho` with each step apart."""
    noise = np.random.default_rng(10).standard_normal((n, p))
    X = np.empty((n, p), dtype, order)
    for rows in range(0, n, 256):  # in pieces, to keep the peak memory of the setup low
        part = noise[rows : rows + 256]
        X[rows : rows + 256] = lfilter([(1 - rho**2) ** 0.5], [1, -rho], part, zi=rho * part[:, -1:])[0]
    return X


def text(n: int, p: int, words: int) -> sp.csr_matrix:
    """Word counts with a long tail, in rows of about unit norm."""
    rng = np.random.default_rng(11)
    columns = (30 * (p / 30 + 1) ** rng.random(n * words) - 30).astype(np.int32)
    X = sp.csr_matrix((np.full(n * words, words**-0.5), columns, np.arange(n + 1, dtype=np.int32) * words), (n, p))
    X.sum_duplicates()
    return X


def regression(X: Any, informative: int, targets: int | None = None) -> Data:
    """Targets of unit variance, a tenth of it noise."""
    rng = np.random.default_rng(12)
    W = np.zeros((X.shape[1], targets or 1))
    W[rng.permutation(len(W))[:informative]] = rng.standard_normal((informative, W.shape[1]))
    Y = X @ W.astype(X.dtype)
    Y = (Y - Y.mean(0)) / Y.std(0) * 0.9**0.5 + 0.1**0.5 * rng.standard_normal(Y.shape)
    return X, (Y if targets else Y[:, 0]).astype(X.dtype)


def classification(X: Any, informative: int, classes: int = 2) -> Data:
    scores = regression(X, informative, classes)[1]
    return X, (2 * scores + np.random.default_rng(14).gumbel(size=scores.shape)).argmax(1)


def counts(X: Any, informative: int) -> Data:
    return X, np.random.default_rng(15).poisson(np.exp(0.6 * regression(X, informative)[1])).astype(float)
