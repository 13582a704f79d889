"""The elastic net on a design too wide for its Gram matrix.

Each round solves a batch of alphas on a working set, and checks them all in one pass over X. The pass gives
each column's pressure: its pull from zero as a multiple of its L1 penalty. If no other column's is above 1, the
working set's duality gap is that of the whole problem. The highest pressures choose the next working set.
"""

from collections.abc import Iterator

import numpy as np

from linmod import _backend
from linmod._core.typing import Array
from linmod._design.design import apply
from linmod._matrix import Matrix
from linmod._solvers.descent import (
    CONVERGED,
    FREE_WORK,
    GAP,
    LOWER,
    N_ITER,
    OBJECTIVE,
    UPPER,
    Stopping,
    Stretch,
    sides_of,
)
from linmod._solvers.problems import MAX_GRAM, DesignProblem
from linmod._solvers.working_set import WorkingSet, grown, strongest

BATCH = 16  # vectors in a pass: about as many as memory bandwidth leaves time for
NEAR = 0.85  # the pressure from which a column is likely to enter
NEARER = 0.95  # the same, when little is left to change
ROUGH = 0.02  # while the working set is far from final, sweeps stop at this share of their first gain
PATIENCE = 150  # sweeps on the columns, after which a solve counts as stalled and gets a Gram matrix


