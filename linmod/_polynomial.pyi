from typing import Any

from linmod._core.typing import Array
from linmod._matrix import Matrix

def expand_rows(X: Matrix, first: int, last: int, plan: Any, values: Array, columns: Array, offset: int) -> None: ...
