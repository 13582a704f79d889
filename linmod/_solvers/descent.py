"""The coordinate-descent kernel's settings and results."""

from typing import NamedTuple

import numpy as np

from linmod._core.typing import Array

SQUARES, L1, L2, LOWER, UPPER = range(5)  # the rows of a table of terms
GAP, N_ITER, CONVERGED, OBJECTIVE = range(4)  # the columns of a table of outcomes, as sums over the rows

# Work is counted in values streamed from cache, of which a core does about 1e7 in a millisecond.
FREE_WORK = 2e6  # about what the Python around a solve costs, so always worth spending on accuracy


class Stopping(NamedTuple):
    """See `_cd_fast.Solver`. A `seed` shuffles the coordinates."""

    tol: float
    max_iter: int
    seed: int | None = None
    allowance: float = 0.0
    rough: float = 0.0


class Stretch(NamedTuple):
    """The solutions at consecutive alphas."""

    columns: Array | slice
    coefs: Array  # alphas x columns x targets; other columns are 0
    outcomes: Array
    residuals: Array | None = None  # rows x alphas x targets, unless a Gram matrix stood for X


def sides_of(terms: Array) -> Array:
    """The table that `_screen.pressure` takes."""
    movable = np.array([terms[UPPER] > 0, terms[LOWER] < 0]) * (terms[SQUARES] > 0)
    return np.vstack([movable / np.maximum(terms[L1], 1e-300), np.sqrt(terms[SQUARES])])
