from linmod._core.typing import Array
from linmod._matrix import Matrix

def row_norms(X: Matrix, metric: Array) -> Array: ...
def epoch(
    X: Matrix,
    y: Array,
    weights: Array,
    classifies: bool,
    unbiased: bool,
    table: Array,
    theta: Array,
    totals: Array,
    memory: Array,
    seed: int,
) -> int: ...
