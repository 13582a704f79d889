from typing import Any

from linmod._core.typing import Array
from linmod._newton import ColumnStep, ModelSolver, Search

class Model(Search):
    def __init__(self, objective: Any, extra_by_row: int, extra_by_parameter: int) -> None: ...
    def follow(self, theta: Array, strengths: list[Any], tol: float, max_iter: int) -> tuple[Array, Array, Array]: ...

class OnHessian(Model):
    def __init__(
        self,
        objective: Any,
        solver: ModelSolver | None = None,
        hessian: Array | None = None,
        terms: Array | None = None,
    ) -> None: ...

class OnColumns(Model):
    def __init__(self, objective: Any, sweeper: ColumnStep) -> None: ...

class OnProducts(Model):
    def __init__(self, objective: Any) -> None: ...
