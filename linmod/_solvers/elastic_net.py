"""Elastic-net solutions along a path of alphas. A single fit is a path of one."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from linmod import _backend
from linmod._core.threads import parallel, spans, threads_for
from linmod._core.typing import Array
from linmod._matrix import Matrix
from linmod._solvers.descent import FREE_WORK, L1, LOWER, UPPER, Stopping, Stretch, sides_of
from linmod._solvers.penalty import Penalty
from linmod._solvers.problems import GramProblem, Problem
from linmod._solvers.screening import Screening


class Solutions(NamedTuple):
    coefs: Array  # solves x features x targets
    outcomes: Array


def follow_path(
    problem: Problem, terms: Array, alphas: Array, l1_ratio: float, stopping: Stopping, start: Array | None = None
) -> Iterator[Stretch]:
    """Solve for each alpha in turn. Several targets share one support; `start` is features x targets."""
    if start is None:
        start = np.zeros(problem.yx.shape[::-1])
    alphas = alphas * problem.weight
    if not isinstance(problem, GramProblem):
        screening = Screening(problem, terms, alphas, l1_ratio, stopping, start)
        yield from screening
        if screening.done:
            return
        problem, start = problem.as_gram(), screening.coefficients()
    tasks = len(problem.yy)
    solver = _gram_solver(problem, terms, tasks, stopping, problem.work / len(alphas) ** 1.3 if tasks == 1 else 0)
    yield Stretch(
        slice(None), *solver.follow(problem.yx, problem.yy.sum(), alphas, l1_ratio, np.ascontiguousarray(start))
    )


def _gram_solver(problem: GramProblem, terms: Array, tasks: int, stopping: Stopping, allowance: float) -> Any:
    stopping = Stopping(stopping.tol, stopping.max_iter, stopping.seed, FREE_WORK + allowance)
    return _backend.cd.Solver(Matrix(problem.xx), terms, tasks, stopping, factor=_backend.cd.Factor())


def solve_path(
    problem: Problem,
    terms: Array,
    alphas: Array,
    l1_ratio: float,
    stopping: Stopping,
    start: Array | None = None,
    advance: Callable[[int], object] = lambda count: None,
) -> Solutions:
    """`follow_path`, gathered into arrays. `advance` hears how many alphas each stretch finished."""
    coefs, outcomes = np.zeros((len(alphas), *problem.yx.shape[::-1])), np.empty((len(alphas), 4))
    done = 0
    for stretch in follow_path(problem, terms, alphas, l1_ratio, stopping, start):
        part = slice(done, done + len(stretch.coefs))
        coefs[part, stretch.columns], outcomes[part], done = stretch.coefs, stretch.outcomes, part.stop
        advance(len(stretch.coefs))
    return Solutions(coefs, outcomes)


def solve_each(
    problem: Problem, terms: Array, alpha: float, l1_ratio: float, stopping: Stopping, start: Array | None
) -> Solutions:
    """Solve for each target on its own. `start` is targets x features."""
    k, p = len(problem.yy), len(problem.squares)
    coefs, outcomes = np.zeros((k, p)) if start is None else start.copy(), np.empty((k, 4))

    def solve(span: tuple[int, int]) -> None:
        part = slice(*span)
        if isinstance(problem, GramProblem):
            solver = _gram_solver(problem, terms, 1, stopping, problem.work / k)
            solver.each(
                problem.yx_of(part), problem.yy[part], alpha * problem.weight, l1_ratio, coefs[part], outcomes[part]
            )
            return
        for i in range(*span):
            found = solve_path(problem.target([i]), terms, np.array([alpha]), l1_ratio, stopping, coefs[i, :, None])
            coefs[i], outcomes[i] = found.coefs[0, :, 0], found.outcomes[0]

    if k == 1:
        solve((0, 1))
    else:
        threads = threads_for(k * p * 200)
        parallel(solve, spans(k, max(k // 256, 1 if threads == 1 else 8 * threads)), threads)
    return Solutions(coefs[:, :, None], outcomes)


def zeroing_l1(problem: Problem, penalty: Penalty, stopping: Stopping) -> float:
    """The least alpha * l1_ratio at which no penalised coefficient leaves zero, or its bound nearest zero."""
    terms = penalty.terms(problem.squares, problem.variance)
    penalised, coef = terms[L1] > 0, np.zeros(problem.yx.shape[::-1])
    sides, nearest = sides_of(terms) * penalised, np.clip(0, terms[LOWER], terms[UPPER])
    if nearest.any() or not penalised.all():
        terms[LOWER, penalised] = terms[UPPER, penalised] = nearest[penalised]
        coef = solve_path(problem, terms, np.zeros(1), 1.0, stopping).coefs[0]
    correlations = np.ascontiguousarray(problem.correlations(coef))[:, None]
    return float(_backend.screen.pressure(correlations, sides, np.array([problem.weight]), ~penalised)[1][0])
