"""Choosing a penalty from the losses of a cross-validation."""

from typing import Annotated, NamedTuple

import numpy as np

from linmod._core.metrics import comparable
from linmod._core.params import one_of
from linmod._core.typing import Array, Fitted

CvRule = Annotated[
    str,
    one_of("min", "1se")(
        "'min' takes the alpha of least mean loss, and '1se' the largest that is within one standard error of it."
    ),
]


class Choice(NamedTuple):
    """Places in the grid."""

    ratio: int
    least: int
    sparest: int

    def by(self, rule: str) -> int:
        return self.least if rule == "min" else self.sparest

    def attributes(self, alphas: Array, rule: str) -> Fitted:
        return {"alpha_": alphas[self.by(rule)], "alpha_min_": alphas[self.least], "alpha_1se_": alphas[self.sparest]}


def standard_errors(losses: Array) -> Array:
    """Of the mean over the last axis, which is the folds."""
    folds = losses.shape[-1]
    with np.errstate(invalid="ignore"):
        return losses.std(-1, ddof=min(folds - 1, 1)) / folds**0.5


def choose(losses: Array, grids: Array) -> Choice:
    """`losses` is L1 ratios x alphas x folds. The standard-error rule keeps the best ratio."""
    means = -comparable(-losses.mean(2))
    ratio, least = divmod(int(means.argmin()), means.shape[1])
    within = means[ratio] <= means[ratio, least] + np.nan_to_num(standard_errors(losses[ratio, least]))
    return Choice(ratio, least, int(np.where(within, np.broadcast_to(grids, means.shape)[ratio], -1).argmax()))
