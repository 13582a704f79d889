"""Rows that are never in one place. All that a solver can do with them is to make a pass."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np

from linmod._core.base import Data, check_names
from linmod._core.inputs import as_matrix, check_finite
from linmod._core.progress import progress
from linmod._core.typing import Array

T = TypeVar("T")


class Seen(NamedTuple):
    """What a pass has met so far, and what it has made of that."""

    first: str  # the first batch's name
    rows: int
    width: int
    names: Array | None
    single: bool  # whether all of X is float32
    y_shape: tuple[int, ...]
    weighted: bool  # whether some row has weight
    value: Any

    def check_like(self, other: "Seen") -> None:
        try:
            if other.width != self.width:
                raise ValueError(f"X has {other.width} columns, but the first batch has {self.width}.")
            if (other.names is None) != (self.names is None):
                raise ValueError("X must have column names in every batch, or in none.")
            if other.names is not None and self.names is not None:
                check_names(other.names.tolist(), self.names.tolist())
            if other.y_shape != self.y_shape:
                raise ValueError(f"Each row of y has shape {other.y_shape}, but {self.y_shape} in the first batch.")
        except ValueError as error:
            raise ValueError(f"{other.first}: {error}") from None


def visit(estimator: Any, function: Callable[[Data], Any], name: str, batch: Any, like: Seen | None) -> Seen | None:
    """Check a batch and apply the function to it. An empty one gives None."""
    try:
        if not isinstance(batch, tuple | list) or len(batch) not in (2, 3):
            raise TypeError(f"it must be (X, y) or (X, y, sample_weight), not this {type(batch).__name__}.")
        X, y, weights = batch[0], batch[1], batch[2] if len(batch) == 3 else None
        if not (rows := X.shape[0] if getattr(X, "shape", ()) else len(X)) and (y is None or not len(y)):
            return None
        weighted = weights is None or np.shape(weights) not in ((), (rows,)) or bool(np.any(weights))
        data = estimator._checked_data(X, y, weights if weighted else None)
        single = data.X.source.dtype == np.float32
        seen = Seen(name, rows, data.X.shape[1], data.names, single, data.y.shape[1:], weighted, None)
    except (TypeError, ValueError) as error:
        raise type(error)(f"{name}: {error}") from error
    if like:
        like.check_like(seen)
    try:
        if not weighted:  # its classes still count
            check_finite(data.X.source, "X")
        return seen._replace(value=function(data if weighted else data._replace(weights=np.zeros(rows))))
    except ValueError as error:
        raise type(error)(f"{name}: {error}") from error


def join(merge: Callable[[Any, Any, int], Any], *parts: Seen | None) -> Seen | None:
    """Consecutive parts as one. `merge` takes two values, and the number of rows before the second."""
    if not any(parts):
        return None
    total, *others = filter(None, parts)
    for other in others:
        total.check_like(other)
        total = total._replace(
            rows=total.rows + other.rows,
            single=total.single and other.single,
            weighted=total.weighted or other.weighted,
            value=merge(total.value, other.value, total.rows),
        )
    return total


def latest(earlier: T, later: T, rows: int) -> T:
    return later


class Source:
    """`reduce` and `fold` each make one pass. After the first, `seen` describes the rows."""

    def __init__(self, estimator: Any) -> None:
        self.estimator, self.n_passes, self.can_repeat = estimator, 0, True
        self.seen: Seen | None = None

    def expect_passes(self) -> None:
        if not self.can_repeat:
            raise ValueError(
                f"This {type(self.estimator).__name__} needs several passes, and an iterator is spent after one. "
                "Give a callable that returns a fresh iterable of the batches."
            )

    def reduce(self, function: Callable[[Data], T], merge: Callable[[T, T, int], T]) -> T:
        """Merge what the function makes of each batch, in order. Neither may change its arguments."""
        return self._finish(self._reduce(function, merge))

    def fold(self, function: Callable[[T, Data], T], state: T) -> T:
        """Hand a state from each batch to the next."""
        return self._finish(self._fold(function, state))

    def _reduce(self, function: Callable[[Data], Any], merge: Callable[..., Any]) -> Seen | None:
        raise NotImplementedError

    def _fold(self, function: Callable[[Any, Data], Any], state: Any) -> Seen | None:
        raise NotImplementedError

    def _finish(self, seen: Seen | None) -> Any:
        self.n_passes += 1
        if self.seen and (seen.rows if seen else 0) != self.seen.rows:
            raise ValueError(
                f"Pass {self.n_passes} has {seen.rows if seen else 0} rows{self._ending()}, but the first had "
                f"{self.seen.rows}. Each must give the same rows, from an iterator that is not yet spent."
            )
        if not seen:
            raise ValueError("The batches hold no rows. If they are an iterator, it may be spent.")
        if not seen.weighted:
            raise ValueError("sample_weight must contain at least one non-zero weight, but all are zero.")
        self.seen = seen._replace(value=None)
        return seen.value

    def _ending(self) -> str:
        return ""

    def template(self) -> Data:
        """One row of zeros, with the columns, names and dtype of the whole."""
        assert self.seen
        X = as_matrix(np.zeros((1, self.seen.width), np.float32 if self.seen.single else float))[0]
        return Data(X, np.zeros((1, *self.seen.y_shape)), None, self.seen.names, self.estimator.fit_intercept)


class Batches(Source):
    def __init__(self, estimator: Any, batches: Callable[[], Iterable[Any]] | Iterable[Any], verbose: int) -> None:
        super().__init__(estimator)
        self.batches, self.verbose, self.count = batches, verbose, 0
        self.can_repeat = callable(batches) or not isinstance(batches, Iterator)

    def _reduce(self, function: Callable[[Data], Any], merge: Callable[..., Any]) -> Seen | None:
        total, batches = None, self.batches() if callable(self.batches) else self.batches
        with progress(self.count or None, "batch", self.verbose, f"pass {self.n_passes + 1}") as advance:
            self.count = 0
            for batch in batches:
                part = visit(self.estimator, function, f"Batch {self.count}", batch, self.seen or total)
                del batch  # before the next is made
                total, self.count = join(merge, total, part), self.count + 1
                advance(1)
                if self.seen and total and total.rows > self.seen.rows:
                    break
        return total

    def _fold(self, function: Callable[[Any, Data], Any], state: Any) -> Seen | None:
        def step(data: Data) -> Any:
            nonlocal state
            return (state := function(state, data))

        return self._reduce(step, latest)

    def _ending(self) -> str:
        return f" by batch {self.count - 1}" if self.count else " (there is no batch 0)"
