"""Preconditioned conjugate gradients, for several right-hand sides at once."""

from collections.abc import Callable, Iterator

import numpy as np

from linmod import _backend
from linmod._core.threads import parallel, spans, threads_for
from linmod._core.typing import Array


def column_dots(A: Array, B: Array) -> Array:
    return np.einsum("ik,ik->k", A, B)


def conjugate_gradients(
    product: Callable[[Array], Array], rhs: Array, precondition: Callable[[Array], Array]
) -> Iterator[tuple[Array, Array, Array]]:
    """Solve A x = rhs for each column, from 0. The caller decides when to stop.

    Each step yields x and the residual, both updated in place, and twice its fall in x'A x / 2 - rhs'x.
    """
    x, residual = np.zeros_like(rhs), rhs.copy()
    direction, last = np.zeros_like(rhs), np.ones(rhs.shape[1])
    while True:
        scaled = precondition(residual)
        size = column_dots(residual, scaled)
        _combine(direction, _ratio(size, last), scaled, 1.0)
        image = product(direction)
        step, last = _ratio(size, column_dots(direction, image)), size
        _combine(x, 1.0, direction, step)
        _combine(residual, 1.0, image, -step)
        yield x, residual, step * size


def _combine(A: Array, a: Array | float, B: Array, b: Array | float) -> None:
    """A = a A + b B, with a factor for each column."""
    if A.size <= 2000:
        A *= a
        A += b * B
        return
    factors, threads = np.empty((2, A.shape[1])), threads_for(A.size)
    factors[0], factors[1] = a, b
    parallel(lambda rows: _backend.products.combine(A, B, factors, *rows), spans(len(A), threads), threads)


def _ratio(a: Array, b: Array) -> Array:
    """0 for a column that is already solved."""
    return a / b if len(b) == 1 and b[0] > 0 else np.divide(a, b, out=np.zeros_like(a), where=b > 0)
