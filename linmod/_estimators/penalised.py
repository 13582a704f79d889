"""Parameters and reports that every model with an elastic-net penalty shares."""

from typing import Annotated, Any

from linmod._core.base import Data, Declared
from linmod._core.params import ARRAY, BOOL, DICT, NONE, REAL, Positive, number
from linmod._solvers.penalty import Penalty, make_penalty

_BY_COLUMN = NONE | REAL | ARRAY | DICT
_FORMS = "A number, an array, or a dict by column name or index."

Alpha = Annotated[float, number(0)("The strength of the penalty.")]
LowerBounds = Annotated[Any, _BY_COLUMN(f"The least value of each coefficient. {_FORMS}")]
UpperBounds = Annotated[Any, _BY_COLUMN(f"The greatest value of each coefficient. {_FORMS}")]
L1Ratio = Annotated[float, number(0, 1)("The L1 share of the penalty: 1 is the lasso, and 0 is ridge.")]


class _PerColumnPenalty(Declared):
    positive: Positive = False
    penalty_factor: Annotated[
        Any,
        _BY_COLUMN(
            f"Multiplies each column's L1 and L2 terms: 0 leaves it unpenalised, and infinity excludes it. {_FORMS}"
        ),
    ] = None
    standardize: Annotated[
        bool, BOOL("Penalise as if each column had unit weighted standard deviation. coef_ stays in X's units.")
    ] = False
    lower_bounds: LowerBounds = None
    upper_bounds: UpperBounds = None

    def _penalty(self, data: Data) -> Penalty:
        return make_penalty(
            data.X.shape[1], data.names, self.penalty_factor, self.lower_bounds, self.upper_bounds, self.positive,
            self.standardize,
        )  # fmt: skip
