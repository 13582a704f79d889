from typing import Any

from linmod._core.typing import Array

def evaluate(
    loss: Any, y: Array, weights: Array, z: Array, slopes: Array, curvatures: Array, first: int, last: int
) -> tuple[float, float, float]: ...
def bend_softmax(weights: Array, chances: Array, Z: Array, first: int, last: int) -> None: ...
