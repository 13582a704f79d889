from typing import Any

from linmod._core.typing import Array
from linmod._matrix import Matrix

class Subsets:
    def __init__(self, X: Matrix, y: Array, shift: Array | None, factors: Array, places: Array, size: int) -> None: ...
    def fit(self, subsets: Array, models: Array, sound: Array, seed: Any, first: int) -> None: ...

def consensus(X: Matrix, y: Array, shift: Array, models: Array, threshold: float) -> Array: ...
