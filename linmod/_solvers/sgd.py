"""Epochs of stochastic gradient descent, and the change of units that keeps them stable."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from linmod import _backend
from linmod._core.inputs import as_matrix, check_finite
from linmod._core.threads import parallel, spans, threads_for
from linmod._core.typing import Array
from linmod._design.design import Design, shift_sparse
from linmod._matrix import Matrix
from linmod._solvers.online import L1_OWED, PACE, Spread, State, T, Units

CURVATURES = {"squared_error": 1, "squared_hinge": 2, "squared_epsilon_insensitive": 2}  # of the unbounded losses


class Rule(NamedTuple):
    """The kernel's settings. `alpha` sets the "optimal" schedule, and `l1` and `l2` the penalty."""

    loss: str
    schedule: str
    eta0: float
    alpha: float = 0.0
    l1: float = 0.0
    l2: float = 0.0
    epsilon: float = 0.1
    power_t: float = 0.5
    average: int = 0
    intercept: bool = True
    classifies: bool = False
    one_class: bool = False
    batch_size: int = 1
    l1_update: str = "cumulative"
    period: int = 1
    threshold: float = np.inf
    damping: float = 1.0
    cautious: bool = False  # cut steps as if all rows of a batch pulled the same way
    bias_pace: float = 1.0  # multiplies the intercept's steps

    def rate(self, t: float) -> float:
        if self.schedule == "optimal":
            return 1 / (self.alpha**0.25 + self.alpha * (t - 1))
        return self.eta0 * max(t, 1) ** -max(self.power_t, 0) if self.schedule == "invscaling" else self.eta0


class Epochs(NamedTuple):
    """With a `tol`, an output stops after `patience` epochs that fail to beat its best by that. A `seed` shuffles."""

    most: int
    tol: float | None
    patience: int
    seed: int | None


class Examples(NamedTuple):
    X: Matrix  # stored by row
    y: Array
    weights: Array | None
    rows: Array  # those to learn from


def may_change_units(rule: Rule) -> bool:
    return not (rule.schedule.startswith("pa") or rule.loss == "perceptron" or rule.one_class)


def spread_of(X: Matrix, weights: Array | None) -> Spread:
    design, n = Design(X, weights, False), X.shape[0]
    sample = X.source[:: n // 2000 + 1] if n >= 2000 else X.source
    filled = np.asarray((sample != 0).sum(0)).ravel() / sample.shape[0]
    return Spread(n, design.mean, design.variance, filled)


def units_for(X: Matrix, weights: Array | None, rule: Rule) -> Units | None:
    """`choose_units` for a whole fit. A sample of the rows is enough to clear most data."""
    n = X.shape[0]
    if not may_change_units(rule) or n < 10:
        return None
    sample = X.source[:: n // 2000] if n >= 8000 else None
    if sample is not None and np.isfinite(sample.data if X.sparse else sample).all():  # else its rows would be blamed
        spread = spread_of(as_matrix(sample)[0], None)._replace(count=n)
        if not choose_units(spread._replace(mean=1.5 * spread.mean), rule, X.sparse):
            return None
    return choose_units(spread_of(X, weights), rule, X.sparse)


def choose_units(spread: Spread, rule: Rule, sparse: bool) -> Units | None:
    """None where the plain rule is sound: it does not overshoot after an epoch, and no column is huge, tiny or far
    from 0 for its spread."""
    rate, curvature = rule.rate(spread.count / rule.batch_size), CURVATURES.get(rule.loss, 0)
    mean, variance = spread.mean, spread.variance
    squares = variance + mean**2
    overshoots = rate * curvature * max(squares.sum() / rule.batch_size, squares.max()) > 1
    slow = (variance > 0) & (spread.filled > 0.5) & ((squares < 1e-3) | rule.intercept & (mean**2 > 100 * variance))
    if not overshoots and squares.max() <= max(1000, 1 / (rate or 1)) and not slow.any():
        return None
    shifted = rule.intercept & ((mean**2 > variance) | (not sparse))
    sizes = np.where(shifted, variance, squares)
    scale = np.sqrt(
        np.where(sizes > 0, sizes / np.maximum(spread.filled, 5e-4), 1)
    )  # of its entries, or a rare column would be huge
    # Once scaled, a step should take a small share of a row's error; for a bounded loss, of a unit margin.
    reach = rate * (curvature or 0.25) * ((sizes / scale**2).sum() + rule.intercept)
    return Units(np.where(shifted, mean, 0), scale, min(1, 0.1 * rule.batch_size**0.5 / (reach or 1)))


def in_units(X: Matrix, units: Units) -> Matrix:
    """A copy, stored by row."""
    check_finite(X.source, "X")
    if not X.sparse:
        values = np.subtract(X.source, units.shift, order="C")
        values /= units.scale
        return Matrix(values, by_column=False)
    columns = np.flatnonzero(units.shift)
    values = shift_sparse(X.source, columns, units.shift[columns]).tocsr().astype(float)
    values.data /= units.scale[values.indices]
    return Matrix(values)


def train(
    state: State,
    examples: Examples,
    rule: Rule,
    terms: Array | None,
    epochs: Epochs,
    validate: Callable[[State], Array] | None = None,
    advance: Callable[[int], object] = lambda count: None,
) -> tuple[State, int, bool]:
    """Return a new state, the most epochs that an output took, and whether all stopped by `tol`.

    Outputs are independent and see the same order of rows, so sharing them between threads changes nothing.
    `validate` gives each output's score, to be maximised in place of the training objective.
    """
    X, k, order = examples.X, len(state.outputs), "C" if examples.X.sparse else "F"

    def run(span: tuple[int, int]) -> tuple[State, int, bool]:
        part = state.part(slice(*span), order)
        outputs, judge = part.outputs, validate and partial(validate, part)
        outputs[:, PACE], outputs[:, L1_OWED:] = 1, 0
        trainer = _backend.sgd.Trainer(rule, part, terms)
        n_iter = trainer.train(examples, examples.rows.copy(), epochs, judge, None if span[0] else advance)
        if not np.isfinite(np.einsum("pk,pk", part.weights, part.weights)):
            raise FloatingPointError(n_iter)
        return part, n_iter, not outputs[:, PACE].any()

    threads = threads_for(X.size * k * epochs.most) if k > 1 else 1
    parts, n_iters, stopped = zip(*parallel(run, spans(k, threads), threads), strict=True)
    if len(parts) > 1:
        weights, debts, outputs = zip(*parts, strict=True)
        joined = State(np.hstack(weights), None if debts[0] is None else np.hstack(debts), np.vstack(outputs))
        joined.outputs[:, T] = joined.outputs[:, T].max()
    return joined if len(parts) > 1 else parts[0], max(n_iters), all(stopped)


def penalty_of(state: State, rule: Rule, terms: Array | None) -> Array:
    trainer = _backend.sgd.Trainer(rule, state.part(slice(None), "F"), terms)
    return np.array([trainer.penalty(c) for c in range(len(state.outputs))])
