"""The paths of LARS and orthogonal matching pursuit.

On a wide design the kernel steps on a working set, and a pass over X then checks a whole batch of knots. The path
is kept up to the first knot at which another column should have entered, so it is exactly that of all columns.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from linmod import _backend
from linmod._core.progress import map_with_progress
from linmod._core.threads import parallel, spans, threads_for
from linmod._core.typing import Array
from linmod._design.design import apply
from linmod._matrix import Matrix
from linmod._solvers.problems import DesignProblem, GramProblem, Problem
from linmod._solvers.working_set import WorkingSet, grown, strongest

PROBES = 16  # the knots of a LARS batch that are checked against all columns


class Knots(NamedTuple):
    """Consecutive points of a path."""

    columns: Array
    coefs: Array  # knots x columns; other columns are 0
    signs: Array  # the same shape: non-zero for the columns that were active on the way to each knot
    levels: Array  # for LARS, alpha times the total weight
    squares: Array  # of the residual

    def part(self, knots: slice) -> "Knots":
        return Knots(self.columns, *(field[knots] for field in self[1:]))

    def dense(self, p: int, dtype: Any = float) -> Array:
        coefs = np.zeros((len(self.coefs), p), dtype)
        coefs[:, self.columns] = self.coefs
        return coefs

    def active(self) -> list[int]:
        """The columns that are active at the end, in their order of entry."""
        final = np.flatnonzero(self.signs[-1])
        last_absent = len(self.signs) - (self.signs[::-1, final] != self.signs[-1, final]).argmax(0)
        return self.columns[final[np.argsort(last_absent, kind="stable")]].tolist()


class Lars(NamedTuple):
    """The path of least angle regression, or of the lasso, down to the level `lowest`."""

    steps: int
    lowest: float
    lasso: bool
    positive: bool
    floor: float

    def advance(self, kernel: Any, xy: Array, yy: float, signs: Array, level: float, count: int) -> tuple[Any, ...]:
        return kernel.lars(xy, yy, signs, level, count, (self.lowest, self.lasso, self.positive, self.steps))

    def sides(self, norms: Array) -> Array:
        return np.array([np.ones_like(norms), np.full_like(norms, not self.positive), norms])


class Pursuit(NamedTuple):
    """At most `steps` atoms, until the residual sum of squares is at most `tol`."""

    steps: int
    tol: float = -np.inf
    floor: float = 0.0

    def advance(self, kernel: Any, xy: Array, yy: float, signs: Array, level: float, count: int) -> tuple[Any, ...]:
        return kernel.omp(xy, yy, signs, count, self.tol)

    def sides(self, norms: Array) -> Array:
        inverse = (norms > 0) / np.where(norms > 0, norms, 1)
        return np.array([inverse, inverse, norms])


def follow(problem: Problem, method: Lars | Pursuit, target: int = 0) -> Knots:
    """The whole path for one target, on the columns that it uses. Its first knot is the empty model."""
    if _needs_no_screening(problem, method):
        stretches = list(_on_gram(problem, method, target))
    else:
        assert isinstance(problem, DesignProblem)
        stretches = list(_Screened(problem.target([target]), method))
    if isinstance(method, Pursuit):
        stretches.insert(0, Knots(np.arange(0), np.zeros((1, 0)), np.zeros((1, 0)), np.zeros(1), problem.yy[[target]]))
    used = [knots.signs.any(0) for knots in stretches]
    columns = np.unique(np.concatenate([knots.columns[mask] for knots, mask in zip(stretches, used, strict=True)]))
    levels, squares = (np.concatenate([knots[field] for knots in stretches]) for field in (3, 4))
    coefs, signs = np.zeros((len(levels), len(columns))), np.zeros((len(levels), len(columns)), np.int8)
    done = 0
    for knots, mask in zip(stretches, used, strict=True):
        place = slice(done, done := done + len(knots.levels)), np.searchsorted(columns, knots.columns[mask])
        coefs[place], signs[place] = knots.coefs[:, mask], knots.signs[:, mask]
    return Knots(columns, coefs, signs, levels, np.maximum(squares, 0))


def follow_each(problem: Problem, method: Lars | Pursuit, verbose: int = 0) -> list[Knots]:
    k, p = len(problem.yy), len(problem.squares)
    work = k * p * min(method.steps, p) ** 2
    return map_with_progress(lambda i: follow(problem, method, i), range(k), work, "path", verbose)


def pursue_each(problem: Problem, method: Pursuit) -> tuple[Array, Array, Array]:
    """Return the last coefficients (targets x features), numbers of atoms and residual sums of squares."""
    k, p = len(problem.yy), len(problem.squares)
    coefs, figures = np.empty((k, p)), np.empty((k, 2))

    def code(span: tuple[int, int]) -> None:
        part = slice(*span)
        if _needs_no_screening(problem, method):
            kernel = _kernel_for(problem, method)
            kernel.omp_each(problem.yx_of(part), problem.yy[part], method.steps, method.tol, coefs[part], figures[part])
            return
        for i in range(*span):
            path = follow(problem, method, i)
            coefs[i], figures[i] = 0, (len(path.coefs) - 1, path.squares[-1])
            coefs[i, path.columns] = path.coefs[-1]

    threads = threads_for(k * p * min(method.steps, p) ** 2)
    parallel(code, spans(k, max(threads, k // 256)), threads)
    return coefs, figures[:, 0].astype(int), figures[:, 1]


def _knots_wanted(method: Lars | Pursuit) -> int:
    return method.steps + isinstance(method, Lars)  # LARS must also find the level of the empty model


def _needs_no_screening(problem: Problem, method: Lars | Pursuit) -> bool:
    """Pursuit foresees few of its atoms, so where a pass over X is cheap it makes one for each."""
    if isinstance(problem, GramProblem):
        return True
    n, p = problem.X.shape
    return isinstance(method, Pursuit) and len(problem.yy) == 1 and n * p <= 2**20


def _kernel_for(problem: Problem, method: Lars | Pursuit) -> Any:
    kernel = _backend.lars.ActiveSet(method.floor)
    if isinstance(problem, GramProblem):
        kernel.aim(Matrix(problem.xx))
        return kernel
    problem.design.copy_rows(slice(None), columns := np.empty(problem.X.shape, order="F"))
    if problem.design.weights is not None:
        columns *= np.sqrt(problem.design.weights)[:, None]
    kernel.aim(Matrix(columns, by_column=True), on_data=True)
    return kernel


def _on_gram(problem: Problem, method: Lars | Pursuit, target: int) -> Iterator[Knots]:
    kernel, p = _kernel_for(problem, method), len(problem.squares)
    xy, signs, level, left = (
        problem.yx_of(slice(target, target + 1))[0],
        np.zeros(p, np.int8),
        np.inf,
        _knots_wanted(method),
    )
    while left:
        coefs, history, figures, ended = method.advance(
            kernel, xy, problem.yy[target], signs, level, min(left, p + 8, 256)
        )
        yield Knots(np.arange(p), coefs, history, *figures.T)
        if ended:
            return
        signs, level, left = history[-1], figures[-1, 0], left - len(coefs)


class _Screened:
    """Iterating gives the stretches of a path that a pass over X has confirmed."""

    def __init__(self, problem: DesignProblem, method: Lars | Pursuit) -> None:
        self.problem, self.method, self.is_lars = problem, method, isinstance(method, Lars)
        self.working, self.kernel = WorkingSet(problem.design), _backend.lars.ActiveSet(method.floor)
        self.sides = method.sides(np.sqrt(problem.squares))
        self.pressure, _ = self._pressure(problem.yx.T, np.ones(1), slice(None))

    def __iter__(self) -> Iterator[Knots]:
        problem, working, left = self.problem, self.working, _knots_wanted(self.method)
        signs, level, retries = np.zeros(0, np.int8), np.inf, 0
        batch, widest = (min(max(len(problem.Y) // 10, PROBES), 48), 96) if self.is_lars else (32, 32)
        while left:
            self.pressure[working.members[signs != 0]] = 0
            room = 200 + int(np.count_nonzero(signs)) // 2 * self.is_lars
            # After a retry every member stays, so that ties cannot take turns for ever.
            working.admit(strongest(self.pressure, 0, room * (1 + retries)), (signs != 0) | (retries > 1))
            members, signs = working.members, grown(signs, len(working.members))
            self.kernel.aim(Matrix(working.gram()))
            xy = problem.yx[0, members]
            coefs, history, figures, ended = self.method.advance(
                self.kernel, xy, problem.yy[0], signs, level, min(left, batch)
            )
            knots = Knots(members, coefs, history, *figures.T)
            if not len(coefs):
                return
            sound, correlations = self._check(knots)
            accepted = sound
            if not self.is_lars:
                # Another column's pull spoils the step after a knot, and not the knot itself. No later check covers
                # that step, so its atom must be in the next working set.
                accepted = min(sound + 1, len(coefs))
                self.pressure[(np.abs(correlations[:, accepted - 1]) * self.sides[0]).argmax()] = np.inf
            if accepted:
                yield knots.part(slice(accepted))
                signs, level, left = history[accepted - 1], figures[accepted - 1, 0], left - accepted
            if ended and sound == len(coefs):
                return
            retries = 0 if accepted else retries + 1
            batch = min(2 * batch if accepted == len(coefs) else accepted + widest // 4, widest)

    def _pressure(self, correlations: Array, levels: Array, columns: Array | slice) -> tuple[Array, Array]:
        sides, inside = np.ascontiguousarray(self.sides[:, columns]), self.working.inside[columns]
        correlations, levels = np.ascontiguousarray(correlations)[:, :, None], np.ascontiguousarray(levels)
        return _backend.screen.pressure(correlations, sides, levels, inside, self.kernel.noise)

    def _check(self, knots: Knots) -> tuple[int, Array]:
        """Return for how many knots no other column pulls harder than the level, and the probes' correlations."""
        design, levels, used = self.problem.design, knots.levels, np.flatnonzero(knots.signs.any(0))
        residuals = self.problem.Y - apply(self.working.columns(used), knots.coefs[:, used].T)
        probes = (
            np.linspace(0, len(levels) - 1, min(PROBES, len(levels)) if self.is_lars else len(levels))
            .round()
            .astype(int)
        )
        correlations = design.correlate(residuals[:, probes])
        self.pressure, worst = self._pressure(correlations, levels[probes], slice(None))
        if len(probes) < len(levels):
            # Between probes, a correlation strays from its chord by at most the column's norm times the residual's
            # distance from its own chord. Only the columns that could get to the level need checking there.
            place = np.interp(-levels, -levels[probes], np.arange(len(probes)))
            chords = residuals[:, probes] @ np.maximum(1 - np.abs(place - np.arange(len(probes))[:, None]), 0)
            strays = np.sqrt(design.weigh((residuals - chords) ** 2).sum(0)[:-1]) / levels[:-1]
            suspects = np.flatnonzero((self.pressure + self.sides[2] * strays.max() > 1) & ~self.working.inside)
            worst = np.zeros(len(levels))
            for start in range(0, len(suspects), 512):
                some = suspects[start : start + 512]
                self.pressure[some], highest = self._pressure(design.take(some).correlate(residuals), levels, some)
                worst = np.maximum(worst, highest)
        wrong = worst > (1 + 1e-11 if self.is_lars else 1 + 1e-8)  # as the kernel tells ties
        return int(wrong.argmax()) if wrong.any() else len(levels), correlations
