"""Progress bars, for `verbose=True`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress(total: int, unit: str, verbose: int) -> Iterator[Callable[[int], object]]:
    """Yield a function to call with the number of units just finished."""
    if not verbose:
        yield lambda count: None
        return
    from tqdm.auto import tqdm

    with tqdm(total=total, unit=unit) as bar:
        yield bar.update
