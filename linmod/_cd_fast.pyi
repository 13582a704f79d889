from typing import Any

from linmod._core.typing import Array
from linmod._matrix import Matrix
from linmod._newton import ModelSolver

class Factor:
    @property
    def members(self) -> Array: ...

class Solver(ModelSolver):
    def __init__(
        self,
        columns: Matrix,
        terms: Array,
        tasks: int,
        stopping: Any,
        *,
        factor: Factor | None = None,
        weights: Array | None = None,
        total_weight: float = 1,
    ) -> None: ...
    def follow(
        self, target: Array, target_squares: float, alphas: Array, l1_ratio: float, start: Array
    ) -> tuple[Array, Array]: ...
    def each(
        self, targets: Array, target_squares: Array, alpha: float, l1_ratio: float, coefs: Array, outcomes: Array
    ) -> None: ...
    def gap_at(self, coef: Array, correlations: Array, squares: float, l1: float, l2: float) -> float: ...
