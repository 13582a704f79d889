"""How the elastic-net penalty falls on each column."""

from typing import Any, NamedTuple

import numpy as np

from linmod._brief import table_of
from linmod._core.inputs import as_floats
from linmod._core.typing import Array
from linmod._solvers.descent import L1, L2


class Penalty(NamedTuple):
    """Each field is one value, or one for each column. An excluded column has both bounds at 0."""

    factor: Array | float = 1.0
    lower: Array | float = -np.inf
    upper: Array | float = np.inf
    standardize: bool = False

    def excluding(self, columns: list[int], p: int) -> "Penalty":
        if not columns:
            return self
        lower, upper = np.full(p, self.lower), np.full(p, self.upper)
        lower[columns] = upper[columns] = 0
        return self._replace(lower=lower, upper=upper)

    def with_column(self, p: int) -> "Penalty":
        """For one more column after p, with a factor of 1 and no bounds."""
        factor, lower, upper = (np.append(np.full(p, self[i]), Penalty()[i]) for i in range(3))
        return Penalty(factor, lower, upper, self.standardize)

    def terms(self, squares: Array, variance: Array) -> Array:
        terms = table_of((squares, self.factor, self.factor, self.lower, self.upper))
        if self.standardize:
            scale = np.where(variance > 0, variance, 1)
            terms[L1] *= np.sqrt(scale)
            terms[L2] *= scale
        return terms


def make_penalty(
    p: int, names: Array | None, factor: Any, lower: Any, upper: Any, positive: bool, standardize: bool
) -> Penalty:
    """Resolve the estimators' parameters against the columns of X."""
    if factor is None and lower is None and upper is None:
        return Penalty(1.0, 0.0 if positive else -np.inf, np.inf, standardize)
    factor = _by_column(factor, "penalty_factor", 1.0, p, names)
    lower = _by_column(lower, "lower_bounds", -np.inf, p, names)
    upper = _by_column(upper, "upper_bounds", np.inf, p, names)
    if positive:
        lower = np.maximum(lower, 0)
    excluded = factor == np.inf
    for wrong, message in (
        (factor < 0, "penalty_factor is negative"),
        ((lower > upper) | (lower == np.inf) | (upper == -np.inf), "lower_bounds and upper_bounds allow no value"),
        (excluded & ((lower > 0) | (upper < 0)), "An infinite penalty_factor needs bounds that allow 0"),
    ):  # fmt: skip
        if wrong.any():
            j = int(wrong.argmax())
            raise ValueError(f"{message} for column {j if names is None else names[j]!r}.")
    return Penalty(
        np.where(excluded, 1, factor), np.where(excluded, 0, lower), np.where(excluded, 0, upper), standardize
    )


def _by_column(value: Any, parameter: str, default: float, p: int, names: Array | None) -> Array:
    if names is not None and hasattr(value, "to_dict") and all(isinstance(key, str) for key in value.keys()):  # noqa: SIM118
        value = value.to_dict()  # a labelled series
    if isinstance(value, dict):
        positions: dict[Any, int] = {j: j for j in range(p)}
        positions |= {name: j for j, name in enumerate(() if names is None else names)}
        if unknown := [key for key in value if key not in positions]:
            raise ValueError(f"{parameter} names {unknown[0]!r}, which is not a column of X.")
        values = np.full(p, default)
        values[[positions[key] for key in value]] = as_floats(list(value.values()), parameter)
    else:
        values = as_floats(default if value is None else value, parameter)
    if values.shape not in ((), (p,)):
        raise ValueError(f"{parameter} must have one value for each of {p} columns, not shape {values.shape}.")
    values = np.broadcast_to(values, p)
    if np.isnan(values).any():
        raise ValueError(f"{parameter} is NaN for column {np.isnan(values).argmax()}.")
    return values
