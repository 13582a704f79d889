"""Progress bars, for `verbose=True`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from linmod._core.threads import Item, Result, parallel, threads_for


@contextmanager
def progress(
    total: float | None, unit: str, verbose: int, title: str | None = None
) -> Iterator[Callable[[int], object]]:
    """Yield a function to call with the number of units just finished."""
    if not verbose:
        yield lambda count: None
        return
    from tqdm.auto import tqdm

    with tqdm(total=total, unit=unit, desc=title) as bar:
        yield bar.update


def map_with_progress(
    function: Callable[[Item], Result], items: Sequence[Item], work: float, unit: str, verbose: int
) -> list[Result]:
    """Map across threads, if the total `work` is worth it."""
    with progress(len(items), unit, verbose) as advance:
        return parallel(lambda item: (function(item), advance(1))[0], items, threads_for(work))