class Screening:
    """Iterating gives the stretches of the path, or none if a single fit outgrows the working set.

    `alphas` are scaled by the total weight.
    """

    def __init__(
        self, problem: DesignProblem, terms: Array, alphas: Array, l1_ratio: float, stopping: Stopping, start: Array
    ) -> None:
        self.problem, self.terms, self.alphas, self.l1_ratio, self.stopping = problem, terms, alphas, l1_ratio, stopping
        self.X, self.tasks, self.single = problem.design.X, start.shape[1], len(alphas) == 1
        self.working, self.factor, self.sides = WorkingSet(problem.design), _backend.cd.Factor(), sides_of(terms)
        self.wants_gram = self.on_gram = False
        self.work, self.done, self.retries = 0.0, 0, 0
        start = np.clip(start, terms[LOWER, :, None], terms[UPPER, :, None])
        if (support := np.flatnonzero(start.any(1))).size:
            self.working.admit(support, np.empty(0, bool))
        self.coef = start[self.working.members]
        self._measure(np.ascontiguousarray(problem.correlations(start)), alphas[:1])

    def __iter__(self) -> Iterator[Stretch]:
        accepted, spent = 0, 0
        batch = widest = max(BATCH // self.tasks, 1)
        while self.done < len(self.alphas) and not self._outgrown():
            alphas, rough = self._recruit(self.alphas[self.done :][:batch], advancing=accepted > 0)
            stopping = self.stopping._replace(max_iter=self.stopping.max_iter - spent, rough=ROUGH * rough)
            coefs, outcomes = self._solve(alphas, stopping)
            outcomes[0, N_ITER] += spent
            self.wants_gram |= not rough and not outcomes[:, CONVERGED].all()
            residuals = self._residuals(coefs)
            worst = self._measure(self.problem.design.correlate(residuals.reshape(len(residuals), -1)), alphas)
            final = self._certify(outcomes, worst, rough)
            accepted = len(alphas) if final.all() else int(final.argmin())
            if accepted:
                yield Stretch(self.working.members, coefs[:accepted], outcomes[:accepted], residuals[:, :accepted])
            self.coef = coefs[min(accepted, len(alphas) - 1)]
            spent = 0 if final.all() else int(outcomes[accepted, N_ITER])
            batch = min(2 * batch if final.all() else accepted + 6, widest)
            self.done += accepted

    def _outgrown(self) -> bool:
        """Whether the working set would copy so much of a tall X that the whole Gram matrix costs less."""
        n, p = self.X.shape
        if not self.single or self.X.by_column or p > min(n // 4, MAX_GRAM):
            return False
        room = self._room(int(self.coef.any(1).sum()), self.alphas[0])
        return len(self.working.members) + min(room, int((self.pressure > 1).sum())) > p / 5

    def _room(self, support: int, alpha: float) -> int:
        """How many columns may join the working set in a round."""
        p = len(self.pressure)
        return max(min(100, p // 6 + 1), p // 40, 3 * support // 2) if alpha * self.l1_ratio else p

    def coefficients(self) -> Array:
        """The latest coefficients, as features x targets."""
        coef = np.zeros((len(self.pressure), self.tasks))
        coef[self.working.members] = self.coef
        return coef

    def _measure(self, correlations: Array, alphas: Array) -> Array:
        """Note each column's highest pressure. Return for each alpha the highest outside the working set."""
        correlations = correlations.reshape(-1, len(alphas), self.tasks)
        self.pressure, worst = _backend.screen.pressure(
            correlations, self.sides, alphas * self.l1_ratio, self.working.inside
        )
        self.work += 4 * self.X.size
        return worst

    def _recruit(self, alphas: Array, advancing: bool) -> tuple[Array, bool]:
        """Renew the working set. Return the alphas that it is for, and whether it is still far from final."""
        working, pressure, p = self.working, self.pressure, len(self.pressure)
        self.retries = 0 if advancing else self.retries + 1
        # After many retries every member stays, or ties and rounding could make columns take turns for ever.
        needed = self.coef.any(1) | (pressure[working.members] > NEARER) | (self.retries > 12)
        pressure[working.members[needed]] = 0
        size, violators = int(needed.sum()), int((pressure > 1).sum())
        room = self._room(size, alphas[0])
        rough = bool(not advancing and room < p and violators > (max(50, size / 4) if self.single else room))
        alphas = alphas[:1] if rough else alphas
        if self.single and self.tasks == 1 and not rough and not self.wants_gram and not self.on_gram:
            # A lasso needs no more columns than rows, however many the sweeps have left non-zero.
            support = self.X.shape[0] if self.l1_ratio == 1 and size > 1.2 * self.X.shape[0] else size + violators
            self.wants_gram = self._exact_cost(support) <= 16 * FREE_WORK + self.work / 8
            if self.wants_gram:
                working.keep(needed)
                self.coef, needed = self.coef[needed], needed[needed]
        near = NEARER if self.single and self.wants_gram else NEAR
        wanted = strongest(pressure, near * alphas[-1] / alphas[0] if alphas[0] else 0, room)
        needed[self.factor.members] = True
        working.admit(wanted, needed)
        self.coef = grown(self.coef, len(working.members))
        return alphas, rough

    def _exact_cost(self, size: int) -> float:
        """The work of a Gram matrix and its Cholesky factor."""
        n, p = self.X.shape
        return size**3 / 12 + (8 * self.X.size * size / p if self.X.sparse else n * size**2 / 16)

    def _patience(self, columns: Matrix, rough: bool) -> float:
        """How many sweeps on the columns themselves to try before paying for their Gram matrix."""
        n, size = columns.shape
        if size <= min(n / 2.5, MAX_GRAM) and not self.X.sparse:
            return 0
        if rough:
            return 30
        if size > MAX_GRAM:
            return np.inf
        if self.wants_gram:
            return 0
        if self.X.sparse:
            small = size**2 <= 16 * columns.size + 1e5 and columns.size <= 64 * n and self.tasks == 1
        else:
            small = size <= max(4 * n if self.tasks == 1 else n, 600 // self.tasks)
        if not small:
            return PATIENCE
        return 30 + size // 32 if self.single else 0

    def _solve(self, alphas: Array, stopping: Stopping) -> tuple[Array, Array]:
        """Return the coefficients and outcomes on the working set."""
        problem, design = self.problem, self.problem.design
        columns, members = self.working.columns(), self.working.members
        terms, patience = self.terms.take(members, 1), self._patience(columns, bool(stopping.rough))
        self.on_gram = not patience
        if patience:
            self.factor = _backend.cd.Factor()
            stopping = stopping._replace(
                max_iter=int(min(stopping.max_iter, patience)), allowance=FREE_WORK / len(self.alphas)
            )
            solver = _backend.cd.Solver(
                columns, terms, self.tasks, stopping, weights=design.weights, total_weight=problem.weight
            )
            target = design.weigh(problem.Y).T
        else:
            allowance = FREE_WORK + 4 * self._exact_cost(len(members)) / len(self.alphas) ** 1.5
            stopping = stopping._replace(allowance=allowance if self.tasks == 1 else FREE_WORK)
            solver = _backend.cd.Solver(Matrix(self.working.gram()), terms, self.tasks, stopping, factor=self.factor)
            target = problem.yx[:, members]
        return solver.follow(np.ascontiguousarray(target), problem.yy.sum(), alphas, self.l1_ratio, self.coef)

    def _residuals(self, coefs: Array) -> Array:
        """Rows x alphas x targets."""
        used, Y = np.flatnonzero(coefs.any((0, 2))), self.problem.Y
        W = coefs[:, used].transpose(1, 0, 2).reshape(len(used), len(coefs) * self.tasks)
        residuals = apply(self.working.columns(used), W).reshape(len(Y), -1, self.tasks)
        return np.subtract(Y[:, None], residuals, out=residuals)

    def _certify(self, outcomes: Array, worst: Array, rough: bool) -> Array:
        """Make the outcomes those of the whole problem, and return which are final."""
        # Shrinking the dual point makes it feasible for the other columns, and the dual is concave.
        shrink = np.where(worst > 1 + 1e-12, 1 / np.maximum(worst, 1), 1)
        objective = outcomes[:, OBJECTIVE]
        outcomes[:, GAP] = shrink * np.minimum(outcomes[:, GAP], objective) + (1 - shrink) * objective
        close = outcomes[:, GAP] <= self.stopping.tol * self.problem.yy.sum()
        final = (outcomes[:, CONVERGED] > 0) & ((shrink == 1) | (close & (not self.on_gram or self.tasks > 1)))
        outcomes[:, CONVERGED] = final | close
        stuck = (shrink == 1) & self.on_gram & (not rough)  # the kernel gave up, and nothing new would help it
        return final | stuck | (outcomes[:, N_ITER] >= self.stopping.max_iter)
