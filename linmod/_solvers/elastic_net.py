"""Elastic-net solutions along a path of alphas. A single fit is a path of one.

With the whole Gram matrix the kernel does everything. Otherwise it solves a batch of alphas on a working set,
and one pass over X then checks them all: where no other column is pulled harder than its penalty, the working
set's duality gap is that of the whole problem.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from linmod import _backend
from linmod._core.threads import parallel, spans, threads_for
from linmod._core.typing import Array
from linmod._design.design import apply
from linmod._matrix import Matrix
from linmod._solvers.penalty import L1, LOWER, UPPER, Penalty
from linmod._solvers.problems import MAX_GRAM, DesignProblem, GramProblem, Problem
from linmod._solvers.working_set import WorkingSet, grown, strongest

GAP, N_ITER, CONVERGED, OBJECTIVE = range(4)  # the columns of the kernel's outcomes
FREE_WORK = 2e6  # about what the Python around a solve costs, so always worth spending on accuracy
T = dict(rough=0.3, first=100, grow=1.0, floor=0.9, ahead=1.0, batch=16)


class Stopping(NamedTuple):
    """The kernel's settings. A `seed` shuffles the coordinates."""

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


class Solutions(NamedTuple):
    coefs: Array  # solves x features x targets
    outcomes: Array  # with gaps and objectives as sums over the rows


def follow_path(
    problem: Problem, terms: Array, alphas: Array, l1_ratio: float, stopping: Stopping, start: Array | None = None
) -> Iterator[Stretch]:
    """Solve for each alpha in turn. Several targets share one support; `start` is features x targets."""
    if start is None:
        start = np.zeros(problem.yx.shape[::-1])
    alphas = alphas * problem.weight
    stopping = stopping._replace(allowance=FREE_WORK + problem.work / len(alphas) ** 1.3)
    if isinstance(problem, GramProblem):
        return iter([_on_gram(problem, terms, alphas, l1_ratio, stopping, start)])
    return _on_working_set(problem, terms, alphas, l1_ratio, stopping, start)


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
    k, p = problem.yx.shape
    coefs, outcomes = np.zeros((k, p)) if start is None else start.copy(), np.empty((k, 4))

    def solve(span: tuple[int, int]) -> None:
        part = slice(*span)
        if isinstance(problem, GramProblem):
            limits = stopping._replace(allowance=FREE_WORK + problem.work / k)
            solver = _backend.cd.Solver(Matrix(problem.xx), terms, 1, limits, factor=_backend.cd.Factor())
            solver.each(problem.yx[part], problem.yy[part], alpha * problem.weight, l1_ratio, coefs[part], outcomes[part])
            return
        for i in range(*span):
            found = solve_path(problem.target(i), terms, np.array([alpha]), l1_ratio, stopping, coefs[i, :, None])
            coefs[i], outcomes[i] = found.coefs[0, :, 0], found.outcomes[0]

    threads = 1 if k == 1 else threads_for(k * p * 200)
    parallel(solve, spans(k, 1 if threads == 1 else 8 * threads), threads)
    return Solutions(coefs[:, :, None], outcomes)


def zeroing_l1(problem: Problem, penalty: Penalty, stopping: Stopping) -> float:
    """The least alpha * l1_ratio at which no penalised coefficient leaves zero, or its bound nearest zero."""
    terms = penalty.terms(problem.squares, problem.variance)
    penalised, coef = terms[L1] > 0, np.zeros(problem.yx.shape[::-1])
    sides, nearest = _sides(terms) * penalised, np.clip(0, terms[LOWER], terms[UPPER])
    if nearest.any() or not penalised.all():
        terms[LOWER, penalised] = terms[UPPER, penalised] = nearest[penalised]
        coef = solve_path(problem, terms, np.zeros(1), 1.0, stopping).coefs[0]
    correlations = np.ascontiguousarray(problem.correlations(coef))[:, None]
    return float(_backend.cd.pressure(correlations, sides, np.array([problem.weight]), ~penalised)[1][0])


def _sides(terms: Array) -> Array:
    """1 / L1 factor for a rise and for a fall from zero, or 0 where that cannot move a coefficient."""
    return np.array([terms[UPPER] > 0, terms[LOWER] < 0]) * (terms[0] > 0) / np.maximum(terms[L1], 1e-300)


def _run(solver: "_backend.cd.Solver", target: Array, problem: Problem, alphas: Array, l1_ratio: float, start: Array) -> tuple[Array, Array]:
    coefs, outcomes = np.empty((len(alphas), *start.shape)), np.empty((len(alphas), 4))
    solver.follow(np.ascontiguousarray(target), problem.yy.sum(), alphas, l1_ratio, np.ascontiguousarray(start), coefs, outcomes)
    return coefs, outcomes


def _on_gram(problem: GramProblem, terms: Array, alphas: Array, l1_ratio: float, stopping: Stopping, start: Array) -> Stretch:
    solver = _backend.cd.Solver(Matrix(problem.xx), terms, len(problem.yy), stopping, factor=_backend.cd.Factor())
    return Stretch(slice(None), *_run(solver, problem.yx, problem, alphas, l1_ratio, start))


