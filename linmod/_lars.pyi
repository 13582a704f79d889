from collections.abc import Callable
from typing import Any

from linmod._core.typing import Array
from linmod._matrix import Matrix

class ActiveSet:
    noise: float
    def __init__(self, floor: float) -> None: ...
    def aim(
        self,
        gram: Matrix,
        squares: Array | None = None,
        places: Array | None = None,
        fetch: Callable[[int, Array], None] | None = None,
    ) -> None: ...
    def lars(
        self, xy: Array, yy: float, active: Array, level: float, knots: int, rule: Any
    ) -> tuple[Array, Array, Array, bool]: ...
    def omp(self, xy: Array, yy: float, active: Array, atoms: int, tol: float) -> tuple[Array, Array, Array, bool]: ...
    def omp_each(self, yx: Array, yy: Array, atoms: int, tol: float, coefs: Array, figures: Array) -> None: ...
