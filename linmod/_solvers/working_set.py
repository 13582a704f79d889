"""The few columns of a wide design that a sparse solution may need, and their Gram matrix."""

import numpy as np

from linmod import _backend
from linmod._core.typing import Array
from linmod._design.design import Design
from linmod._design.moments import sparse_gram
from linmod._design.passes import aligned, dense_cross, gather
from linmod._matrix import Matrix


class WorkingSet:
    """Each member keeps its slot until it is replaced, so a Cholesky factor on the slots stays valid.

    Columns are read in place if X is stored by column. Otherwise only the members are copied.
    """

    def __init__(self, design: Design) -> None:
        self.design = design
        n, p = design.X.shape
        self.members = np.empty(0, np.intp)
        self.inside = np.zeros(p, bool)
        self._block = np.empty((0, n), design.X.source.dtype)
        self._gram = np.empty((0, 0))
        self._stale = np.empty(0, bool)  # slots whose row of the Gram matrix is not yet computed

    def admit(self, wanted: Array, needed: Array) -> None:
        """Make the `wanted` columns members, in place of others whose slots are not `needed`."""
        X = self.design.X
        entrants = np.sort(wanted[~self.inside[wanted]])
        kept = np.zeros_like(self.inside)
        kept[wanted] = True
        reused = np.flatnonzero(~(needed | kept[self.members]))[: len(entrants)]
        old_size, size = len(self.members), len(self.members) + len(entrants) - len(reused)
        slots = np.concatenate([reused, np.arange(old_size, size)])
        self.inside[self.members[reused]], self.inside[entrants] = False, True
        self.members, self._stale = grown(self.members, size), grown(self._stale, size)
        self.members[slots], self._stale[slots] = entrants, True
        if X.by_column:
            return
        if size > len(self._block):
            block, self._block = self._block, aligned(self._capacity(size), X.shape[0], self._block.dtype)
            self._block[:old_size] = block[:old_size]
        gather(X, entrants, Matrix(self._block.T, by_column=True), slots)

    def keep(self, kept: Array) -> None:
        """Drop the members whose slots are not `kept`. It renumbers the others, and forgets the Gram matrix."""
        self.inside[self.members[~kept]] = False
        if not self.design.X.by_column:
            self._block[: kept.sum()] = self._block[np.flatnonzero(kept)]
        self.members, self._stale = self.members[kept], np.ones(kept.sum(), bool)

    def _capacity(self, size: int) -> int:
        return min(size + size // 2 + 64, len(self.inside))

    def columns(self, slots: Array | None = None) -> Matrix:
        """The members in some slots, or in all, stored by column."""
        if self.design.X.by_column:
            return self.design.X.pick(self.members if slots is None else self.members[slots])
        block = Matrix(self._block[: len(self.members)].T, by_column=True).minus(self.design.centre[self.members])
        return block if slots is None else block.pick(slots)

    def gram(self) -> Array:
        size, stale = len(self.members), np.flatnonzero(self._stale)
        if stale.size and self.design.X.sparse:
            self._gram = sparse_gram(self.design, self.members)
        elif stale.size:
            if size > (old := len(self._gram)):
                gram, self._gram = self._gram, aligned(self._capacity(size), self._capacity(size), float)
                self._gram[:old, :old] = gram
            # With the stale columns last, the kernel need only fill their rows of the lower triangle.
            order = np.argsort(self._stale, kind="stable")
            rows = dense_cross(self.columns(stale), self.columns(order), self.design.weights, lower=True)
            _backend.grams.scatter_rows(rows, order, self._gram)
        self._stale[:] = False
        return self._gram[:size, :size]


def grown(values: Array, size: int) -> Array:
    """A copy, padded with zeros along the first axis."""
    out = np.zeros((size, *values.shape[1:]), values.dtype)
    out[: len(values)] = values
    return out


def strongest(scores: Array, floor: float, count: int) -> Array:
    """The indices of at most `count` of the highest scores, all above `floor` unless none is."""
    candidates = np.flatnonzero(scores > floor)
    if len(candidates) > count:
        return candidates[np.argpartition(scores[candidates], -count)[-count:]]
    return candidates if candidates.size else np.array([scores.argmax()])
