from typing import Any

from linmod._core.typing import Array
from linmod._newton import ColumnStep, ModelSolver

class Sweeper(ColumnStep):
    def __init__(
        self, objective: Any, solver: ModelSolver, centres: Array, weights: Array | None, terms: Array
    ) -> None: ...
    def cycle(
        self,
        theta: Array,
        wanted: Array,
        slopes: Array,
        chances: Array,
        l1: float,
        l2: float,
        rough: float,
        enough: float,
    ) -> None: ...