def _patience(X: Matrix, size: int, tasks: int, alphas: int, rough: bool) -> float:
    """How many sweeps on the columns themselves to try before paying for their Gram matrix."""
    n = X.shape[0]
    if size > MAX_GRAM:
        return np.inf
    if X.sparse:
        return 0 if size <= 600 and alphas == tasks == 1 and not rough else 150
    if size > max(4 * n if tasks == 1 else n, 600 // tasks):
        return 150
    return 0 if size <= 1500 or alphas > 1 else size // 32


def _on_working_set(
    problem: DesignProblem, terms: Array, alphas: Array, l1_ratio: float, stopping: Stopping, start: Array
) -> Iterator[Stretch]:
    design, cd = problem.design, _backend.cd
    (n, k), p = problem.Y.shape, len(start)
    working, factor, sides = WorkingSet(design), cd.Factor(), _sides(terms)
    start = np.clip(start, terms[LOWER, :, None], terms[UPPER, :, None])
    if (support := np.flatnonzero(start.any(1))).size:
        working.admit(support, np.empty(0, bool))
    coef = start[working.members]
    correlations = np.ascontiguousarray(problem.correlations(start))[:, None]
    scores, _ = cd.pressure(correlations, sides, alphas[:1] * l1_ratio, working.inside)
    done, accepted, spent, stalled = 0, 0, 0, False
    batch = widest = max(T["batch"] // k, 1)
    while done < len(alphas):
        needed = coef.any(1)
        scores[working.members[needed]] = 0
        room = max(T["first"], int(T["grow"] * np.count_nonzero(needed))) if alphas[done] * l1_ratio else p
        rough = not accepted and np.count_nonzero(scores > 1) > room
        chunk = alphas[done : done + (1 if rough else batch)]
        needed[factor.members] = True
        working.admit(strongest(scores, T["floor"] * (chunk[-1] / chunk[0]) ** T["ahead"] if chunk[0] else 0, room), needed)
        members = working.members
        coef = grown(coef, len(members))
        if len(alphas) == 1 and 3 * len(members) > p and p <= min(n, MAX_GRAM) and not design.X.by_column:
            start = np.zeros((p, k))  # a copy of so many columns would cost more than the whole Gram matrix
            start[members] = coef
            yield _on_gram(problem.as_gram(), terms, alphas, l1_ratio, stopping._replace(allowance=np.inf), start)
            return

        patience = _patience(design.X, len(members), k, len(alphas), rough)
        limits = stopping._replace(max_iter=stopping.max_iter - spent, rough=T["rough"] * rough)
        if patience == 0 or (stalled and patience < np.inf):
            limits = limits._replace(allowance=FREE_WORK + n * len(members) ** 2 / 8 / len(alphas))
            solver = cd.Solver(Matrix(working.gram()), terms.take(members, 1), k, limits, factor=factor)
            target = problem.yx[:, members]
        else:
            factor = cd.Factor()
            limits = limits._replace(max_iter=min(limits.max_iter, patience), allowance=FREE_WORK / len(alphas))
            solver = cd.Solver(working.columns(), terms.take(members, 1), k, limits, weights=design.weights, total_weight=problem.weight)
            target = design.weigh(problem.Y).T
        coefs, outcomes = _run(solver, target, problem, chunk, l1_ratio, coef)
        outcomes[0, N_ITER] += spent

        used = np.flatnonzero(coefs.any((0, 2)))
        fitted = apply(working.columns(used), coefs[:, used].transpose(1, 0, 2).reshape(len(used), len(chunk) * k))
        residuals = problem.Y[:, None] - fitted.reshape(n, -1, k)
        correlations = design.correlate(residuals.reshape(n, -1)).reshape(p, -1, k)
        scores, worst = cd.pressure(correlations, sides, chunk * l1_ratio, working.inside)
        stalled |= not outcomes[:, CONVERGED].all()
        final = (outcomes[:, CONVERGED] > 0) & (worst <= 1) & (not rough)
        for i in np.flatnonzero(~final & (outcomes[:, N_ITER] >= stopping.max_iter)):
            # The dual point shrinks by this factor to suit the other columns, and the dual is concave.
            shrink = 1 / max(worst[i], 1)
            outcomes[i, GAP] = shrink * outcomes[i, GAP] + (1 - shrink) * outcomes[i, OBJECTIVE]
            outcomes[i, CONVERGED], final[i] = outcomes[i, GAP] <= stopping.tol * problem.yy.sum(), True
        accepted = len(chunk) if final.all() else int(final.argmin())
        if T.get("log"): print(done, len(chunk), accepted, "m", len(members), "used", len(used), "rough", rough, "iters", outcomes[:, 1].sum(), "viol", np.count_nonzero(scores[~working.inside] > 1))
        if accepted:
            yield Stretch(members, coefs[:accepted], outcomes[:accepted], residuals[:, :accepted])
        coef = coefs[min(accepted, len(chunk) - 1)]
        spent = 0 if accepted == len(chunk) else int(outcomes[accepted, N_ITER])
        batch = min(2 * batch if accepted == len(chunk) else accepted + 2, widest)
        done += accepted
