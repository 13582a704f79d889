"""Dask arrays and data frames, as a source of rows and as the input of a prediction. Dask does all the scheduling."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np

from linmod._core import threads
from linmod._core.base import Data
from linmod._core.inputs import is_dask
from linmod._core.sources import Seen, Source, join, latest, visit
from linmod._core.typing import Array, Input

FAN_IN = 8


def _by_rows(X: Any) -> Any:
    return (
        X.rechunk(dict.fromkeys(range(1, X.ndim), -1))
        if isinstance(X, da.Array) and max(X.numblocks[1:], default=1) > 1
        else X
    )


def _blocks(values: Input, X: Any, name: str) -> list[Any]:
    """Delayed blocks of rows that match those of X."""
    count = X.numblocks[0] if isinstance(X, da.Array) else X.npartitions
    if values is None or np.isscalar(values):
        return [values] * count
    if isinstance(X, da.Array) and not np.isnan(X.shape[0]) and (isinstance(values, da.Array) or not is_dask(values)):
        values = values if is_dask(values) else da.from_array(np.asarray(values), chunks=-1)
        if values.ndim and not np.isnan(values.shape[0]):
            if len(values) != len(X):
                raise ValueError(f"X and {name} have inconsistent numbers of samples: {len(X)} and {len(values)}.")
            values = values.rechunk({0: X.chunks[0]})
    blocks = list(_by_rows(values).to_delayed()) if is_dask(values) else []
    if len(blocks) != count:
        raise ValueError(
            f"The sizes of the blocks are unknown, so {name} must be a Dask collection cut into {count} as X is."
        )
    return [block.item() if isinstance(block, np.ndarray) else block for block in blocks]


class Blocks(Source):
    """Only a function and its results travel. A lost worker's results are computed again."""

    def __init__(self, estimator: Any, X: Any, y: Input, sample_weight: Input) -> None:
        super().__init__(estimator)
        self.blocks = list(
            zip(_blocks(X, X, "X"), _blocks(y, X, "y"), _blocks(sample_weight, X, "sample_weight"), strict=True)
        )

    def _reduce(self, function: Callable[[Data], Any], merge: Callable[..., Any]) -> Seen | None:
        task = dask.delayed(partial(_visit, self.estimator, function, self.seen), name=None, pure=False)
        parts = [task(i, *block) for i, block in enumerate(self.blocks)]
        joined = dask.delayed(partial(join, merge), pure=False)
        while len(parts) > 1:
            parts = [joined(*parts[i : i + FAN_IN]) for i in range(0, len(parts), FAN_IN)]
        return parts[0].compute()

    def _fold(self, function: Callable[[Any, Data], Any], state: Any) -> Seen | None:
        task, total = dask.delayed(partial(_hand_on, self.estimator, function, self.seen), pure=False), None
        first = dask.delayed(partial(copy.copy, state), pure=False)()
        for i, block in enumerate(self.blocks):
            total = task(first, total, i, *block)
        return dask.compute(total)[0]


def _visit(estimator: Any, function: Callable[[Data], Any], like: Seen | None, i: int, *batch: Any) -> Seen | None:
    with threads.using(estimator.n_jobs or 1):  # Dask has a thread for each core
        return visit(estimator, function, f"Block {i}", batch, like)


def _hand_on(
    estimator: Any, function: Callable[..., Any], like: Seen | None, first: Any, total: Seen | None, *block: Any
) -> Seen | None:
    state = copy.deepcopy(first if total is None else total.value)  # a task may be run again
    return join(latest, total, _visit(estimator, partial(function, state), like or total, *block))


def map_rows(model: Any, method: str, X: Any, *arguments: Any) -> Any:
    """A lazy array of a method's results on each block, from the model as it is now."""
    model._check_fitted()
    model, p = copy.deepcopy(model), model.n_features_in_
    if X.ndim != 2 or (X.shape[1] != p and not np.isnan(X.shape[1])):
        raise ValueError(f"X must have 2 dimensions and {p} features, not shape {X.shape}.")
    vars(unnamed := copy.copy(model)).pop("feature_names_in_", None)
    single = all(dtype == np.float32 for dtype in ([X.dtype] if isinstance(X, da.Array) else X.dtypes))
    empty = getattr(unnamed, method)(np.zeros((1, p), np.float32 if single else float), *arguments)[:0]
    task = dask.delayed(partial(_apply, getattr(model, method), arguments, empty), pure=False)
    sizes = X.chunks[0] if isinstance(X, da.Array) else [np.nan] * X.npartitions
    parts = [
        da.from_delayed(task(block), (size, *empty.shape[1:]), meta=empty)
        for block, size in zip(_blocks(X, X, "X"), sizes, strict=True)
    ]
    return da.concatenate(parts)


def _apply(method: Callable[..., Array], arguments: tuple[Any, ...], empty: Array, X: Any) -> Array:
    with threads.using(1):
        return method(X, *arguments).astype(empty.dtype, copy=False) if X.shape[0] else empty
