"""Scores of predictions. Higher is better, and several targets count equally."""

import numpy as np

from linmod._core.typing import Array


def r2(y: Array, predicted: Array, weights: Array | None) -> float:
    """A constant target scores 1 if it is predicted exactly, and otherwise 0."""
    if len(y) < 2:
        return np.nan
    error = np.average((y - predicted) ** 2, 0, weights)
    shifted = y - y[0 if weights is None else weights.argmax()]
    variance = np.average((shifted - np.average(shifted, 0, weights)) ** 2, 0, weights)
    return float(np.mean(np.where(variance > 0, 1 - error / np.where(variance > 0, variance, 1), error == 0)))
