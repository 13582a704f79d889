"""The state of a model that learns one row at a time, and how it is read and replaced safely."""

import threading
from typing import Any, NamedTuple

import numpy as np

from linmod._core.typing import Array

# The columns of `outputs`, as in the kernel.
SCALE, LAG, BIAS, BIAS_SUM, AVERAGED, T, PACE, LABEL, POSITIVE_WEIGHT, LOSS, L1_OWED, L2_OWED = range(12)


class State(NamedTuple):
    """See `_sgd_fast`. `weights` and `debts` are features x outputs."""

    weights: Array
    debts: Array | None
    outputs: Array

    @classmethod
    def of(cls, coef: Array, bias: Array, t: float = 1) -> "State":
        outputs = np.zeros((coef.shape[1], 12))
        outputs[:, SCALE], outputs[:, BIAS], outputs[:, T] = 1, bias, t
        return cls(coef, None, outputs)

    def part(self, outputs: slice, order: Any) -> "State":
        """A copy of some outputs."""
        weights, debts = (None if A is None else np.array(A[:, outputs], order=order) for A in self[:2])
        return State(weights, debts, self.outputs[outputs].copy())  # type: ignore[arg-type]

    def with_spare(self, features: Array) -> "State":
        """A copy of some features' rows, and a spare one. Its weight of 1 records what befalls untouched features."""
        weights = np.vstack([self.weights[features], np.ones_like(self.weights[:1])])
        debts = None if self.debts is None else np.vstack([self.debts[features], np.zeros_like(self.debts[:1])])
        return State(weights, debts, self.outputs.copy())

    def parameters(self, averaged: bool = True) -> tuple[Array, Array]:
        """The coefficients and biases: the mean of the iterates, once there is one."""
        outputs, count = self.outputs, self.outputs[:, AVERAGED]
        coef, bias = self.weights * outputs[:, SCALE], outputs[:, BIAS].copy()
        if self.debts is None or not averaged or not count.any():
            return coef, bias
        mean = (self.weights * outputs[:, LAG] - self.debts) / np.maximum(count, 1)
        return np.where(count > 0, mean, coef), np.where(count > 0, outputs[:, BIAS_SUM] / np.maximum(count, 1), bias)


class Units(NamedTuple):
    """The model learns on (X - shift) / scale, with its learning rate times `damping`."""

    shift: Array
    scale: Array
    damping: float

    def outward(self, coef: Array, bias: Array) -> tuple[Array, Array]:
        coef = coef / self.scale[:, None]
        return coef, bias - np.einsum("p,pk->k", self.shift, coef)

    def inward(self, coef: Array, bias: Array) -> tuple[Array, Array]:
        return coef * self.scale[:, None], bias + np.einsum("p,pk->k", self.shift, coef)


class Spread(NamedTuple):
    """The columns' moments over so many rows, and the share of each that is not 0."""

    count: int  # type: ignore[assignment]
    mean: Array
    variance: Array
    filled: Array

    def merge(self, other: "Spread") -> "Spread":
        share, gap = other.count / (self.count + other.count), other.mean - self.mean
        variance = (1 - share) * (self.variance + share * gap**2) + share * other.variance
        filled = (1 - share) * self.filled + share * other.filled
        return Spread(self.count + other.count, self.mean + share * gap, variance, filled)


class OnlineModel:
    """Learning works on a copy of what it touches, and commits that under `lock`. A learner holds `turn`."""

    def __init__(
        self, state: State, units: Units | None, dtype: Any, spread: Spread | None = None, seed: int = 0
    ) -> None:
        self.state, self.units, self.dtype = state, units, dtype
        self.spread = spread  # of a stream whose units are still under review
        self.seed = seed  # of the shuffles of `partial_fit`, if the estimator has no `random_state`
        self.lock, self.turn = threading.RLock(), threading.Lock()

    def as_data(self) -> dict[str, Any]:
        """A copy, as arrays and numbers."""
        with self.lock:
            units, spread = (part and tuple(part) for part in (self.units, self.spread))
            state = self.state.part(slice(None), "K")._asdict()
            return state | {"dtype": np.dtype(self.dtype).name, "units": units, "spread": spread, "seed": self.seed}

    @classmethod
    def from_data(cls, data: dict[str, Any], p: int, k: int) -> "OnlineModel":
        """The kernel trusts these shapes, so they are checked."""
        state = State(data["weights"], data["debts"], data["outputs"])
        units, spread = data["units"] and Units(*data["units"]), data["spread"] and Spread(*data["spread"])
        shapes: list[Any] = [(state.weights, (p, k)), (state.outputs, (k, 12))] + [(state.debts, (p, k))] * (
            state.debts is not None
        )
        shapes += [(array, (p,)) for array in (*(units or ())[:2], *(spread or ())[1:])]
        if not all(
            isinstance(array, np.ndarray) and (array.dtype, array.shape) == (float, shape) for array, shape in shapes
        ):
            raise ValueError(f"The online state is not that of {p} features and {k} outputs.")
        return cls(state, units, {"float32": np.float32, "float64": float}[data["dtype"]], spread, int(data["seed"]))

    def parameters(self, features: Array | None = None) -> tuple[Array, Array]:
        """The coefficients (outputs x features) and intercepts in X's units; or those of `State.with_spare`."""
        with self.lock:
            coef, bias = (self.state if features is None else self.state.with_spare(features)).parameters()
            coef, bias = self.units.outward(coef, bias) if self.units else (coef, bias)
        return coef.T.astype(self.dtype, copy=False), bias.astype(self.dtype)

    def commit(self, part: State, features: Array | None) -> None:
        """With `features`, `part` came from `State.with_spare`."""
        with self.lock:
            if features is None:
                self.state = part
                return
            if not self.state.weights.flags.writeable:  # it was loaded as a memory map
                self.state = self.state.part(slice(None), "K")
            weights, debts, outputs = self.state
            if (part.weights[-1] != 1).any():  # the scale was folded in, which is rare
                if debts is not None and part.debts is not None:
                    debts += weights * part.debts[-1]
                weights *= part.weights[-1]
            weights[features], outputs[:] = part.weights[:-1], part.outputs
            if debts is not None and part.debts is not None:
                debts[features] = part.debts[:-1]
