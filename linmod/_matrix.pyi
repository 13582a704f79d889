from typing import Any

from linmod._core.typing import Array

class Matrix:
    by_column: bool
    sparse: bool
    size: int
    source: Any
    shift: Array | None
    picks: Array | None
    def __init__(self, source: Any, by_column: bool | None = None) -> None: ...
    @property
    def shape(self) -> tuple[int, int]: ...
    @property
    def T(self) -> Matrix: ...
    def minus(self, shift: Array | None) -> Matrix: ...
    def pick(self, picks: Array) -> Matrix: ...

def inspect_structure(starts: Array, indices: Array, length: int) -> tuple[int, bool]: ...
