"""Least-squares fits on many small subsets of the rows, and the spatial median of such fits."""

from collections.abc import Callable

import numpy as np

from linmod import _backend
from linmod._core.threads import checkpoint, parallel, spans, threads_for
from linmod._core.typing import Array
from linmod._design.design import Design
from linmod._design.moments import bordered_gram
from linmod._design.passes import by_row
from linmod._matrix import Matrix
from linmod._solvers.factors import independent_columns


class SubsetFits:
    """Models are in standard units: of the independent columns, each centred and scaled robustly, and an intercept."""

    def __init__(self, X: Matrix, y: Array, intercept: bool) -> None:
        design, (n, p) = Design(X, None, intercept), X.shape
        self.X, self.intercept = by_row(X), intercept
        self.columns = independent_columns(bordered_gram(design.X, np.ones(n)), intercept)
        self.size, self.places = len(self.columns) + intercept, np.full(p, -1, np.intp)
        self.places[self.columns] = np.arange(len(self.columns))
        sample = self.X.source[:: n // 512 + 1]
        sample = (sample.toarray() if X.sparse else sample).astype(float)
        self.shift = middle(sample) * intercept
        spread = middle(np.abs(sample - self.shift))
        spread = np.where(spread > 0, spread, np.sqrt(design.squares / n))
        self.factors = 1 / np.where(spread > 0, spread, 1)
        self.level = float(middle(y)) * intercept
        self.y = y - self.level

    def fit(
        self, subsets: Array, seed: int | None, first: int = 0, advance: Callable[[int], object] = int
    ) -> tuple[Array, Array]:
        """Return each subset's model, and whether it has full rank. With a `seed`, fill in the subsets first."""
        models, sound = np.empty((len(subsets), self.size)), np.empty(len(subsets), bool)

        def part(span: tuple[int, int]) -> None:
            rows, kernel = (
                slice(*span),
                _backend.subsets.Subsets(self.X, self.y, self.shift, self.factors, self.places, self.size),
            )
            kernel.fit(subsets[rows], models[rows], sound[rows], seed, first + span[0])
            advance(span[1] - span[0])

        threads = threads_for(work := 8 * subsets.size * self.size**2)
        parallel(part, spans(len(subsets), max(threads, work // 10**9)), threads)
        return models, sound

    def parameters(self, models: Array) -> Array:
        """A column for each model: its coefficients in X's units, and its prediction at `shift` less `level`."""
        theta = np.zeros((len(self.shift) + 1, len(models)))
        theta[self.columns] = (models[:, : len(self.columns)] * self.factors[self.columns]).T
        theta[-1] = models[:, -1] if self.intercept else 0
        return theta

    def consensus(self, theta: Array, threshold: float) -> tuple[Array, Array]:
        """For each column of parameters, how many rows are within `threshold`, and its R² on those."""
        count = theta.shape[1]
        padded = np.zeros((len(theta), -(-count // 16) * 16))
        padded[:, :count] = theta
        if self.X.sparse:
            padded[-1] -= self.shift @ padded[:-1]
        blocks = [np.ascontiguousarray(block) for block in np.hsplit(padded, padded.shape[1] // 16)]
        threads = threads_for(self.X.size * padded.shape[1] / 4)
        sums = parallel(
            lambda block: _backend.subsets.consensus(self.X, self.y, self.shift, block, threshold), blocks, threads
        )
        inliers, error, total, squares = np.hstack(sums)[:, :count]
        spread = squares - total**2 / np.maximum(inliers, 1)
        return inliers.astype(int), 1 - error / np.where(spread > 0, spread, np.inf)


def middle(values: Array) -> Array:
    """The median along the first axis; of two middle values, the upper."""
    return np.partition(values, len(values) // 2, axis=0)[len(values) // 2]


def spatial_median(points: Array, tol: float, max_iter: int) -> tuple[Array, int, bool]:
    """Weiszfeld's iteration as amended by Vardi and Zhang (2000), until a step is under tol of the typical distance."""
    points = np.ascontiguousarray(points.T)
    centre = (
        np.median(points, 1)
        if len(points) == 1
        else np.partition(points, points.shape[1] // 2, axis=1)[:, points.shape[1] // 2]
    )
    for n_iter in range(1, max_iter + 1):
        checkpoint()
        offsets = points - centre[:, None]
        distances = np.sqrt(np.einsum("jn,jn->n", offsets, offsets))
        typical = float(middle(distances))
        apart = distances > 1e-12 * max(typical, float(np.abs(centre).max()))
        pulls = np.divide(1, distances, out=np.zeros_like(distances), where=apart)
        force, held = np.einsum("jn,n->j", offsets, pulls), len(apart) - np.count_nonzero(apart)
        if (strength := np.linalg.norm(force)) <= held or len(points) == 1:
            return centre, n_iter, True
        step = force / pulls.sum() * (1 - held / strength)
        centre = centre + step
        if np.linalg.norm(step) <= tol * typical:
            return centre, n_iter, True
    return centre, max_iter, False
